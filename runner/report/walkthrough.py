"""A small matrix worked by hand: for each output cell, the cells that it came from and the sum that made it."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from runner.graph.nodes import Node
from runner.layers.activation import Activation
from runner.layers.base import Arrays
from runner.layers.conv import Conv
from runner.layers.pool import ChannelPool, GlobalPool, Pool
from runner.layers.window import Window
from runner.record.wording import shown
from runner.report.colours import tint

_MOST_SIDE, _MOST_PADDED_SIDE, _MOST_CHANNELS = 16, 24, 4
_WORKED = (Conv, Pool, GlobalPool, ChannelPool, Activation)
_MOST_TERMS = 10_000  # In all the sums of one layer.

Place = tuple[int, ...]  # The cell and the channel, in the padded input or in the kernels.
Working = tuple[str, list[Place], list[Place]]  # The sum, and the input and kernel cells in it.


@dataclass(frozen=True)
class Cell:
    id: str
    text: str
    colour: str
    is_padding: bool = False
    working: str | None = None
    sources: str = ""  # The ids of the cells in `working`.


Grid = list[list[Cell]]


@dataclass(frozen=True)
class Step:
    node: Node
    inputs: list[Grid]
    kernels: list[Grid]
    outputs: list[Grid]


def is_small(shape: Sequence[int]) -> bool:
    """A signal or an image that can be printed."""
    return len(shape) in (2, 3) and max(shape[:-1]) <= _MOST_SIDE and shape[-1] <= _MOST_CHANNELS


def worked_step(node: Node, x: np.ndarray, y: np.ndarray, weights: Arrays) -> Step | None:
    """None for a layer that is too large to print, or whose arithmetic is its own business."""
    layer, y = node.layer, np.array(y, ndmin=x.ndim)
    if not (isinstance(layer, _WORKED) and is_small(node.input_shape) and is_small(y.shape)):
        return None
    window = layer.window(x.shape) or Window(x.shape[:-1], x.shape[:-1], (1,) * (x.ndim - 1))
    if any(n + sum(sides) > _MOST_PADDED_SIDE for n, sides in zip(window.input, window.margins, strict=True)):
        return None
    if math.prod(window.size) * x.shape[-1] * y.size > _MOST_TERMS:
        return None
    widths, kernels = (*window.margins, (0, 0)), np.zeros((0, 0, 0))
    is_padding, padded = np.pad(np.zeros(x.shape, bool), widths, constant_values=True), np.pad(x, widths)
    if isinstance(layer, Conv):
        taps = layer.correlation(x.shape[-1], weights)
        padded, kernels = layer.pad(x[None], window.padding)[0], taps.swapaxes(-2, -1).reshape(*window.size, -1)
        work = _products(window, padded, kernels, y.shape[-1], weights.get("bias"))
    elif isinstance(layer, Pool | GlobalPool | ChannelPool):
        work = _pooling(layer, window, padded, is_padding, x.shape[-1] // y.shape[-1])
    else:
        work = lambda place: (f"{layer.fn}({shown(float(x[place]))})", [place], [])  # noqa: E731
    inputs = _grids(padded, "x", is_padding, blank_padding=not isinstance(layer, Conv))
    return Step(node, inputs, _grids(kernels, "k"), _grids(y, "y", work=work))


def _covered(window: Window, place: Place) -> Iterator[tuple[Place, Place]]:
    """Each cell of the window that makes the output at `place`, and the padded input's cell under it."""
    for tap in np.ndindex(window.size):
        yield tap, tuple(place[axis] * window.stride[axis] + tap[axis] * window.dilation[axis] for axis in window.axes)


def _products(
    window: Window, padded: np.ndarray, kernels: np.ndarray, filters: int, bias: np.ndarray | None
) -> Callable[[Place], Working]:
    depth = kernels.shape[-1] // filters  # The input channels that one filter reads.
    filters_per_group = filters * depth // padded.shape[-1]

    def work(place: Place) -> Working:
        first = place[-1] // filters_per_group * depth
        pairs = [
            ((*cell, first + channel), (*tap, place[-1] * depth + channel))
            for channel in range(depth)
            for tap, cell in _covered(window, place)
        ]
        terms = [f"{_term(padded[cell])}\N{MULTIPLICATION SIGN}{_term(kernels[tap])}" for cell, tap in pairs]
        terms += [] if bias is None else [f"bias {_term(bias[place[-1]])}"]
        return " + ".join(terms), [cell for cell, _ in pairs], [tap for _, tap in pairs]

    return work


def _pooling(
    layer: Pool | GlobalPool | ChannelPool, window: Window, padded: np.ndarray, is_padding: np.ndarray, depth: int
) -> Callable[[Place], Working]:
    with_padding = isinstance(layer, Pool) and layer.count_padding
    counts = window.cell_counts(with_padding=with_padding) * depth

    def work(place: Place) -> Working:
        cells = [
            (*cell, place[-1] * depth + channel) for _, cell in _covered(window, place) for channel in range(depth)
        ]
        values = [float(padded[cell]) for cell in cells if not is_padding[cell]]
        texts = {
            "max": f"max({', '.join(map(shown, values))})",
            "avg": f"({' + '.join(map(_term, values))}) / {counts[place[:-1]]}",
            "l2": f"√({' + '.join(_term(value) + '²' for value in values)})",
        }
        return texts[layer.kind], cells, []

    return work


def _term(value: float) -> str:
    return f"({shown(float(value))})" if value < 0 else shown(float(value))


def _id(letter: str, place: Place) -> str:
    return letter + "-".join(map(str, place))


def _grids(
    values: np.ndarray,
    letter: str,
    is_padding: np.ndarray | None = None,
    *,
    blank_padding: bool = False,
    work: Callable[[Place], Working] | None = None,
) -> list[Grid]:
    """One for each channel."""
    largest = float(np.abs(values[np.isfinite(values)]).max(initial=0))

    def cell(place: Place) -> Cell:
        value, outside = float(values[place]), is_padding is not None and bool(is_padding[place])
        look = (_id(letter, place), "" if outside and blank_padding else shown(value), tint(value, largest), outside)
        if work is None:
            return Cell(*look)
        working, cells, taps = work(place)
        sources = [*(_id("x", cell) for cell in cells), *(_id("k", tap) for tap in taps)]
        return Cell(*look, f"{working} = {shown(value)}", " ".join(sources))

    *rows, columns, channels = values.shape  # A signal is one row.
    return [
        [[cell((*row, column, channel)) for column in range(columns)] for row in np.ndindex(*rows)]
        for channel in range(channels)
    ]
