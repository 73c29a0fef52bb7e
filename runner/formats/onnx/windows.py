"""Layers that slide a window or resample, as ONNX operators on [batch, channels, *cells]."""

from typing import Any

import numpy as np

from runner.formats.onnx.graph import Graph
from runner.layers.base import Arrays, Shape
from runner.layers.conv import Conv
from runner.layers.conv_transpose import ConvTranspose
from runner.layers.pad import Pad, Padded
from runner.layers.pool import AdaptivePool, Pool
from runner.layers.upsample import Upsample
from runner.layers.window import Sides, Sizes, Window

REDUCTIONS = {"max": "ReduceMax", "avg": "ReduceMean", "l2": "ReduceL2"}
POOLS = {"max": "MaxPool", "avg": "AveragePool", "l2": "LpPool"}


def conv(graph: Graph, layer: Conv, x: str, shape: Shape, weights: Arrays) -> str:
    window, channels = layer.window(shape), shape[-1]
    pads = window.padding
    if layer.boundary != "zero":
        x, pads = _extend(graph, layer, x, window.input, pads), ()
    taps = graph.tensor("weight", np.moveaxis(layer.correlation(channels, weights), (-1, -2), (0, 1)))
    bias = [graph.tensor("bias", weights["bias"])] if layer.bias else []
    return graph.add("Conv", x, taps, *bias, group=layer.group_count(channels), **_geometry(window, pads))


def conv_transpose(graph: Graph, layer: ConvTranspose, x: str, shape: Shape, weights: Arrays) -> str:
    window, group = layer.adjoint(shape), layer.group_count(shape[-1])
    pads = tuple((before, max(after, 0)) for before, after in window.padding)
    extra = [max(-after, 0) for _, after in window.padding]
    if all(cells < step for cells, step in zip(extra, window.stride, strict=True)):
        tensors = (graph.tensor(key, values) for key, values in weights.items())
        return graph.add("ConvTranspose", x, *tensors, group=group, output_padding=extra, **_geometry(window, pads))
    # ONNX takes only an output_padding below the stride.
    y = graph.add("ConvTranspose", x, graph.tensor("weight", weights["weight"]), group=group, **_geometry(window, pads))
    y = _pad(graph, y, tuple((0, cells) for cells in extra))
    return graph.add("Add", y, graph.per_channel("bias", weights["bias"], shape)) if layer.bias else y


def pad(graph: Graph, layer: Pad, x: str, shape: Shape, weights: Arrays) -> str:
    kept = layer.kept(shape)
    if (lengths := tuple(part.stop - part.start for part in kept)) != shape[:-1]:
        ends = {"starts": [part.start for part in kept], "ends": [part.stop for part in kept]}
        x = graph.add("Slice", x, *map(graph.integers, ends, ends.values()), cell_axes(graph, shape))
    return _extend(graph, layer, x, lengths, layer.added)


def pool(graph: Graph, layer: Pool | AdaptivePool, x: str, shape: Shape, weights: Arrays) -> str:
    if isinstance(layer, AdaptivePool):
        return _adaptive_pool(graph, layer, x, shape)
    window, operator = layer.window(shape), POOLS[layer.kind]
    slack = np.add(window.input, np.sum(window.padding, 1)) - window.span
    # ONNX Runtime takes only pads smaller than the window, and opset 20's ceil_mode keeps even a window of padding.
    rounds_alike = not any(window.overhang) or np.array_equal(-(-slack // window.stride) + 1, window.output)
    if rounds_alike and all(np.max(window.padding, 1) < window.size):
        counting = {"count_include_pad": layer.count_padding} if layer.kind == "avg" else {}
        return graph.add(operator, x, ceil_mode=any(window.overhang), **counting, **_geometry(window, window.padding))

    def pooled(values: str, pads: Sides) -> str:
        return graph.add(operator, _pad(graph, values, pads, fill=layer.neutral), **_geometry(window, ()))

    if layer.kind != "avg":
        return pooled(x, window.margins)
    # Over the share of each window that counts, which is the average of ones in those places.
    ones = graph.add("Clip", x, *(graph.tensor(key, 1) for key in ("min", "max")))
    counted = _pad(graph, ones, window.padding, fill=float(layer.count_padding))
    return graph.add("Div", pooled(x, window.margins), pooled(counted, tuple((0, n) for n in window.overhang)))


def _adaptive_pool(graph: Graph, layer: AdaptivePool, x: str, shape: Shape) -> str:
    steps, rests = np.divmod(shape[:-1], layer.output)
    if not rests.any():
        return graph.add(POOLS[layer.kind], x, kernel_shape=steps.tolist(), strides=steps.tolist())
    for axis in range(len(layer.output)):
        start, stop = (ends[:, None] for ends in layer.bounds(shape, axis))
        cells = start + np.arange((stop - start).max())
        x = graph.add("Gather", x, graph.integers("cells", np.minimum(cells, stop - 1)), axis=axis + 2)
        if layer.kind != "max":  # A shorter window repeats its last cell, which must not count again.
            shares = (cells < stop) * (cells.shape[1] / (stop - start) if layer.kind == "avg" else 1)
            x = graph.add(
                "Mul", x, graph.tensor("shares", shares.reshape(*cells.shape, *(1,) * len(rests[axis + 1 :])))
            )
        x = graph.add(REDUCTIONS[layer.kind], x, graph.integers("axes", [axis + 3]), keepdims=0)
    return x


def upsample(graph: Graph, layer: Upsample, x: str, shape: Shape, weights: Arrays) -> str:
    old, new = np.array(shape[:-1]), np.array(layer.output_shape(shape)[:-1])
    if layer.kind == "nearest" and (new % old).any():  # Runtimes round differently between two cells.
        for axis in range(len(old)):
            x = graph.add("Gather", x, graph.integers("cells", layer.positions(shape, axis)), axis=axis + 2)
        return x
    mode = "asymmetric" if layer.kind == "nearest" else "align_corners" if layer.align_corners else "half_pixel"
    settings = {"mode": layer.kind, "coordinate_transformation_mode": mode, "nearest_mode": "floor"}
    # Just enough to reach the new size, should float32 round the factor down.
    scales = np.array(layer.scale or new / old, np.float32)
    scales = np.where(old * scales.astype(float) < new, np.nextafter(scales, np.inf), scales)
    return graph.add("Resize", x, "", graph.tensor("scales", [1, 1, *scales]), **settings)


def cell_axes(graph: Graph, shape: Shape) -> str:
    return graph.integers("axes", range(2, len(shape) + 1))


def _geometry(window: Window, pads: Sides) -> dict[str, Any]:
    sizes = {"kernel_shape": window.size, "strides": window.stride, "dilations": window.dilation}
    return sizes | ({"pads": np.transpose(pads).ravel().tolist()} if pads else {})


def _pad(graph: Graph, x: str, pads: Sides, mode: str = "constant", fill: float = 0.0) -> str:
    if not np.any(pads):
        return x
    widths = graph.integers("pads", np.transpose([(0, 0), (0, 0), *pads]).ravel())
    return graph.add("Pad", x, widths, graph.tensor("fill", fill), mode=mode)


def _extend(graph: Graph, layer: Padded, x: str, lengths: Sizes, pads: Sides) -> str:
    """Add the padding by the layer's boundary rule."""
    axes = list(zip(lengths, pads, strict=True))
    is_narrow = all(max(sides) < length for length, sides in axes)
    rule: Any = "constant" if layer.boundary == "zero" else layer.boundary
    if rule in ("constant", "edge") or (rule == "reflect" and is_narrow):
        return _pad(graph, x, pads, rule, layer.fill)
    # Pad has no symmetric mode, and runtimes disagree on padding wider than the input: pick the cells by index.
    for axis, (length, (before, after)) in enumerate(axes, start=2):
        cells = np.pad(np.arange(length), (before, after), mode=rule)
        first, last = (
            [graph.add("Gather", x, graph.integers("cells", border), axis=axis)] if len(border) else []
            for border in (cells[:before], cells[before + length :])
        )
        x = graph.add("Concat", *first, x, *last, axis=axis) if before or after else x
    return x
