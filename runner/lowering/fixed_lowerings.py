"""Which lowering a bank of fixed kernels gets on the CPU."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from runner.layers.base import Array
from runner.layers.window import Window
from runner.lowering.cpu import spectral
from runner.lowering.cpu.borders import Border, extend
from runner.lowering.cpu.frame import filter_framed, frame_share
from runner.lowering.cpu.looped import looped_sums
from runner.lowering.cpu.separable import factorise, filter_separable
from runner.lowering.cpu.shifted import LOOP_TAPS, STRIDED_LOOP_TAPS, each_kernel, filter_shifted
from runner.lowering.cpu.stencil import Epilogue, Function, Stencil

# Up to here one pass beats the two of a separable kernel; and up to here if a stride or a pool leaves it less to store.
ONE_PASS_TAPS, THINNED_ONE_PASS_TAPS = 24, 25
DIRECT_TAPS = 128  # Past this the frequency domain is quicker.
WIDE_BANK = 32  # From here a loop vectorises over the kernels, so it holds each tap once.
WIDEST_STRIDE = 8  # The columns that a stride skips are computed too, so past this the stock convolution wins.
SPECTRAL_WORK = 2**22  # Under this many multiply-adds, direct sums are quick anyway, and exact on whole numbers.
COLUMN_DFT_SIDE = 45  # Past this the whole image's FFT is quicker.
FRAMED_BYTES = 2**20  # From here, the padded copy of an input costs more than a frame does.
FRAMED_TAPS, FRAMED_WIDTH = 64, 12  # Beside a larger kernel, the copy is cheap and the frame is not.
FRAME_SHARE = 1 / 3  # Of the image's cells: the most that a frame may fetch one by one.


@dataclass(frozen=True)
class Filtering:
    exact_bank: np.ndarray  # [count, h, w] in float64
    dtype: Any  # That of the sums.
    window: Window
    border: Border
    outputs: int  # Values, over the whole batch.
    is_pooled: bool

    @property
    def bank(self) -> np.ndarray:
        return self.exact_bank.astype(self.dtype)

    @property
    def taps(self) -> int:
        return math.prod(self.window.size)


@dataclass(frozen=True)
class Lowering:
    name: str
    respond: Function  # The input -> each kernel's response.
    fused: Callable[[Array, Epilogue], Array] | None = None  # The same with an epilogue in its loop, if it can.
    pool_rows: float = math.inf  # How many rows of a pool that loop has room for.


def choose(job: Filtering) -> Lowering | None:
    if lowering := _separable(job):
        return lowering
    if job.window.stride[1] > WIDEST_STRIDE:
        return None
    return _shifted(job) or _spectral(job) or _looped(job)


def _separable(job: Filtering) -> Lowering | None:
    one_pass_taps = THINNED_ONE_PASS_TAPS if job.is_pooled or job.window.stride != (1, 1) else ONE_PASS_TAPS
    if job.taps <= one_pass_taps or min(job.window.size) == 1 or max(job.window.size) > LOOP_TAPS:
        return None
    if (factors := factorise(job.exact_bank, job.dtype)) is None:
        return None

    def respond(x: Array) -> Array:
        return each_kernel(
            lambda x, *own: filter_separable(x, own, job.window, job.border, Epilogue(), filter_shifted), x, *factors
        )

    def fused(x: Array, epilogue: Epilogue) -> Array:
        return filter_separable(x, factors, job.window, job.border, epilogue, _one_pass)

    if len(job.bank) > 1:
        return Lowering("separable", respond)
    return Lowering("separable", respond, fused, LOOP_TAPS // job.window.size[0])


def _shifted(job: Filtering) -> Lowering | None:
    if job.taps > (DIRECT_TAPS if min(job.window.size) > 1 else LOOP_TAPS):
        return None

    def respond(x: Array) -> Array:
        return each_kernel(lambda x, own: filter_shifted(x, Stencil(own, job.window), job.border), x, job.bank)

    def fused(x: Array, epilogue: Epilogue) -> Array:
        return _one_pass(x, Stencil(job.bank, job.window, epilogue), job.border)

    rows = STRIDED_LOOP_TAPS // job.bank.size if 1 < len(job.bank) < WIDE_BANK else LOOP_TAPS // job.taps
    return Lowering("shifted_sums", respond, fused, rows) if rows else Lowering("shifted_sums", respond)


def _spectral(job: Filtering) -> Lowering | None:
    window = job.window
    if (
        job.taps * job.outputs < SPECTRAL_WORK
        or window.dilation != (1, 1)
        or job.taps <= DIRECT_TAPS * window.stride[0]
    ):
        return None
    transform = spectral.column_dft if max(window.size) <= COLUMN_DFT_SIDE else spectral.whole_fft
    return Lowering(transform.__name__, lambda x: spectral.filter_guarded(transform, x, job.bank, window, job.border))


def _looped(job: Filtering) -> Lowering:
    return Lowering(
        "looped_sums", lambda x: looped_sums(extend(x, job.window.padding, job.border), job.bank, job.window)
    )


def _one_pass(x: Array, stencil: Stencil, border: Border) -> Array:
    return (filter_framed if _frame_pays(x, stencil, border) else filter_shifted)(x, stencil, border)


def _frame_pays(x: Array, stencil: Stencil, border: Border) -> bool:
    """For a small kernel on a large image. Interleaved kernels would make XLA copy the rows that they read."""
    if stencil.interleaves or not any(stencil.window.padding[1]):
        return False
    # With zeros and a pool, the copy compiles far quicker than the frame, which a short run would never earn back.
    least = FRAMED_BYTES * (6 if border.mode == "constant" and stencil.epilogue.pooling else 1)
    is_small = stencil.bank.size <= FRAMED_TAPS and stencil.window.size[1] <= FRAMED_WIDTH
    return is_small and x.size * x.dtype.itemsize >= least and frame_share(stencil, x.shape[3]) <= FRAME_SHARE
