"""One stack on one input."""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from runner.formats.weights import locate_weights, read_weights
from runner.graph.expansion import expand
from runner.graph.nodes import Node, infer_shapes, initial_weights

FIXED, FORWARD, TRAINING = "fixed", "forward", "training"
SEED = 0  # Of weights and inputs, so that every process makes the same ones.
SAMPLE = Path(__file__).parents[1] / "runner" / "data" / "assets" / "sample.png"


@dataclass(frozen=True)
class Case:
    group: str
    title: str
    layers: list[dict[str, Any]]
    shape: tuple[int, ...]
    dtype: str = "float32"
    notable: bool = False  # Worth the time that torch.compile takes.
    blocks: dict[str, Any] | None = None
    is_photo: bool = False  # Otherwise the input is uniform noise.
    trained: str | None = None  # Where its weights come from, as `weights` in a config. Otherwise they are random.
    device: str = "cpu"
    precision: str = "highest"  # With `fast`, every library on a GPU may use TF32.

    @property
    def name(self) -> str:
        return f"{self.title} on {'x'.join(map(str, self.shape))}" + (
            "" if self.dtype == "float32" else f", {self.dtype}"
        )

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        return infer_shapes(expand(self.layers, blocks=self.blocks).links, self.shape[1:])

    @property
    def has_pool(self) -> bool:
        return any(node.type.endswith("pool") for node in self.nodes)

    @property
    def flops(self) -> int:
        """Of the direct method. A training step counts as three forward passes."""
        return self.shape[0] * sum(node.flops for node in self.nodes) * (3 if self.group == TRAINING else 1)

    @property
    def traffic(self) -> int:
        """The bytes of the input, the weights and the output."""
        values = math.prod(self.shape) + self.shape[0] * math.prod(self.nodes[-1].output_shape)
        return (values + sum(node.params for node in self.nodes)) * np.dtype(self.dtype).itemsize

    def weights(self) -> dict[str, np.ndarray]:
        return initial_weights(self.nodes, SEED, read_weights(locate_weights(self.trained)) if self.trained else None)

    def input(self) -> np.ndarray:
        if self.is_photo:
            return _photo_with_black_areas(*self.shape[1:]).astype(self.dtype).repeat(self.shape[0], 0)
        return np.random.default_rng(SEED).random(self.shape, self.dtype)

    def labels(self) -> np.ndarray:
        return np.random.default_rng(SEED).integers(self.nodes[-1].output_shape[0], size=self.shape[0])


def _photo_with_black_areas(height: int, width: int, channels: int) -> np.ndarray:
    """The sample picture, turned a little so that its corners are black, with a black bar along its top."""
    picture = Image.open(SAMPLE).convert("RGB" if channels == 3 else "L").resize((width, height))
    pixels = np.array(picture.rotate(15, Image.Resampling.BILINEAR)).reshape(1, height, width, channels)
    pixels[:, : height // 6] = 0
    return pixels / 255
