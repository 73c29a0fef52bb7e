"""Padding without a padded copy, which costs more than a small kernel does.

The image is read as one long line, so a window that hangs over a side sees the neighbouring row, and the outputs
around the edge come out wrong. That frame is then worked out from small patches and written over them.
"""

import math

import numpy as np
from jax import lax

from runner.layers.base import Array
from runner.lowering.cpu.borders import FILL, Border, take_rows
from runner.lowering.cpu.shifted import filter_rows
from runner.lowering.cpu.stencil import Stencil

_MOST_VALUES = 2**30  # In one image, so that positions in it and its padding fit 32 bits.


def frame_share(stencil: Stencil, channels: int) -> float:
    """The cells that `filter_framed` fetches one by one, over those of the image. Infinite if it cannot be used."""
    cells = math.prod(stencil.window.input)
    if not (_inner(stencil, 0) and _inner(stencil, 1)) or cells * channels > _MOST_VALUES:
        return math.inf
    corners, length = _frame_blocks(stencil)
    return corners.shape[1] * stencil.span(0) * _cells_under(stencil, length) / cells


def filter_framed(x: Array, stencil: Stencil, border: Border) -> Array:
    y = filter_rows(x, stencil, lambda lines, offset: _runs(lines, offset, stencil, x.shape[3]), stencil.output[1])
    corners, length = _frame_blocks(stencil)
    patches = _patches(x, stencil, border, corners, length)
    frame = filter_rows(patches, stencil, lambda lines, offset: lines[:, offset : offset + 1], length)
    places = y.at[:, corners[0], corners[1] + np.arange(length, dtype=np.int32)[:, None]]
    frame = frame.reshape(len(x), length, -1, y.shape[3])
    return places.set(frame, mode="promise_in_bounds", wrap_negative_indices=False)


def _cells_under(stencil: Stencil, outputs: int) -> int:
    """Along a row."""
    return (outputs - 1) * stencil.step(1) + stencil.span(1)


def _runs(lines: Array, offset: int, stencil: Stencil, channels: int) -> Array:
    """The padded row at `offset` for each row of the output, with its neighbours' cells for padding."""
    width, ((top, _), (left, _)) = stencil.window.input[1], stencil.window.padding
    # Worked out in the loop: jaxlib 0.12 does not vectorise one that reads its starts from a table.
    rows = lax.broadcasted_iota(np.int32, (stencil.output[0], 1), 0)
    starts = rows * (stencil.step(0) * width * channels) + ((offset - top) * width - left) * channels
    line = lines.reshape(len(lines), -1, *lines.shape[3:])
    numbers = lax.GatherDimensionNumbers((0, *range(2, lines.ndim)), collapsed_slice_dims=(), start_index_map=(1,))
    sizes = (len(line), _cells_under(stencil, stencil.output[1]) * channels, *line.shape[2:])
    return lax.gather(line, starts, numbers, sizes, mode="clip")


def _inner(stencil: Stencil, axis: int) -> range:
    """The outputs along `axis` that come out right. The first and last rows have no neighbour to run into."""
    window, step = stencil.window, stencil.step(axis)
    first, last = (0, 0) if axis else (-(-side // window.input[1]) for side in window.padding[1])
    start, end = window.padding[axis][0] + first, window.padding[axis][0] + window.input[axis] - last
    return range(-(-start // step), min((end - stencil.span(axis)) // step + 1, stencil.output[axis]))


def _frame_blocks(stencil: Stencil) -> tuple[np.ndarray, int]:
    """Pieces of output rows that cover the frame: the row and column of their starts, [2, count], and their length."""
    (height, width), rows, columns = stencil.output, _inner(stencil, 0), _inner(stencil, 1)
    length = max(columns.start, width - columns.stop, 1)
    across = np.minimum(np.arange(0, width, length), width - length)
    ends = np.meshgrid(np.r_[: rows.start, rows.stop : height], across, indexing="ij")
    sides = np.meshgrid(np.arange(rows.start, rows.stop), [0, width - length], indexing="ij")
    return np.concatenate([np.reshape(ends, (2, -1)), np.reshape(sides, (2, -1))], axis=1).astype(np.int32), length


def _patches(x: Array, stencil: Stencil, border: Border, corners: np.ndarray, length: int) -> Array:
    """The cells under each piece, as further channels of one small image: [N, h, w, count * C]."""

    def sources(axis: int, extent: int) -> np.ndarray:
        padded = np.arange(extent)[:, None] + corners[axis] * stencil.step(axis)
        return border.sources(x.shape[axis + 1], stencil.window.padding[axis])[padded]

    rows, columns = sources(0, stencil.span(0))[:, None], sources(1, _cells_under(stencil, length))[None]
    cells = np.where((rows == FILL) | (columns == FILL), FILL, rows * x.shape[2] + columns)
    taken = take_rows(x.reshape(len(x), -1, x.shape[3]), cells.ravel(), border.fill)
    return taken.reshape(len(x), *cells.shape[:2], -1)
