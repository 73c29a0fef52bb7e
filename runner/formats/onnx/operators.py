"""Each built-in layer as ONNX operators. Images are [batch, channels, height, width] throughout."""

from collections.abc import Callable
from typing import Any

from runner.formats.onnx import windows
from runner.formats.onnx.graph import Graph
from runner.layers.activation import Activation
from runner.layers.base import Arrays, Layer, Shape
from runner.layers.batchnorm import BatchNorm
from runner.layers.dense import Dense
from runner.layers.pool import ChannelPool, GlobalPool

_FUNCTIONS = {
    "relu": "Relu",
    "sigmoid": "Sigmoid",
    "tanh": "Tanh",
    "elu": "Elu",
    "gelu": "Gelu",
    "softplus": "Softplus",
    "abs": "Abs",
    "identity": "Identity",
}
_REDUCTIONS = {"max": "ReduceMax", "avg": "ReduceMean", "l2": "ReduceL2"}
_GLOBAL_POOLS = {"max": "GlobalMaxPool", "avg": "GlobalAveragePool"}


def _activation(graph: Graph, layer: Activation, x: str, shape: Shape, weights: Arrays) -> str:
    if layer.fn == "leaky_relu":
        return graph.add("LeakyRelu", x, alpha=layer.slope)
    if layer.fn == "silu":
        return graph.add("Mul", x, graph.add("Sigmoid", x))
    if layer.fn == "log_sigmoid":  # Log of Sigmoid would underflow to -inf.
        return graph.add("Neg", graph.add("Softplus", graph.add("Neg", x)))
    return graph.add(_FUNCTIONS[layer.fn], x)


def _global_pool(graph: Graph, layer: GlobalPool, x: str, shape: Shape, weights: Arrays) -> str:
    if layer.kind in _GLOBAL_POOLS:
        return graph.add("Flatten", graph.add(_GLOBAL_POOLS[layer.kind], x))
    return graph.add(_REDUCTIONS[layer.kind], x, graph.integers("axes", [2, 3]), keepdims=0)


def _channel_pool(graph: Graph, layer: ChannelPool, x: str, shape: Shape, weights: Arrays) -> str:
    *image, runs = layer.output_shape(shape)
    if runs == 1:
        return graph.add(_REDUCTIONS[layer.kind], x, graph.integers("axes", [1]))
    grouped = graph.add("Reshape", x, graph.integers("shape", [-1, runs, layer.size, *image]))
    return graph.add(_REDUCTIONS[layer.kind], grouped, graph.integers("axes", [2]), keepdims=0)


def _batchnorm(graph: Graph, layer: BatchNorm, x: str, shape: Shape, weights: Arrays) -> str:
    tensors = (graph.tensor(key, weights[key]) for key in ("weight", "bias", "running_mean", "running_var"))
    return graph.add("BatchNormalization", x, *tensors, epsilon=layer.eps)


def _flatten(graph: Graph, layer: Layer, x: str, shape: Shape, weights: Arrays) -> str:
    return graph.add("Flatten", x) if len(shape) > 1 else x


def _dense(graph: Graph, layer: Dense, x: str, shape: Shape, weights: Arrays) -> str:
    tensors = (graph.tensor(key, values) for key, values in weights.items())
    return graph.add("Gemm", _flatten(graph, layer, x, shape, weights), *tensors, transB=1)


# By the layer's type. Each takes the name of its input, or a pair of names, and returns that of its output.
OPERATORS: dict[str, Callable[[Graph, Any, Any, Shape, Arrays], str]] = {
    "conv": windows.conv,
    "pool": windows.pool,
    "activation": _activation,
    "global_pool": _global_pool,
    "channel_pool": _channel_pool,
    "batchnorm": _batchnorm,
    "flatten": _flatten,
    "dense": _dense,
    "softmax": lambda graph, layer, x, *_: graph.add("Softmax", x, axis=1),
    "add": lambda graph, layer, pair, *_: graph.add("Add", *pair),
    "dropout": lambda graph, layer, x, *_: x,
}
