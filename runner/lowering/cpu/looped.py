"""Fixed kernels of any size, summed directly by a program whose length does not grow with them."""

import jax.numpy as jnp
import numpy as np
from jax import lax

from runner.layers.base import Array
from runner.layers.window import Window
from runner.lowering.cpu.fusion import apart
from runner.lowering.cpu.shifted import weighted_sum

_PIECE_TAPS = 80  # Longer pieces run no faster and take longer to compile.


def line_width(window: Window) -> int:
    """How many columns are computed. A stride skips some afterwards, since strided loads do not vectorise."""
    return (window.output[1] - 1) * window.stride[1] + 1


def looped_sums(padded: Array, bank: np.ndarray, window: Window) -> Array:
    """Each kernel's response, from a loop over equal pieces of it."""
    (count, height, width), (batch, *_, channels) = bank.shape, padded.shape
    wide = _largest_divisor(width, _PIECE_TAPS)
    tall = _largest_divisor(height, _PIECE_TAPS // wide)
    lines, length = padded.reshape(*padded.shape[:2], -1), line_width(window) * channels
    gap = window.dilation[1] * channels
    extent = (batch, window.reach(0, tall - 1).stop, length + (wide - 1) * gap)

    def under_piece(lines: Array, corner: Array) -> Array:
        return lax.dynamic_slice(lines, (np.int32(0), *corner), extent, allow_negative_indices=False)

    def add_piece(total: Array, item: tuple[Array, Array]) -> tuple[Array, None]:
        corner, taps = item
        # A copy, because a loop that reads from a moving corner does not vectorise.
        seen = lax.broadcast(apart(under_piece, lines, corner), [count])
        return total + weighted_sum(lambda i, j: seen[:, :, window.reach(0, i), j * gap : j * gap + length], taps), None

    corners = np.mgrid[:height:tall, :width:wide].reshape(2, -1).T * (window.dilation[0], gap)
    pieces = bank.reshape(count, -1, tall, width // wide, wide).transpose(1, 3, 2, 4, 0)
    items = corners.astype(np.int32), pieces.reshape(-1, tall, wide, count, 1, 1, 1)
    start = jnp.zeros_like(lines, shape=(count, batch, window.output[0], length))
    return as_responses(lax.scan(add_piece, start, items)[0], window)


def _largest_divisor(number: int, limit: int) -> int:
    return max(divisor for divisor in range(1, limit + 1) if number % divisor == 0)


def as_responses(lines: Array, window: Window) -> Array:
    """[count, N, H, line_width * C] as [count * N, H, W, C]."""
    cells = lines.reshape(lines.shape[0] * lines.shape[1], lines.shape[2], line_width(window), -1)
    return lax.slice_in_dim(cells, 0, None, window.stride[1], axis=2)
