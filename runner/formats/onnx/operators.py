"""Each built-in layer as ONNX operators. Values are [batch, channels, *cells] throughout."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from runner.formats.onnx import windows
from runner.formats.onnx.graph import Graph, channels_first
from runner.formats.onnx.windows import REDUCTIONS
from runner.layers.activation import Activation
from runner.layers.base import Arrays, Layer, Shape
from runner.layers.batchnorm import BatchNorm
from runner.layers.dense import Dense
from runner.layers.merge import Merge
from runner.layers.normalization import GroupNorm, LayerNorm
from runner.layers.pool import ChannelPool, GlobalPool
from runner.layers.rearrange import ChannelShuffle, ChannelSlice, PixelShuffle, PixelUnshuffle
from runner.layers.response_norms import GlobalResponseNorm, LocalResponseNorm

# The activations that are one operator with its default attributes.
FUNCTIONS = {
    "relu": "Relu",
    "sigmoid": "Sigmoid",
    "tanh": "Tanh",
    "elu": "Elu",
    "gelu": "Gelu",
    "softplus": "Softplus",
    "mish": "Mish",
    "hardswish": "HardSwish",
    "abs": "Abs",
    "identity": "Identity",
}
GLOBAL_POOLS = {"max": "GlobalMaxPool", "avg": "GlobalAveragePool"}


def _activation(graph: Graph, layer: Activation, x: str, shape: Shape, weights: Arrays) -> str:
    match layer.fn:
        case "leaky_relu":
            return graph.add("LeakyRelu", x, alpha=layer.slope)
        case "silu":
            return graph.add("Mul", x, graph.add("Sigmoid", x))
        case "log_sigmoid":  # Log of Sigmoid would underflow to -inf.
            return graph.add("Neg", graph.add("Softplus", graph.add("Neg", x)))
        case "gelu_tanh":
            return graph.add("Gelu", x, approximate="tanh")
        case "hardsigmoid":
            return graph.add("HardSigmoid", x, alpha=1 / 6)
        case "relu6" | "clip":
            return graph.add(
                "Clip", x, *map(graph.tensor, ("min", "max"), layer.bounds if layer.fn == "clip" else (0, 6))
            )
    return graph.add(FUNCTIONS[layer.fn], x)


def _global_pool(graph: Graph, layer: GlobalPool, x: str, shape: Shape, weights: Arrays) -> str:
    if layer.kind in GLOBAL_POOLS:
        return graph.add("Flatten", graph.add(GLOBAL_POOLS[layer.kind], x))
    return graph.add(REDUCTIONS[layer.kind], x, windows.cell_axes(graph, shape), keepdims=0)


def _channel_pool(graph: Graph, layer: ChannelPool, x: str, shape: Shape, weights: Arrays) -> str:
    *cells, runs = layer.output_shape(shape)
    if runs == 1:
        return graph.add(REDUCTIONS[layer.kind], x, graph.integers("axes", [1]))
    grouped = graph.reshape(x, runs, shape[-1] // runs, *cells)
    return graph.add(REDUCTIONS[layer.kind], grouped, graph.integers("axes", [2]), keepdims=0)


def _batchnorm(graph: Graph, layer: BatchNorm, x: str, shape: Shape, weights: Arrays) -> str:
    tensors = (graph.tensor(key, weights[key]) for key in ("weight", "bias", "running_mean", "running_var"))
    return graph.add("BatchNormalization", x, *tensors, epsilon=layer.eps)


def _scale(graph: Graph, layer: Layer, x: str, shape: Shape, weights: Arrays) -> str:
    y = graph.add("Mul", x, graph.per_channel("weight", weights["weight"], shape))
    return graph.add("Add", y, graph.per_channel("bias", weights["bias"], shape)) if "bias" in weights else y


def _groupnorm(graph: Graph, layer: GroupNorm, x: str, shape: Shape, weights: Arrays) -> str:
    """As PyTorch writes it. GroupNormalization changed its meaning in opset 21."""
    grouped = graph.reshape(x, layer.groups, math.prod(shape) // layer.groups)
    neutral = graph.tensor("ones", np.ones(layer.groups)), graph.tensor("zeros", np.zeros(layer.groups))
    normal = graph.add("InstanceNormalization", grouped, *neutral, epsilon=layer.eps)
    return _scale(graph, layer, graph.reshape(normal, *channels_first(shape)), shape, weights)


def _layernorm(graph: Graph, layer: LayerNorm, x: str, shape: Shape, weights: Arrays) -> str:
    tensors = (graph.tensor(key, values) for key, values in weights.items())
    y = graph.add("LayerNormalization", graph.move_channels(x, shape, last=True), *tensors, epsilon=layer.eps)
    return graph.move_channels(y, shape, last=False)


def _lrn(graph: Graph, layer: LocalResponseNorm, x: str, shape: Shape, weights: Arrays) -> str:
    """As PyTorch writes it. ONNX Runtime's LRN takes only images and odd sizes."""
    squares = graph.reshape(graph.add("Mul", x, x), 1, shape[-1], math.prod(shape[:-1]))
    padded = graph.add("Pad", squares, graph.integers("pads", [0, 0, layer.sides[0], 0, 0, 0, layer.sides[1], 0]))
    y = _reshape(graph, layer, graph.add("AveragePool", padded, kernel_shape=(layer.size, 1)), shape, weights)
    for operator, key in (("Mul", "alpha"), ("Add", "k"), ("Pow", "beta")):
        y = graph.add(operator, y, graph.tensor(key, getattr(layer, key)))
    return graph.add("Div", x, y)


def _grn(graph: Graph, layer: GlobalResponseNorm, x: str, shape: Shape, weights: Arrays) -> str:
    norms = graph.add("ReduceL2", x, windows.cell_axes(graph, shape))
    mean = graph.add("Add", graph.add("ReduceMean", norms, graph.integers("axes", [1])), graph.tensor("eps", layer.eps))
    return graph.add("Add", _scale(graph, layer, graph.add("Mul", x, graph.add("Div", norms, mean)), shape, weights), x)


def _prelu(graph: Graph, layer: Layer, x: str, shape: Shape, weights: Arrays) -> str:
    return graph.add("PRelu", x, graph.per_channel("weight", weights["weight"], shape))


def _reshape(graph: Graph, layer: Layer, x: str, shape: Shape, weights: Arrays) -> str:
    return graph.reshape(x, *channels_first(layer.output_shape(shape)))


def _flatten(graph: Graph, layer: Layer, x: str, shape: Shape, weights: Arrays) -> str:
    return graph.add("Flatten", x) if len(shape) > 1 else x


def _channel_slice(graph: Graph, layer: ChannelSlice, x: str, shape: Shape, weights: Arrays) -> str:
    kept = range(shape[-1])[layer.start : layer.stop : layer.step]
    settings = {"starts": kept.start, "ends": kept.stop, "axes": 1, "steps": kept.step}
    return graph.add("Slice", x, *(graph.integers(key, [value]) for key, value in settings.items()))


def _channel_shuffle(graph: Graph, layer: ChannelShuffle, x: str, shape: Shape, weights: Arrays) -> str:
    grouped = graph.reshape(x, layer.groups, shape[-1] // layer.groups, math.prod(shape[:-1]))
    return _reshape(graph, layer, graph.add("Transpose", grouped, perm=(0, 2, 1, 3)), shape, weights)


def _pixel_shuffle(graph: Graph, layer: PixelShuffle, x: str, shape: Shape, weights: Arrays) -> str:
    axes = len(layer.scale)
    if axes == 2 and layer.scale[0] == layer.scale[1]:
        return graph.add("DepthToSpace", x, blocksize=layer.scale[0], mode="CRD")
    blocks = graph.reshape(x, layer.output_shape(shape)[-1], *layer.scale, *shape[:-1])
    paired = [place for axis in range(2, axes + 2) for place in (axis + axes, axis)]
    return _reshape(graph, layer, graph.add("Transpose", blocks, perm=(0, 1, *paired)), shape, weights)


def _pixel_unshuffle(graph: Graph, layer: PixelUnshuffle, x: str, shape: Shape, weights: Arrays) -> str:
    pairs, end = zip(layer.output_shape(shape), layer.scale, strict=False), 2 * len(shape)
    blocks = graph.reshape(x, shape[-1], *(length for pair in pairs for length in pair))
    order = (0, 1, *range(3, end, 2), *range(2, end, 2))
    return _reshape(graph, layer, graph.add("Transpose", blocks, perm=order), shape, weights)


def _dense(graph: Graph, layer: Dense, x: str, shape: Shape, weights: Arrays) -> str:
    tensors = (graph.tensor(key, values) for key, values in weights.items())
    return graph.add("Gemm", _flatten(graph, layer, x, shape, weights), *tensors, transB=1)


def _merge(operator: str, graph: Graph, layer: Merge, xs: Sequence[str], shapes: Sequence[Shape], _: Arrays) -> str:
    cells, parts = layer.output_shape(*shapes)[:-1], []
    for x, shape in zip(xs, shapes, strict=True):
        if len(shape) != len(cells) + 1:
            x = graph.reshape(x, shape[-1], *(1,) * len(cells))
        if operator == "Concat" and math.prod(shape[:-1]) < math.prod(cells):
            x = graph.add("Expand", x, graph.integers("shape", [1, 1, *cells]))
        parts.append(x)
    return graph.add(operator, *parts, axis=1) if operator == "Concat" else reduce(partial(graph.add, operator), parts)


# By the layer's type. Each takes the name and shape of its input, or several of each, and names its output.
OPERATORS: dict[str, Callable[[Graph, Any, Any, Any, Arrays], str]] = {
    "conv": windows.conv,
    "conv_transpose": windows.conv_transpose,
    "pool": windows.pool,
    "upsample": windows.upsample,
    "pad": windows.pad,
    "activation": _activation,
    "prelu": _prelu,
    "power": lambda graph, layer, x, *_: graph.add("Pow", x, graph.tensor("exponent", layer.exponent)),
    "global_pool": _global_pool,
    "channel_pool": _channel_pool,
    "batchnorm": _batchnorm,
    "groupnorm": _groupnorm,
    "layernorm": _layernorm,
    "lrn": _lrn,
    "grn": _grn,
    "scale": _scale,
    "flatten": _flatten,
    "reshape": _reshape,
    "channel_slice": _channel_slice,
    "channel_shuffle": _channel_shuffle,
    "pixel_shuffle": _pixel_shuffle,
    "pixel_unshuffle": _pixel_unshuffle,
    "dense": _dense,
    "add": partial(_merge, "Add"),
    "multiply": partial(_merge, "Mul"),
    "concat": partial(_merge, "Concat"),
    "softmax": lambda graph, layer, x, *_: graph.add("Softmax", x, axis=1),
    "log_softmax": lambda graph, layer, x, *_: graph.add("LogSoftmax", x, axis=1),
    "dropout": lambda graph, layer, x, *_: x,
}
