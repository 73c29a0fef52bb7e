"""Walking a batch a few examples at a time, so that what lies between two operations stays in the cache."""

import math
from collections.abc import Callable
from typing import Any

import jax
from jax import lax

from runner.layers.base import Array
from runner.lowering.cpu.fusion import apart


def _same(x: Array) -> Array:
    return x


@jax.custom_vjp
def stored(x: Array) -> Array:
    """`x`, written to memory once rather than worked out again by each loop that reads it. So is its gradient.

    Also wanted before axes are merged: a loop over the merged axis would divide to find every index.
    """
    return apart(_same, x)


stored.defvjp(lambda x: (stored(x), None), lambda _, dy: (stored(dy),))


def chunk_size(count: int, wanted: float) -> int:
    """A divisor of `count` near `wanted`, rather above than below. A shorter last chunk would be compiled as well."""
    small = [size for size in range(1, math.isqrt(count) + 1) if count % size == 0]
    divisors = small + [count // size for size in small]
    return min(divisors, key=lambda size: max(size / wanted, (wanted / size) ** 1.5), default=1)


def map_chunks(function: Callable[[Array], Array], x: Array, size: int) -> Array:
    """`function(x)`, for a function that treats each example alone."""
    if size >= len(x):
        return function(x)
    if size == 1:
        return lax.map(lambda example: function(example[None])[0], x)
    y = lax.map(function, x.reshape(-1, size, *x.shape[1:]))
    return y.reshape(len(x), *y.shape[2:])


def sum_chunks(function: Callable[..., Any], batch: tuple[Any, ...], size: int) -> Any:
    """`function(*batch)`, for a function whose results are sums over the examples."""
    if size >= len(batch[0]):
        return function(*batch)
    function = jax.jit(function)  # Traced once, for its shapes and for the loop.

    def add(total: Any, chunk: tuple[Any, ...]) -> tuple[Any, None]:
        return jax.tree.map(lax.add, total, function(*chunk)), None

    shapes = jax.eval_shape(function, *jax.tree.map(lambda x: x[:size], batch))
    chunks = jax.tree.map(lambda x: x.reshape(len(x) // size, size, *x.shape[1:]), batch)
    return lax.scan(add, jax.tree.map(jax.numpy.zeros_like, shapes), chunks)[0]
