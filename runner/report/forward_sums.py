"""A layer's output worked by hand: for each cell, the cells that it came from and the sum that made it."""

import math
from collections.abc import Callable

import numpy as np

from runner.graph.nodes import Node
from runner.layers.activation import Activation
from runner.layers.base import Arrays
from runner.layers.conv import Conv
from runner.layers.pool import ChannelPool, GlobalPool, Pool
from runner.layers.window import Window
from runner.record.wording import shown
from runner.report.equations import (
    MOST_TERMS,
    Equation,
    Operand,
    Place,
    Working,
    covered,
    has_small_margins,
    is_small,
    padding_of,
    product,
    term,
)

_WORKED = (Conv, Pool, GlobalPool, ChannelPool, Activation)


class Products:
    """The products that a conv adds up: which cell of its padded input meets which cell of its kernels."""

    def __init__(self, layer: Conv, x: np.ndarray, weights: Arrays) -> None:
        self.window = window = layer.window(x.shape)
        taps = layer.correlation(x.shape[-1], weights)
        self._depth = taps.shape[-2]  # The input channels that one filter reads.
        self._filters_per_group = taps.shape[-1] * self._depth // x.shape[-1]
        kernels = taps.swapaxes(-2, -1).reshape(*window.size, -1)
        kernels = kernels if layer.bank is None else kernels[..., : len(layer.bank)]  # All channels share a bank.
        self.input = Operand("x", "input", layer.pad(x[None], window.padding)[0], "", padding_of(x.shape, window))
        self.kernels = Operand("k", "kernel, as laid over the input", kernels, "\N{ASTERISK OPERATOR}")

    def at(self, place: Place) -> list[tuple[Place, Place]]:
        """For one cell of the output."""
        first, planes = place[-1] // self._filters_per_group * self._depth, self.kernels.values.shape[-1]
        return [
            ((*cell, first + channel), (*tap, (place[-1] * self._depth + channel) % planes))
            for channel in range(self._depth)
            for tap, cell in covered(self.window, place)
        ]


def is_worked(node: Node) -> bool:
    """False for a layer that is too large to print, or whose arithmetic is its own business."""
    shape = (1,) * (len(node.input_shape) - len(node.output_shape)) + node.output_shape
    if not (isinstance(node.layer, _WORKED) and is_small(node.input_shape) and is_small(shape)):
        return False
    window = _window(node)
    return has_small_margins(window) and math.prod((*window.size, node.input_shape[-1], *shape)) <= MOST_TERMS


def forward_equation(node: Node, x: np.ndarray, y: np.ndarray, weights: Arrays) -> Equation:
    """For a layer that `is_worked`."""
    layer, y, window = node.layer, np.array(y, ndmin=x.ndim), _window(node)
    if isinstance(layer, Conv):
        products = Products(layer, x, weights)
        operands, work = [products.input, products.kernels], _convolution(products, weights.get("bias"))
    elif isinstance(layer, Activation):
        operands = [Operand("x", "input", x)]
        work = lambda place: Working(f"{layer.fn}({shown(float(x[place]))})", [("x", place)])  # noqa: E731
    else:
        assert isinstance(layer, Pool | GlobalPool | ChannelPool)
        padded = np.pad(x, (*window.margins, (0, 0)))
        operands = [Operand("x", "input", padded, "", padding_of(x.shape, window), blank_padding=True)]
        work = _pooling(layer, window, operands[0], x.shape[-1] // y.shape[-1])
    return Equation(node.name, layer.describe(), [*operands, Operand("y", "output", y, "→", work=work)])


def _window(node: Node) -> Window:
    cells = node.input_shape[:-1]
    return node.layer.window(node.input_shape) or Window(cells, cells, (1,) * len(cells))


def _convolution(products: Products, bias: np.ndarray | None) -> Callable[[Place], Working]:
    def work(place: Place) -> Working:
        pairs = products.at(place)
        terms = [product(products.input.values[cell], products.kernels.values[tap]) for cell, tap in pairs]
        terms += [] if bias is None else [f"bias {term(bias[place[-1]])}"]
        return Working(" + ".join(terms), [source for pair in pairs for source in zip("xk", pair, strict=True)])

    return work


def _pooling(
    layer: Pool | GlobalPool | ChannelPool, window: Window, x: Operand, depth: int
) -> Callable[[Place], Working]:
    counts = window.cell_counts(with_padding=isinstance(layer, Pool) and layer.count_padding) * depth

    def work(place: Place) -> Working:
        assert x.is_padding is not None
        cells = [(*cell, place[-1] * depth + channel) for _, cell in covered(window, place) for channel in range(depth)]
        values = [float(x.values[cell]) for cell in cells if not x.is_padding[cell]]
        texts = {
            "max": f"max({', '.join(map(shown, values))})",
            "avg": f"({' + '.join(map(term, values))}) / {counts[place[:-1]]}",
            "l2": f"√({' + '.join(term(value) + '²' for value in values)})",
        }
        return Working(texts[layer.kind], [("x", cell) for cell in cells])

    return work
