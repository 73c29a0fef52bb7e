"""How far one array is from another, cell by cell, and how far each dtype may be."""

from typing import NamedTuple

import numpy as np

_NEIGHBOURS = 4


class Rounding(NamedTuple):
    tolerance: float  # The error allowed, as a share of a cell's scale.
    epsilon: float  # The gap between 1 and the next number.
    underflow: float  # Values below this may be flushed to zero.


ROUNDINGS = {
    "float64": Rounding(1e-12, 2**-52, 2**-1022),
    "float32": Rounding(1e-4, 2**-23, 2**-126),
    "float16": Rounding(1e-2, 2**-10, 2**-23),
    "bfloat16": Rounding(5e-2, 2**-7, 2**-126),
}


def rounding_of(dtype: str, precision: str, device: str) -> Rounding:
    rounds_products = precision == "fast" and device != "cpu" and dtype != "float64"
    if rounds_products:
        return ROUNDINGS["bfloat16"]._replace(underflow=ROUNDINGS[dtype].underflow)
    return ROUNDINGS[dtype]


def gaps(actual: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """In float64. NaN or an infinity on one side alone is an infinite gap, and on both sides no gap."""
    with np.errstate(all="ignore"):
        found = np.abs(np.subtract(actual, expected, dtype=np.float64))
    found[np.isnan(found)] = np.inf
    found[(actual == expected) | (np.isnan(actual) & np.isnan(expected))] = 0
    return found


def excess(actual: np.ndarray, expected: np.ndarray, allowance: np.ndarray) -> np.ndarray:
    """Each cell's gap as a multiple of its allowance, so that a cell passes at 1 or below."""
    found = gaps(actual, expected)
    with np.errstate(all="ignore"):
        return np.divide(found, allowance, out=found, where=(found > 0) & (found < np.inf))


def evident_scale(values: np.ndarray) -> np.ndarray:
    """A scale that each cell of a batch has at least, as far as the batch alone can tell.

    It is the cell's own size or, where that is larger, the size that its channel has on both sides of it. An outlier,
    or the edge of a bright region, lies on one side alone.
    """
    sizes = np.moveaxis(np.where(np.isfinite(values), np.abs(values, dtype=np.float64), 0), max(values.ndim - 2, 1), 0)
    before, after = np.zeros_like(sizes), np.zeros_like(sizes)
    for step in range(1, _NEIGHBOURS + 1):
        np.maximum(before[step:], sizes[:-step], out=before[step:])
        np.maximum(after[:-step], sizes[step:], out=after[:-step])
    return np.moveaxis(np.maximum(sizes, np.minimum(before, after)), 0, max(values.ndim - 2, 1))
