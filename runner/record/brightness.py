"""Whether a stack keeps brightness, as a blur, a sharpening or a pooling does. The layers decide, not the picture."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from runner.errors import ConfigError
from runner.graph.nodes import Node, declared_weights, infer_shapes
from runner.graph.wiring import INPUT
from runner.layers.base import Arrays
from runner.layers.conv import Conv
from runner.layers.pool import Pool

_SLACK = 0.025  # Of the range: a 3x3 box typed as 0.11 sums to 0.99.
_SIDE = 64


def kept_levels(nodes: Sequence[Node], weights: Arrays, levels: np.ndarray) -> np.ndarray | None:
    """`levels` is black and white for each input channel, [2, channels].

    If flat black and flat white come out as they went in, the same for each output channel; otherwise None.
    """
    flat = {INPUT: levels}
    with np.errstate(all="ignore"):
        for node in _on_small_input(nodes):
            own = {key: np.asarray(value, np.float64) for key, value in node.own(weights).items()}
            flat[node.name] = _flat_response(node, own, flat)
    # [output channel, input channel]
    distances = np.abs(flat[nodes[-1].name][:, :, None] - levels[:, None]).max(0) / np.abs(levels[1] - levels[0])
    return levels[:, distances.argmin(1)] if (distances.min(1) <= _SLACK).all() else None


def _on_small_input(nodes: Sequence[Node]) -> Sequence[Node]:
    *sides, channels = nodes[0].input_shape
    with suppress(ConfigError):
        small = infer_shapes(nodes, (*(min(side, _SIDE) for side in sides), channels))
        shapes = ([weight.shape for weight in declared_weights(one).values()] for one in (small, nodes))
        return small if next(shapes) == next(shapes) else nodes
    return nodes


def _flat_response(node: Node, own: Arrays, flat: dict[str, np.ndarray]) -> np.ndarray:
    """What the layer makes of flat images, away from their borders: [2, channels]."""
    layer, levels = node.layer, flat[node.sources[0]]
    if type(layer) is Conv:
        taps, groups = layer.correlation(levels.shape[1], own), layer.group_count(levels.shape[1])
        gains = taps.reshape(-1, taps.shape[-2], groups, taps.shape[-1] // groups).sum(0)
        return np.einsum("lgi,igo->lgo", levels.reshape(2, groups, -1), gains).reshape(2, -1) + own.get("bias", 0)
    if type(layer) is Pool and layer.kind != "l2":
        return levels
    images = {
        name: np.stack([np.broadcast_to(row, shape) for row in flat[name]])
        for name, shape in zip(node.sources, node.input_shapes, strict=True)
    }
    y = layer.reference(node.input_from(images), own)
    return y[(slice(None), *(side // 2 for side in y.shape[1:-1]))]
