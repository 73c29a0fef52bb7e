"""Pooling as elementwise operations on strided slices, which fuse into one vector loop and keep NaN."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce

import jax
import numpy as np
from jax import lax

from runner.layers.base import Array
from runner.layers.pool import root
from runner.layers.window import Window
from runner.lowering.cpu.borders import Border, as_lines, extend, take, take_rows
from runner.lowering.cpu.fusion import apart


@jax.custom_jvp
def _first_maximum(*cells: Array) -> Array:
    return reduce(lax.max, cells)


@_first_maximum.defjvp
def _follow_the_first(cells: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    """On a tie, `lax.max` would share the gradient out."""
    best, tangent = cells[0], tangents[0]
    for cell, candidate in zip(cells[1:], tangents[1:], strict=True):
        best, tangent = lax.max(best, cell), lax.select(cell > best, candidate, tangent)
    return best, tangent


def fold(kind: str, cells: Sequence[Array]) -> Array:
    """The maximum of `cells`, or for the other kinds their sum."""
    return _first_maximum(*cells) if kind == "max" else reduce(lax.add, cells)


def lift(kind: str, x: Array) -> Array:
    """What a pool of this kind folds."""
    return x * x if kind == "l2" else x


def merge(kind: str, cells: Sequence[Array]) -> Array:
    """Pool arrays of one shape, place by place."""
    folded = fold(kind, [lift(kind, cell) for cell in cells])
    return {"max": lambda: folded, "avg": lambda: folded / len(cells), "l2": lambda: root(folded)}[kind]()


def pool_channels(x: Array, kind: str, size: int) -> Array:
    """Pool each run of `size` neighbouring channels."""
    return merge(kind, [lax.slice_in_dim(x, first, None, size, axis=-1) for first in range(size)])


@dataclass(frozen=True)
class Pooling:
    kind: str
    window: Window
    count_padding: bool = False

    @property
    def border(self) -> Border:
        """Padding that changes no result."""
        return Border(fill=-np.inf if self.kind == "max" else 0.0)

    def finish(self, folded: Array) -> Array:
        if self.kind == "avg":
            return self.window.average(folded, with_padding=self.count_padding)
        return root(folded) if self.kind == "l2" else folded


def pool_slices(x: Array, pooling: Pooling) -> Array:
    """One slice per cell of the window."""
    padded = extend(x, pooling.window.margins, pooling.border)
    cells = [lift(pooling.kind, seen) for _, seen in pooling.window.taps(padded)]
    return pooling.finish(fold(pooling.kind, cells))


def pool_in_two_passes(x: Array, pooling: Pooling) -> Array:
    """The window's rows, then its columns. A tie's gradient would not go to the first cell in row order."""
    kind, window, border = pooling.kind, pooling.window, pooling.border
    sources = border.sources(x.shape[1], window.margins[0])

    def fold_rows(lines: Array) -> Array:
        rows = (take_rows(lines, sources[window.reach(0, row)], border.fill) for row in range(window.size[0]))
        return fold(kind, [lift(kind, row) for row in rows])

    folded = apart(fold_rows, as_lines(x)).reshape(len(x), -1, *x.shape[2:])
    folded = extend(folded, ((0, 0), window.margins[1]), border)
    reaches = (window.reach(1, column) for column in range(window.size[1]))
    return pooling.finish(fold(kind, [lax.slice_in_dim(folded, at.start, at.stop, at.step, 2) for at in reaches]))


def band_maxima(lines: Array, height: int, of: Callable[[Array], Array] = lambda x: x) -> Array:
    """The maximum of each band of `height` rows. A last, partial band is filled up with the rows before it."""
    tops = np.minimum(np.arange(0, lines.shape[1], height), lines.shape[1] - height)
    return reduce(lax.max, (of(take(lines, tops + row, 1)) for row in range(height)))


def pool_rows(x: Array, kind: str) -> Array:
    """The maximum or average of each column, [N, 1, W, C], which vectorises whatever the number of channels."""
    lines = as_lines(x)
    while kind == "max" and lines.shape[1] > 1:
        lines = apart(partial(band_maxima, height=min(lines.shape[1], 16)), lines)
    return lines.mean(1).reshape(len(x), 1, *x.shape[2:])
