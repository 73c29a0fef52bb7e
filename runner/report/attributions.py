"""Which parts of an input made a classifier's score: saliency and Grad-CAM."""

import math
from collections.abc import Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from runner.config.compute import Compute
from runner.graph.nodes import Node, infer_shapes
from runner.graph.wiring import INPUT
from runner.layers.base import Array, Arrays, Shape
from runner.runtime.backward import Backward
from runner.tasks.last_layers import from_squash


class Attribution(NamedTuple):
    """Each has the input's size, and one channel."""

    saliency: np.ndarray  # The size of the score's gradient, the largest over the channels.
    grad_cam: np.ndarray | None


class Attributions:
    def __init__(self, nodes: Sequence[Node], weights: Arrays, compute: Compute, squash: str | None) -> None:
        """Scores are taken before a final softmax or sigmoid, which is flat wherever a model is sure."""
        if (tail := from_squash(nodes, squash)) and tail[0].input_shape == nodes[-1].output_shape:
            nodes = nodes[: nodes.index(tail[0])] or nodes
        self.layer = next((node.name for node in reversed(nodes) if math.prod(node.output_shape[:-1]) > 1), None)
        backward = partial(Backward, weights=weights, compute=compute, loss=_score, only={INPUT, self.layer or INPUT})
        self._backward = cache(lambda shape: backward(infer_shapes(nodes, shape)))
        self._units = nodes[-1].output_shape[-1]

    def of(self, x: np.ndarray, output: int, sign: int = 1) -> Attribution:
        found = self._backward(x.shape)(x[None], np.where(np.arange(self._units) == output, float(sign), 0.0)[None])
        saliency = np.abs(found.of_outputs[INPUT][0]).max(-1, keepdims=True)
        if self.layer is None or found.outputs[self.layer][0].ndim != x.ndim:
            return Attribution(saliency, None)
        maps, gradient = found.outputs[self.layer][0], found.of_outputs[self.layer][0]
        weighted = maps @ gradient.reshape(-1, maps.shape[-1]).mean(0)
        return Attribution(saliency, _enlarged(np.maximum(weighted, 0), x.shape[:-1])[..., None])


def _score(outputs: Array, chosen: Array) -> Array:
    return outputs.reshape(chosen.shape) * chosen


def _enlarged(values: np.ndarray, size: Shape) -> np.ndarray:
    from scipy.ndimage import zoom

    return np.asarray(zoom(values, np.divide(size, values.shape), order=1, mode="nearest", grid_mode=True))
