"""Kernels that are a product of one line of taps for each axis."""

from functools import reduce

import numpy as np

from runner.layers.window import along


def factorise(bank: np.ndarray, dtype: np.dtype) -> list[np.ndarray] | None:
    """A bank of lines for each axis, whose product gives every tap to within the rounding of `dtype`, or None."""
    if not bank.reshape(len(bank), -1).any(axis=1).all():
        return None
    factors = [np.stack(lines) for lines in zip(*map(_lines, bank), strict=True)]
    is_equal = np.allclose(reduce(np.multiply, factors), bank, rtol=max(4 * np.finfo(dtype).eps, 1e-13), atol=0)
    return factors if is_equal else None


def _lines(kernel: np.ndarray) -> list[np.ndarray]:
    """The lines through the largest tap. All but the last are scaled so that their sums neither grow nor vanish."""
    peak = np.unravel_index(np.abs(kernel).argmax(), kernel.shape)
    lines = [kernel[*peak[:axis], :, *peak[axis + 1 :]] for axis in range(kernel.ndim)]
    for axis, line in enumerate(lines[:-1]):
        # Whole numbers split into whole numbers, so that their results stay exact.
        is_whole = np.abs(line).max() < 2**53 and (line == line.round()).all()
        scale = np.gcd.reduce(line.astype(np.int64)) if is_whole else np.abs(line).sum()
        lines[axis], lines[-1] = line / scale, lines[-1] / (kernel[peak] / scale)
    return [along(line, axis, kernel.ndim) for axis, line in enumerate(lines)]
