"""One stack on one input."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from runner.graph.expansion import expand
from runner.graph.nodes import Node, infer_shapes, initial_weights

FIXED, FORWARD, TRAINING = "fixed", "forward", "training"
SEED = 0  # Of weights and inputs, so that every process makes the same ones.


@dataclass(frozen=True)
class Case:
    group: str
    title: str
    layers: list[dict[str, Any]]
    shape: tuple[int, int, int, int]
    dtype: str = "float32"
    notable: bool = False  # Worth the time that torch.compile takes.

    @property
    def name(self) -> str:
        return f"{self.title} on {'x'.join(map(str, self.shape))}" + (
            "" if self.dtype == "float32" else f", {self.dtype}"
        )

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        return infer_shapes(expand(self.layers).links, self.shape[1:])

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
        return initial_weights(self.nodes, SEED)

    def input(self) -> np.ndarray:
        return np.random.default_rng(SEED).random(self.shape, self.dtype)

    def labels(self) -> np.ndarray:
        return np.random.default_rng(SEED).integers(self.nodes[-1].output_shape[0], size=self.shape[0])
