"""Convolution and pooling as ONNX operators on [batch, channels, height, width]."""

from typing import Any

import numpy as np

from runner.formats.onnx.graph import Graph
from runner.layers.base import Arrays, Shape
from runner.layers.conv import Conv
from runner.layers.pool import Pool
from runner.layers.window import NO_SIDES, Sides, Window


def conv(graph: Graph, layer: Conv, x: str, shape: Shape, weights: Arrays) -> str:
    window, channels = layer.window(shape), shape[2]
    pads = window.padding
    if layer.boundary != "zero" and pads != NO_SIDES:
        x, pads = _extend(graph, layer, x, window), NO_SIDES
    taps = graph.tensor("weight", layer.correlation(channels, weights).transpose(3, 2, 0, 1))
    bias = [graph.tensor("bias", weights["bias"])] if layer.bias else []
    return graph.add("Conv", x, taps, *bias, group=layer.group_count(channels), **_geometry(window, pads))


def pool(graph: Graph, layer: Pool, x: str, shape: Shape, weights: Arrays) -> str:
    window = layer.window(shape)
    pads = window.margins
    # ONNX Runtime's pooling takes only pads that are smaller than the window.
    pads_fit = all(max(sides) < size for sides, size in zip(pads, window.size, strict=True))
    if layer.kind == "max":
        if not pads_fit:
            x, pads = _pad(graph, x, pads, "constant", -np.inf), NO_SIDES
        return graph.add("MaxPool", x, **_geometry(window, pads))
    if layer.kind == "l2":
        return graph.add("Sqrt", _sums(graph, graph.add("Mul", x, x), window, shape[2]))
    if pads_fit and window.dilation == (1, 1) and not (layer.count_padding and any(window.overhang)):
        return graph.add("AveragePool", x, count_include_pad=layer.count_padding, **_geometry(window, pads))
    counts = np.outer(*(window.counts(axis, with_padding=layer.count_padding) for axis in (0, 1)))
    return graph.add("Div", _sums(graph, x, window, shape[2]), graph.tensor("counts", counts))


def _sums(graph: Graph, x: str, window: Window, channels: int) -> str:
    ones = graph.tensor("ones", np.ones((channels, 1, *window.size)))
    return graph.add("Conv", x, ones, group=channels, **_geometry(window, window.margins))


def _geometry(window: Window, pads: Sides) -> dict[str, Any]:
    (top, bottom), (left, right) = pads
    sizes = {"kernel_shape": window.size, "strides": window.stride, "dilations": window.dilation}
    return sizes | {"pads": (top, left, bottom, right)}


def _pad(graph: Graph, x: str, pads: Sides, mode: str, fill: float = 0.0) -> str:
    (top, bottom), (left, right) = pads
    widths = graph.integers("pads", [0, 0, top, left, 0, 0, bottom, right])
    return graph.add("Pad", x, widths, graph.tensor("fill", fill), mode=mode)


def _extend(graph: Graph, layer: Conv, x: str, window: Window) -> str:
    """Add the padding by the layer's boundary rule."""
    axes = list(zip(window.input, window.padding, strict=True))
    is_narrow = all(max(sides) < length for length, sides in axes)
    if layer.boundary in ("constant", "edge") or (layer.boundary == "reflect" and is_narrow):
        return _pad(graph, x, window.padding, layer.boundary, layer.fill)
    # Pad has no symmetric mode, and runtimes disagree on padding wider than the input: pick the cells by index.
    rule: Any = layer.boundary
    for axis, (length, (before, after)) in enumerate(axes, start=2):
        cells = np.pad(np.arange(length), (before, after), mode=rule)
        first, last = (
            [graph.add("Gather", x, graph.integers("cells", border), axis=axis)] if len(border) else []
            for border in (cells[:before], cells[before + length :])
        )
        x = graph.add("Concat", *first, x, *last, axis=axis)
    return x
