"""Large, undilated fixed kernels in the frequency domain, with a direct form for the inputs that it would spoil."""

from collections.abc import Callable
from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import lax

from runner.layers.base import Array
from runner.layers.window import Pair, Window
from runner.lowering.cpu.borders import Border, as_lines, extend, take
from runner.lowering.cpu.fusion import apart
from runner.lowering.cpu.looped import as_responses, line_width, looped_sums
from runner.lowering.cpu.pooling import band_maxima
from runner.lowering.cpu.shifted import weighted_sum

# (padded image, bank, window) -> responses
Transform = Callable[[Array, np.ndarray, Window], Array]

_QUIETEST = 2.0**-10  # Of the largest value: rounding noise is a ten-thousandth of a region as quiet as this.
_BLOCK_SIDE = 12
_LARGEST = 2.0**64  # Far enough below overflow for any sum of a transform.


def filter_guarded(transform: Transform, x: Array, bank: np.ndarray, window: Window, border: Border) -> Array:
    """`transform` spreads NaN and rounding error far past a window, so it runs only where that does no harm."""
    padded = extend(x, window.padding, border)
    is_safe = _is_even(padded if border.fill else x, window.size)
    return lax.cond(is_safe, lambda: transform(padded, bank, window), lambda: looped_sums(padded, bank, window))


def _is_even(x: Array, size: Pair) -> Array:
    """Whether all values are finite, and no window of a channel is far quieter than the loudest.

    Every window holds a whole block of half its size, so the blocks' peaks tell.
    """
    peaks = lax.stop_gradient(x)
    for taps in size:  # The rows, and after the swap the columns.
        block = min((taps + 1) // 2, peaks.shape[1], _BLOCK_SIDE)
        bands = apart(partial(band_maxima, height=block, of=lax.abs), as_lines(peaks))
        peaks = bands.reshape(len(x), -1, *peaks.shape[2:]).swapaxes(1, 2)
    peaks = jnp.where(peaks < _LARGEST, peaks, np.inf)  # The reductions below would drop NaN.
    loudest = peaks.max((1, 2))
    return ((loudest < np.inf) & (peaks.min((1, 2)) >= _QUIETEST * loudest)).all()


def column_dft(padded: Array, bank: np.ndarray, window: Window) -> Array:
    """A Fourier transform down bands of rows, as a matrix product, leaves a short complex sum across each row."""
    batch, height, _, channels = padded.shape
    size = _band_height(window)
    rows = window.reach(0, 0)
    kept = np.arange(0, size - window.size[0] + 1, rows.step)
    bands = -(-window.output[0] // len(kept))
    forward, taps, inverse = _band_matrices(bank, size, kept)

    tops = np.arange(bands) * len(kept) * rows.step
    cells = np.minimum(np.arange(size)[:, None, None] + tops, height - 1) + height * np.arange(batch)[:, None]
    gathered = apart(lambda lines: take(lines, cells.ravel(), 0), padded.reshape(batch * height, -1))
    spectra = _product(forward, gathered.reshape(size, -1)).reshape(2, size // 2, batch * bands, -1)
    length = line_width(window) * channels

    def sum_across(spectra: Array) -> Array:
        # Broadcast before the shifts, so that the gradient adds up once and not for every tap.
        parts = [jnp.broadcast_to(part[None, :, None], (2, size // 2, len(bank), *part.shape[1:])) for part in spectra]
        return weighted_sum(lambda part, j: parts[part][..., j * channels : j * channels + length], taps)

    filtered = _product(inverse, apart(sum_across, spectra).reshape(size, -1))
    stacked = jnp.moveaxis(filtered.reshape(len(kept), len(bank), batch, bands, length), 0, 3)
    return as_responses(stacked.reshape(len(bank), batch, -1, length)[:, :, : window.output[0]], window)


def _band_height(window: Window) -> int:
    """Taller bands overlap less but cost more to transform."""
    wanted = min(3 * window.size[0], window.reach(0, 0).stop + window.size[0] - 1)
    return -(-wanted // 16) * 16


def _band_matrices(bank: np.ndarray, size: int, kept: np.ndarray) -> tuple[np.ndarray, ...]:
    """The forward transform, the taps [input part, w, output part, frequency, kernel, 1, 1], and the inverse.

    Frequencies lie halfway between the usual ones, which makes them size / 2 complex pairs with no real one over.
    """

    def waves(positions: np.ndarray) -> np.ndarray:
        return np.exp(-2j * np.pi / size * np.outer(np.arange(size // 2) + 0.5, positions))

    def parts(values: np.ndarray) -> np.ndarray:
        return np.stack([values.real, values.imag]).astype(bank.dtype)

    spectrum = np.einsum("fi,kij->jfk", waves(np.arange(bank.shape[1])).conj(), bank)
    taps = np.stack([parts(spectrum), parts(1j * spectrum)]).swapaxes(1, 2)[..., None, None]
    return parts(waves(np.arange(size))).reshape(size, size), taps, parts(waves(kept) * 2 / size).reshape(size, -1).T


def _product(matrix: np.ndarray, x: Array) -> Array:
    return lax.dot(matrix, x, precision=lax.Precision.HIGHEST)


def whole_fft(padded: Array, bank: np.ndarray, window: Window) -> Array:
    """One transform of the whole image, whose cost does not depend on the kernel's size."""
    from scipy.fft import next_fast_len

    size = [next_fast_len(length, real=True) for length in padded.shape[1:3]]
    spectra = jnp.fft.rfft2(jnp.moveaxis(padded, 3, 1), size)[None] * jnp.fft.rfft2(bank[:, None, None], size).conj()
    stacked = jnp.moveaxis(jnp.fft.irfft2(spectra, size)[..., window.reach(0, 0), : line_width(window)], 2, 4)
    return as_responses(stacked.reshape(*stacked.shape[:3], -1), window)
