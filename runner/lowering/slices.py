"""Pooling as elementwise operations on strided slices. It keeps NaN, and its gradient needs no scatter."""

from collections.abc import Sequence
from functools import reduce

import jax.numpy as jnp
from jax import lax

from runner.layers.base import Array
from runner.layers.pool import Pool, root


def _first_maximum(best: Array, cell: Array) -> Array:
    """`lax.max` would share out the gradient of a tie."""
    return lax.select((cell > best) | jnp.isnan(cell), cell, best)


def _fold(kind: str, cells: Sequence[Array]) -> Array:
    """The maximum, the root of the sum of squares, or for an average the sum."""
    if kind == "l2":
        return root(reduce(lax.add, [cell * cell for cell in cells]))
    return reduce(_first_maximum if kind == "max" else lax.add, cells)


def pool_windows(layer: Pool, x: Array) -> Array:
    window = layer.window(x.shape[1:])
    padded = jnp.pad(x, ((0, 0), *window.margins, (0, 0)), constant_values=layer.neutral)
    folded = _fold(layer.kind, [seen for _, seen in window.taps(padded)])
    return layer.average(folded, window) if layer.kind == "avg" else folded


def pool_channels(kind: str, size: int, x: Array) -> Array:
    """Pool each run of `size` neighbouring channels."""
    folded = _fold(kind, [lax.slice_in_dim(x, first, None, size, axis=-1) for first in range(size)])
    return folded / size if kind == "avg" else folded
