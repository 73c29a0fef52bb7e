"""Kernels that are a column times a row, as one pass across and one pass down."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from runner.layers.base import Array
from runner.layers.window import Window
from runner.lowering.cpu.borders import Border
from runner.lowering.cpu.stencil import Epilogue, Stencil

Factors = tuple[np.ndarray, np.ndarray]  # Banks of columns [count, h, 1] and of rows [count, 1, w].
Pass = Callable[[Array, Stencil, Border], Array]


def factorise(bank: np.ndarray, dtype: Any) -> Factors | None:
    """Factors whose product gives every tap to within the rounding of `dtype`, if there are any."""
    if not bank.any(axis=(1, 2)).all():
        return None
    columns, rows = (np.stack(part) for part in zip(*map(_factors, bank), strict=True))
    if not np.allclose(columns * rows, bank, rtol=max(4 * np.finfo(dtype).eps, 1e-13), atol=0):
        return None
    return columns.astype(dtype), rows.astype(dtype)


def _factors(kernel: np.ndarray) -> Factors:
    i, j = np.unravel_index(np.abs(kernel).argmax(), kernel.shape)
    column, row = kernel[:, j, None], kernel[None, i]
    # Whole numbers split into whole numbers, so that their results stay exact.
    whole = np.abs(column).max() < 2**53 and (column == column.round()).all()
    scale = np.gcd.reduce(column.astype(np.int64), axis=None) if whole else np.abs(column).sum()
    return column / scale, row / (kernel[i, j] / scale)


def filter_separable(
    x: Array, factors: Sequence[Array], window: Window, border: Border, epilogue: Epilogue, one_pass: Pass
) -> Array:
    """One kernel: across first, so that the pass down, whose padding is free, can take on the epilogue."""
    (column, row), (top_bottom, (left, right)) = factors, window.padding
    # Rows a multiple of 1 KB apart compete for the same few cache sets, so a tall kernel gets spare columns.
    spare = 16 if column.size > 12 and window.output[1] * x.shape[3] * x.dtype.itemsize % 1024 == 0 else 0
    halfway = (window.input[0], window.output[1] + spare)
    sides = ((0, 0), (left, right + spare * window.stride[1]))
    across = Window(window.input, halfway, row.shape[1:], (1, window.stride[1]), window.dilation, sides)
    down = Window(
        halfway, window.output, column.shape[1:], (window.stride[0], 1), window.dilation, (top_bottom, (0, 0))
    )
    y = one_pass(x, Stencil(row, across), border)
    return one_pass(y, Stencil(column, down, epilogue), replace(border, fill=border.fill * row.sum()))
