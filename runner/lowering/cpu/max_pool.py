"""Max pooling that remembers which cell won, so that its gradient is one vector loop."""

import itertools
import math
from functools import partial, reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from runner.layers.base import Array
from runner.layers.window import Window
from runner.lowering.cpu.borders import Border, extend
from runner.lowering.cpu.chunks import stored
from runner.lowering.cpu.direct_conv import padded, resized


def _cells(x: Array, window: Window) -> list[Array]:
    x = extend(x, window.margins, Border(fill=-math.inf))
    return [
        lax.slice_in_dim(lax.slice_in_dim(x, down.start, down.stop, down.step, 1), at.start, at.stop, at.step, 2)
        for down in (window.reach(0, tap) for tap in range(window.size[0]))
        for at in (window.reach(1, tap) for tap in range(window.size[1]))
    ]


@partial(jax.custom_vjp, nondiff_argnums=(1,))
def max_pool(x: Array, window: Window) -> Array:
    """Of [N, H, W, C], for a window of up to 127 cells. A tie's gradient goes to its first cell."""
    return reduce(lax.max, _cells(x, window))


def _forward(x: Array, window: Window) -> tuple[Array, Array]:
    best, *others = _cells(x, window)
    winner = jnp.zeros(best.shape, np.int8)
    for number, cell in enumerate(others, 1):
        best, winner = lax.max(best, cell), lax.select(cell > best, lax.full_like(winner, number), winner)
    return best, winner


def _backward(window: Window, winner: Array, dy: Array) -> tuple[Array]:
    """The input is cut into blocks of one stride each. A window that is no larger lies in a single block."""
    (height, width), (row_gap, column_gap) = window.stride, window.dilation
    down, across = -(-window.span[0] // height), -(-window.span[1] // width)
    numbers = np.full((down * height, across * width), -1, np.int8)
    spanned = numbers[: window.span[0] : row_gap, : window.span[1] : column_gap]
    spanned[:] = np.arange(spanned.size).reshape(spanned.shape)
    shares = []
    for i, j in itertools.product(range(down), range(across)):
        block = numbers.reshape(down, height, across, width)[i, :, j].reshape(1, 1, height, 1, width, 1)
        if block.max() >= 0:
            won, given = (
                padded(v, ((i, down - 1 - i), (j, across - 1 - j)))[:, :, None, :, None] for v in (winner, dy)
            )
            shares.append(jnp.where(won == block, given, 0))
    dx = stored(reduce(lax.add, shares))
    dx = dx.reshape(len(dx), dx.shape[1] * height, dx.shape[3] * width, -1)
    return (resized(dx, [-before for before, _ in window.margins], window.input),)


max_pool.defvjp(_forward, _backward)
