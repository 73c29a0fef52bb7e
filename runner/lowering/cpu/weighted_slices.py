"""Convolution as one loop along the output channels that sums weighted slices: for filters with few weights."""

from dataclasses import replace
from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from runner.layers.base import Array
from runner.layers.window import Pair, Window
from runner.lowering.cpu.borders import Border, extend, take
from runner.lowering.cpu.chunks import stored
from runner.lowering.cpu.direct_conv import padded, with_direct_gradients


def _sum_slices(planes: list[Array], taps: Array, window: Window) -> Array:
    """`planes` are padded images, one for each input of a filter, with one channel or with one for each filter."""

    def term(row: int, column: int, index: int) -> Array:
        down, across, plane = window.reach(0, row), window.reach(1, column), planes[index]
        start, stop = (0, down.start, across.start, 0), (len(plane), down.stop, across.stop, plane.shape[3])
        weight = lax.slice(taps, (row, column, index, 0), (row + 1, column + 1, index + 1, taps.shape[3]))
        return lax.mul(lax.slice(plane, start, stop, (1, *window.stride, 1)), weight)

    # A sum for each row, so that the processor has several to work on at once.
    rows, columns, inputs = map(range, taps.shape[:3])
    return reduce(lax.add, [reduce(lax.add, [term(i, j, k) for j in columns for k in inputs]) for i in rows])


@with_direct_gradients
def narrow_conv(x: Array, taps: Array, window: Window) -> Array:
    """Correlate [N, H, W, in] with [h, w, in, out], for a few inputs."""
    x = stored(extend(stored(x), window.padding, Border()))
    return _sum_slices([x[..., k : k + 1] for k in range(x.shape[3])], taps, window)


def _plane_gradient(dy: Array, taps: Array, window: Window, image: Pair) -> Array:
    """For one input's [h, w, 1, out]: the flipped taps over `dy`, which is first spread out to undo the stride."""
    along = zip(window.span, window.stride, window.output, image, strict=True)
    sides = [(span - 1, length - (count - 1) * step - 1, step - 1) for span, step, count, length in along]
    spread = stored(lax.pad(dy, np.zeros((), dy.dtype), [(0, 0, 0), *sides, (0, 0, 0)]))
    return _sum_slices([spread], stored(taps[::-1, ::-1]), replace(window, output=image, stride=(1, 1)))


def _taps_gradient(plane: Array, dy: Array, window: Window) -> Array:
    """[h, w, out], summed a row at a time: a sum of its own for each tap would take many times longer."""
    columns = [np.arange(plane.shape[2])[window.reach(1, tap)] for tap in range(window.size[1])]
    seen = stored(take(plane, np.concatenate(columns), 2)).reshape(*plane.shape[:2], -1, dy[0, 0].size)
    lines = stored(dy).reshape(*dy.shape[:2], 1, -1)

    def add_row(row: Array, sums: Array) -> Array:
        rows = lax.dynamic_slice_in_dim(seen, row * window.stride[0], window.span[0], 1)[:, :: window.dilation[0]]
        return sums + rows * lax.dynamic_slice_in_dim(lines, row, 1, 1)

    sums = lax.fori_loop(0, window.output[0], add_row, jnp.zeros((len(dy), *window.size, lines.shape[3]), dy.dtype))
    return sums.reshape(*sums.shape[:3], *dy.shape[2:]).sum((0, 3))


def _backward(window: Window, saved: tuple[list[Array], Array], dy: Array) -> tuple[list[Array], Array]:
    planes, taps = saved
    by_plane = [_plane_gradient(dy, own, window, planes[0].shape[1:3]) for own in jnp.split(taps, len(planes), 2)]
    return by_plane, jnp.stack([_taps_gradient(plane, dy, window) for plane in planes], 2)


_sum_planes = jax.custom_vjp(_sum_slices, nondiff_argnums=(2,))
_sum_planes.defvjp(lambda planes, taps, window: (_sum_slices(planes, taps, window), (planes, taps)), _backward)


def groupwise_conv(x: Array, taps: Array, window: Window) -> Array:
    """Correlate [N, H, W, groups * in] with [h, w, in, out], for a few inputs in each group."""
    inputs, outputs = taps.shape[2:]
    x, per_group = padded(x, window.padding), outputs * inputs // x.shape[3]
    return _sum_planes([stored(jnp.repeat(x[..., k::inputs], per_group, 3)) for k in range(inputs)], taps, window)
