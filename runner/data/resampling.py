"""Reading a grid at other positions, along any number of axes."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

_BLOCK_VALUES = 2**16  # Rows are gathered in blocks that stay in the processor's cache.


class Span(NamedTuple):
    """New `cells` along an axis, each `step` old ones wide. The first begins at `start`."""

    start: float
    step: float
    cells: int

    def centres(self) -> np.ndarray:
        return self.start + (np.arange(self.cells) + 0.5) * self.step


def resample(x: np.ndarray, spans: Sequence[Span], dtype: np.dtype) -> np.ndarray:
    """`x` is [N, ..., C]. Floats of `dtype` are linear and antialiased; class numbers take the nearest cell."""
    axes = list(zip(spans, x.shape[1:-1], strict=True))
    if dtype.kind == "i":
        return x[:, *np.ix_(*(np.minimum(span.centres().astype(int), length - 1) for span, length in axes))]
    taps = [_taps(span, length, dtype) for span, length in axes]
    x = x[:, *(slice(first, last + 1) for first, last, _, _ in taps)]
    for _, _, cells, weights in taps:
        x = np.moveaxis(_weigh_rows(x, cells, weights), 1, -1)  # Each axis comes first in turn.
    return np.stack(list(x.swapaxes(0, 1)), axis=-1)


@lru_cache(maxsize=64)
def _taps(span: Span, length: int, dtype: np.dtype) -> tuple[int, int, np.ndarray, np.ndarray]:
    """The first and last old cell that are read, and for each new cell its old ones, from that first, and weights."""
    centres, reach = span.centres()[:, None], max(span.step, 1)
    cells = np.floor(centres - reach + 0.5).astype(int) + np.arange(math.ceil(2 * reach))
    weights = np.maximum(1 - abs(cells + 0.5 - centres) / reach, 0) * ((cells >= 0) & (cells < length))
    # A tap without weight reads a cell that counts anyway, so that NaN spreads no further than it must.
    cells = np.where(weights > 1e-9, cells, np.minimum(centres.astype(int), length - 1))
    first, last = int(cells.min()), int(cells.max())
    return first, last, cells - first, (weights / weights.sum(1, keepdims=True)).astype(dtype)[:, None]


def _weigh_rows(x: np.ndarray, cells: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each example is a product of its own, so its values do not depend on the batch that it is in."""
    rows = x.reshape(*x.shape[:2], -1)
    result = np.empty((len(x), len(cells), 1, rows.shape[2]), weights.dtype)
    size = max(_BLOCK_VALUES // (len(x) * cells.shape[1] * rows.shape[2]), 1)
    with np.errstate(invalid="ignore"):
        for start in range(0, len(cells), size):
            block = slice(start, start + size)
            gathered = np.ascontiguousarray(rows[:, cells[block]], weights.dtype)
            np.matmul(weights[block], gathered, out=result[:, block])
    return result.reshape(len(x), len(cells), *x.shape[2:])
