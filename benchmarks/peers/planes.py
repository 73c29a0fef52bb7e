"""The layers around a filter in NumPy and OpenCV, as a careful user would write them.

An image is a list of [H, W, C] planes, one per kernel of a bank. They are never interleaved on the clock.
"""

from collections.abc import Callable
from functools import reduce

import cv2
import numpy as np
from scipy import special

from runner.graph.nodes import Node

Planes = list[np.ndarray]
Operation = Callable[[Planes], Planes]


def _softplus(x: np.ndarray) -> np.ndarray:
    tail = np.abs(x)
    np.log1p(np.exp(np.negative(tail, out=tail), out=tail), out=tail)
    return np.add(np.maximum(x, 0, out=x), tail, out=x)


def _one_plus_exp_minus(x: np.ndarray) -> np.ndarray:
    y = np.negative(x)
    return np.add(np.exp(y, out=y), 1, out=y)


def _hardsigmoid(x: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    y = np.multiply(x, 1 / 6, out=out)
    return np.clip(np.add(y, 0.5, out=y), 0, 1, out=y)


def activation(node: Node) -> Operation:
    """In place wherever NumPy allows."""
    function = {
        "relu": lambda x: np.maximum(x, 0, out=x),
        "sigmoid": lambda x: np.divide(1, _one_plus_exp_minus(x), out=x),
        "log_sigmoid": lambda x: np.negative(_softplus(np.negative(x, out=x)), out=x),
        "tanh": lambda x: np.tanh(x, out=x),
        "leaky_relu": lambda x: np.maximum(x, node.layer.slope * x, out=x),
        "elu": lambda x: np.maximum(x, np.expm1(np.minimum(x, 0)), out=x),
        "gelu": lambda x: np.multiply(x, special.ndtr(x), out=x),
        "silu": lambda x: np.divide(x, _one_plus_exp_minus(x), out=x),
        "softplus": _softplus,
        "gelu_tanh": lambda x: np.divide(x, _one_plus_exp_minus(x * (1.5957691 + 0.07135482 * x * x)), out=x),
        "mish": lambda x: np.multiply(x, np.tanh(_softplus(x.copy())), out=x),
        "relu6": lambda x: np.clip(x, 0, 6, out=x),
        "hardsigmoid": lambda x: _hardsigmoid(x, out=x),
        "hardswish": lambda x: np.multiply(x, _hardsigmoid(x), out=x),
        "clip": lambda x: np.clip(x, *node.layer.bounds, out=x),
        "abs": lambda x: np.abs(x, out=x),
        "identity": lambda x: x,
    }[node.layer.fn]
    return lambda planes: [function(plane) for plane in planes]


def pool(node: Node) -> Operation:
    layer, window = node.layer, node.layer.window(node.input_shape)
    combine = np.maximum if layer.kind == "max" else np.add

    def fold_columns(rows: np.ndarray) -> np.ndarray:
        return reduce(combine, (rows[:, window.reach(1, cell)] for cell in range(window.size[1])))

    def on_plane(x: np.ndarray) -> np.ndarray:
        if np.any(window.margins):
            x = np.pad(x, (*window.margins, (0, 0)), constant_values=layer.neutral)
        x = np.square(x, out=x) if layer.kind == "l2" else x
        rows = reduce(combine, (x[window.reach(0, cell)] for cell in range(window.size[0])))
        if x.shape[2] == 1:
            y = fold_columns(rows)
        else:  # NumPy is slow over a last axis of three.
            y = cv2.merge([fold_columns(rows[..., channel]) for channel in range(x.shape[2])])
        if layer.kind == "avg":
            return np.divide(y, np.prod(window.size).item(), out=y)
        return np.sqrt(y, out=y) if layer.kind == "l2" else y

    return lambda planes: [on_plane(plane) for plane in planes]


def channel_pool(node: Node) -> Operation:
    """Over the kernels of a bank: the largest response, or the magnitude of two."""
    if node.layer.kind == "max":
        return lambda planes: [reduce(np.maximum, planes)]
    return lambda planes: [cv2.magnitude(*planes).reshape(planes[0].shape)]


OPERATIONS = {"activation": activation, "pool": pool, "channel_pool": channel_pool}
