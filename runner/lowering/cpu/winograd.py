"""Winograd's minimal filtering: a 4x4 tile of a 3x3 convolution costs 36 multiplications in place of 144.

Overlapping tiles of the input and the weights are both taken to a domain where convolving is one matrix product for
each cell of a tile. The transforms act on one axis at a time, as loops that run along the channels.
"""

import itertools
import math
from dataclasses import dataclass
from functools import cache, partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from runner.layers.base import Array
from runner.layers.window import Pair, Window
from runner.lowering.cpu.chunks import stored
from runner.lowering.cpu.direct_conv import CHANNELS_LAST, resized
from runner.lowering.cpu.products import transposed

# Where the polynomials are evaluated, besides infinity, by the length of a tile. Of the simple fractions, these amplify
# rounding least: for a length of 6, a quarter as much as the usual 0, ±1, ±2.
_POINTS = {
    4: (0, 1, -1),
    5: (0, 1, -2 / 3, -3 / 2),
    6: (0, 2 / 3, -2 / 3, 3 / 2, -3 / 2),
    7: (0, -1, 2 / 3, 3 / 2, -2 / 5, -5 / 2),
}
_WIDEST_RANGE = 1024
_LARGEST = 1e30  # Below it, no transform overflows.


class _Transforms(NamedTuple):
    """Along one axis, y = output @ ((weights @ w) * (input @ x))."""

    input: np.ndarray
    weights: np.ndarray
    output: np.ndarray

    def mirrored(self) -> "_Transforms":
        """Those that take the same transformed weights as flipped, which the gradient needs."""
        return _Transforms(self.input[:, ::-1], self.weights, self.output[::-1])


@cache
def _transforms(outputs: int, taps: int) -> _Transforms:
    length = outputs + taps - 1

    def evaluation(terms: int) -> np.ndarray:
        return np.vstack([np.vander(np.array(_POINTS[length], float), terms, increasing=True), np.eye(terms)[-1]])

    return _Transforms(np.linalg.inv(evaluation(length)).T, evaluation(taps), evaluation(outputs).T)


@dataclass(frozen=True)
class Tiling:
    """Of a window with no stride or dilation."""

    window: Window
    tile: Pair  # How many outputs a tile gives.

    @property
    def transforms(self) -> list[_Transforms]:
        return list(map(_transforms, self.tile, self.window.size))

    @property
    def cells(self) -> int:
        """Of one transformed tile."""
        return math.prod(outputs + taps - 1 for outputs, taps in zip(self.tile, self.window.size, strict=True))

    def counts(self, image: Pair) -> Pair:
        """How many tiles cover an image, down and across."""
        return -(-image[0] // self.tile[0]), -(-image[1] // self.tile[1])


def tilings(window: Window, channels: int) -> list[Tiling]:
    """Those that keep float32 within 1e-5. A side of 7 doubles the error, which also grows with the channels."""
    longest = (6, 6) if channels > 64 else (7, 7 if window.size == (5, 5) else 6)
    rows, columns = (
        [length - taps + 1 for length in _POINTS if taps < length <= most]
        for taps, most in zip(window.size, longest, strict=True)
    )
    return [Tiling(window, tile) for tile in itertools.product(rows, columns)]


def transform_weights(taps: Array, tiling: Tiling) -> Array:
    """[h, w, in, out] as [cells, in, out], in NumPy or JAX."""
    down, across = tiling.transforms
    both = np.einsum("ri,cj->crij", down.weights, across.weights).reshape(tiling.cells, -1).astype(taps.dtype)
    return (both @ taps.reshape(both.shape[1], -1)).reshape(-1, *taps.shape[2:])


def _mix(matrix: np.ndarray, parts: list[Array], axis: int) -> Array:
    """`matrix @ parts` in one loop, with the matrix's rows as a new axis."""
    shape = (*parts[0].shape[:axis], len(matrix), *parts[0].shape[axis:])
    others = [other for other in range(len(shape)) if other != axis]
    terms = (
        lax.mul(lax.broadcast_in_dim(part, shape, others), lax.broadcast_in_dim(column, shape, [axis]))
        for column, part in zip(matrix.T.astype(parts[0].dtype), parts, strict=True)
    )
    return reduce(lax.add, terms)


def _parts(x: Array, axis: int) -> list[Array]:
    return [lax.index_in_dim(x, index, axis, keepdims=False) for index in range(x.shape[axis])]


def _cover(x: Array, transforms: list[_Transforms], before: Pair, counts: Pair) -> Array:
    """`x` moved down and right by `before`, and cut or filled with zeros to just what the tiles read."""
    lengths = [
        (count - 1) * len(along.output) + len(along.input) for count, along in zip(counts, transforms, strict=True)
    ]
    return stored(resized(x, before, lengths))


def _transform_input(x: Array, transforms: list[_Transforms]) -> Array:
    """[N, H, W, C] as [column, row, N, tiles down, tiles across, C]."""

    def cells(x: Array, along: _Transforms, axis: int) -> list[Array]:
        step, length = along.output.shape
        return [lax.slice_in_dim(x, k, k + x.shape[axis] - length + 1, step, axis) for k in range(length)]

    down, across = transforms
    x = stored(_mix(across.input, cells(x, across, 2), 2))
    return stored(_mix(down.input, [cell.transpose(2, 0, 1, 3, 4) for cell in cells(x, down, 1)], 1))


def _transform_output(products: Array, transforms: list[_Transforms]) -> Array:
    """[column, row, N, tiles down, tiles across, C] as [N, H, W, C]."""
    down, across = transforms
    y = stored(_mix(down.output, _parts(products, 1), 3))
    y = _mix(across.output, _parts(y, 0), 4)
    return stored(y).reshape(len(y), y.shape[1] * y.shape[2], -1, y.shape[-1])


def _transform_cotangent(x: Array, transforms: list[_Transforms], counts: Pair) -> Array:
    """The transpose of `_transform_output`: [N, H, W, C] as [cells, C, tiles]."""
    down, across = transforms
    (height, width), batch, channels = (len(down.output), len(across.output)), len(x), x.shape[-1]
    x = resized(x, (0, 0), (counts[0] * height, counts[1] * width))
    x = x.reshape(batch, counts[0], height, counts[1], width, channels).transpose(2, 4, 0, 1, 3, 5)
    x = transposed(stored(x).reshape(height, width, -1, channels))
    x = stored(_mix(across.output.T, _parts(x, 1), 1))
    x = _mix(down.output.T, _parts(x, 0), 1)
    return stored(x).reshape(-1, *x.shape[2:])


def _as_matrices(tiles: Array) -> Array:
    return tiles.reshape(tiles.shape[0] * tiles.shape[1], -1, tiles.shape[-1])


def _is_tame(tiles: Array) -> Array:
    """Whether all the tiles are finite, and the largest does not dwarf most of them.

    The four corners of a transformed tile between them read every one of its pixels.
    """
    corners = [jnp.abs(tiles[column, row]) for column in (0, -1) for row in (0, -1)]
    sizes = stored(reduce(lax.add, corners)).sum(-1)
    comparable = sizes * _WIDEST_RANGE >= sizes.max()
    return jnp.where(sizes < _LARGEST, comparable, -jnp.inf).mean() >= 1 / 3


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def winograd_conv(x: Array, weights: tuple[Array, Array], tiling: Tiling) -> Array:
    """Correlate [N, H, W, C] with `weights`: the taps, and their transform, which gets all of their gradient.

    A tile would spread a NaN, or the rounding of a huge value, to all of its outputs, so these get a direct form.
    """
    window, (taps, transformed), transforms = tiling.window, weights, tiling.transforms
    x = _cover(x, transforms, (window.padding[0][0], window.padding[1][0]), tiling.counts(window.output))
    tiles = _transform_input(x, transforms)

    def tiled() -> Array:
        return _transform_output((_as_matrices(tiles) @ transformed).reshape(*tiles.shape[:-1], -1), transforms)

    y = lax.cond(_is_tame(tiles), tiled, lambda: lax.conv_general_dilated(x, taps, (1, 1), "VALID", **CHANNELS_LAST))
    return y[:, : window.output[0], : window.output[1]]


def _forward(x: Array, weights: tuple[Array, Array], tiling: Tiling) -> tuple[Array, Any]:
    return winograd_conv(x, weights, tiling), (x, weights[1])


def _backward(tiling: Tiling, saved: tuple[Array, Array], dy: Array) -> tuple[Array, Any]:
    """Both gradients come from the tiles of `dy`, so the forward pass keeps none of its own."""
    (x, transformed), window = saved, tiling.window
    transforms, counts = [along.mirrored() for along in tiling.transforms], tiling.counts(window.input)
    top, left = (taps - 1 - before for taps, (before, _) in zip(window.size, window.padding, strict=True))
    tiles = _transform_input(_cover(dy, transforms, (top, left), counts), transforms)
    products = jnp.einsum("kto,kio->kti", _as_matrices(tiles), transformed).reshape(*tiles.shape[:-1], -1)
    dx = _transform_output(products, transforms)[:, : window.input[0], : window.input[1]]
    return dx, (None, _transform_cotangent(x, transforms, counts) @ _as_matrices(tiles))


winograd_conv.defvjp(_forward, _backward)
