"""Reading an image past its edges."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from jax import lax

from runner.layers.base import Array
from runner.layers.window import Pair, Sides

FILL = -1  # Among source positions, a cell that holds the fill value.


@dataclass(frozen=True)
class Border:
    """What lies outside an image: a mode of `numpy.pad`, with the value that `constant` uses."""

    mode: Any = "constant"
    fill: Array = 0.0

    def sources(self, length: int, sides: Pair) -> np.ndarray:
        """For each cell of a padded axis, the position that it copies."""
        if self.mode == "constant":
            return np.pad(np.arange(length), sides, constant_values=FILL)
        return np.pad(np.arange(length), sides, self.mode)


def as_lines(x: Array) -> Array:
    """[N, H, W, C] as [N, H, W * C], whose rows vectorise whatever the number of channels.

    A single channel keeps its axis, because XLA would copy the whole image to put it back.
    """
    return x if x.shape[3] == 1 else x.reshape(*x.shape[:2], -1)


def take(x: Array, positions: np.ndarray, axis: int) -> Array:
    """`x` at known positions along one axis. Taking whole rows costs nothing inside a fused loop."""
    step = int(positions[1] - positions[0]) if len(positions) > 1 else 1
    if step > 0 and (np.diff(positions) == step).all():
        return lax.slice_in_dim(x, int(positions[0]), int(positions[-1]) + 1, step, axis)
    others = tuple(other for other in range(x.ndim) if other != axis)
    numbers = lax.GatherDimensionNumbers(offset_dims=others, collapsed_slice_dims=(axis,), start_index_map=(axis,))
    sizes = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
    return lax.gather(x, positions.astype(np.int32)[:, None], numbers, sizes, mode="promise_in_bounds")


def take_rows(x: Array, rows: np.ndarray, fill: Array) -> Array:
    """`take` along axis 1, where some of `rows` may be FILL."""
    taken = take(x, np.maximum(rows, 0), 1)
    if rows.min() != FILL:
        return taken
    return lax.select(lax.broadcast_in_dim(rows == FILL, taken.shape, [1]), lax.full_like(taken, fill), taken)


def _pad_lines(lines: Array, sides: Sides, channels: int, fill: Array = 0) -> Array:
    (top, bottom), (left, right) = sides
    widths = [(0, 0, 0), (top, bottom, 0), (left * channels, right * channels, 0), (0, 0, 0)]
    return lax.pad(lines, lax.full((), fill, lines.dtype), widths[: lines.ndim]) if np.any(sides) else lines


def extend(x: Array, sides: Sides, border: Border) -> Array:
    """A padded copy of [N, H, W, C], written in one pass."""
    if not np.any(sides):
        return x
    _, height, width, channels = x.shape
    if border.mode == "constant":
        lines = _pad_lines(as_lines(x), sides, channels, border.fill)
    else:
        rows, columns = border.sources(height, sides[0]), border.sources(width, sides[1])
        lines = _pad_lines(take(as_lines(x), rows, 1), ((0, 0), sides[1]), channels)
        for start, count in zip((0, sides[1][0] + width), sides[1], strict=True):
            if count:
                strip = take(take(x, columns[start : start + count], 2), rows, 1)
                lines = lax.dynamic_update_slice_in_dim(lines, as_lines(strip), start * channels, 2)
    return lines.reshape(*lines.shape[:2], -1, channels)
