"""Reading a grid at other positions, along any number of axes."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

_BLOCK_VALUES = 2**18  # Examples and rows are taken in blocks that stay in the processor's cache.


class Span(NamedTuple):
    """New `cells` along an axis, each `step` old ones wide. The first begins at `start`."""

    start: Any  # Each of these two is a number, or an array with one for each example.
    step: Any
    cells: int

    def centres(self) -> np.ndarray:
        """[1 or N, cells]"""
        return np.reshape(self.start, (-1, 1)) + (np.arange(self.cells) + 0.5) * np.reshape(self.step, (-1, 1))

    def of(self, examples: slice) -> "Span":
        return Span(self.start[examples], self.step[examples], self.cells) if np.ndim(self.start) else self

    def nearest(self, length: int) -> np.ndarray:
        return np.minimum(self.centres().astype(int), length - 1)


def resample(x: np.ndarray, spans: Sequence[Span], dtype: np.dtype) -> np.ndarray:
    """`x` is [N, ..., C]. Floats of `dtype` are linear and antialiased; class numbers take the nearest cell."""
    if len(x) > (size := max(_BLOCK_VALUES // x[0].size, 1)):
        blocks = [slice(start, start + size) for start in range(0, len(x), size)]
        return np.concatenate([resample(x[block], [span.of(block) for span in spans], dtype) for block in blocks])
    axes = list(zip(spans, x.shape[1:-1], strict=True))
    if dtype.kind == "i":
        for span, length in axes:
            x = np.moveaxis(x[np.arange(len(x))[:, None], span.nearest(length)], 1, -2)
        return x
    taps = [_taps(span, length) for span, length in axes]
    x = x[:, *(slice(cells.min(), cells.max() + 1) for cells, _ in taps)]
    for cells, weights in taps:  # Each axis comes first in turn.
        x = np.moveaxis(_weigh_rows(x, cells - cells.min(), weights.astype(dtype)), 1, -1)
    return np.stack(list(x.swapaxes(0, 1)), axis=-1)


def _taps(span: Span, length: int) -> tuple[np.ndarray, np.ndarray]:
    """The old cells that each new one reads, and their weights: [1 or N, cells, taps]."""
    centres, reach = span.centres(), max(float(np.max(span.step)), 1)
    cells = np.floor(centres - reach + 0.5).astype(int) + np.arange(math.ceil(2 * reach))[:, None, None]
    weights = np.maximum(1 - abs(cells + 0.5 - centres) / reach, 0) * ((cells >= 0) & (cells < length))
    # A tap without weight reads a cell that counts anyway, so that NaN spreads no further than it must.
    cells = np.where(weights > 1e-9, cells, span.nearest(length))
    return np.moveaxis(cells, 0, -1).copy(), np.moveaxis(weights / weights.sum(0), 0, -1).copy()


def _weigh_rows(x: np.ndarray, cells: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each new row is a product of its own, so an example's values do not depend on the batch that it is in."""
    rows, examples = x.reshape(*x.shape[:2], -1), np.arange(len(x))[:, None, None]
    _, count, taps = cells.shape
    result = np.empty((len(x), count, 1, rows.shape[2]), weights.dtype)
    size = max(_BLOCK_VALUES // (len(x) * taps * rows.shape[2]), 1)
    with np.errstate(invalid="ignore"):
        for start in range(0, count, size):
            block = slice(start, start + size)
            gathered = np.ascontiguousarray(rows[examples, cells[:, block]], weights.dtype)
            np.matmul(weights[:, block, None], gathered, out=result[:, block])
    return result.reshape(len(x), count, *x.shape[2:])
