"""OpenCV and SciPy, each by every method of theirs that suits the kernel."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import cv2
import numpy as np
from scipy import fft, ndimage, signal

from benchmarks.case import Case
from benchmarks.peers import Variant
from benchmarks.peers.planes import OPERATIONS, Planes
from runner.layers.window import Sizes
from runner.lowering.cpu.filters.separable import factorise
from runner.machine import usable_cores

# (example, kernel, anchor, boundary) -> a correlation of its size, as far as the output needs it
Method = Callable[[np.ndarray, Any, Sizes, str], np.ndarray]

_OPENCV_BORDERS = {
    "zero": cv2.BORDER_CONSTANT,
    "symmetric": cv2.BORDER_REFLECT,
    "reflect": cv2.BORDER_REFLECT_101,
    "edge": cv2.BORDER_REPLICATE,
}
_SCIPY_BORDERS = {"zero": "constant", "symmetric": "reflect", "reflect": "mirror", "edge": "nearest", "wrap": "wrap"}
_THREADS = ThreadPoolExecutor(usable_cores())


def with_opencv(case: Case) -> Iterator[Variant]:
    def whole(x: np.ndarray, kernel: np.ndarray, anchor: Sizes, boundary: str) -> np.ndarray:
        """A signal is an image of one row."""
        image, point = x.reshape(-1, *x.shape[-2:]), (*anchor[::-1], 0)[:2]
        y = cv2.filter2D(image, -1, np.atleast_2d(kernel), anchor=point, borderType=_OPENCV_BORDERS[boundary])
        return y.reshape(x.shape)

    def in_passes(x: np.ndarray, factors: Any, anchor: Sizes, boundary: str) -> np.ndarray:
        border = _OPENCV_BORDERS[boundary]
        return cv2.sepFilter2D(x, -1, *factors[::-1], anchor=anchor[::-1], borderType=border).reshape(x.shape)

    yield _variant(case, "filter2D", whole, _kernels(case), _OPENCV_BORDERS)
    if factors := _factors(case):
        yield _variant(case, "sepFilter2D", in_passes, factors, _OPENCV_BORDERS)


def with_scipy(case: Case) -> Iterator[Variant]:
    def whole(x: np.ndarray, kernel: np.ndarray, anchor: Sizes, boundary: str) -> np.ndarray:
        origin = [at - length // 2 for at, length in zip(anchor, kernel.shape, strict=True)]
        return ndimage.correlate(x, kernel, mode=_SCIPY_BORDERS[boundary], origin=origin, axes=range(kernel.ndim))

    def in_passes(x: np.ndarray, factors: Any, anchor: Sizes, boundary: str) -> np.ndarray:
        for axis, taps in enumerate(factors):
            x = ndimage.correlate1d(x, taps, axis, mode=_SCIPY_BORDERS[boundary], origin=anchor[axis] - len(taps) // 2)
        return x

    def by_fft(x: np.ndarray, kernel: np.ndarray, *_: Any) -> np.ndarray:
        with fft.set_workers(usable_cores()):
            function = signal.oaconvolve if kernel.ndim == 1 else signal.fftconvolve
            return function(x, np.flip(kernel)[..., None], "valid", axes=range(kernel.ndim))

    kernels = _kernels(case)
    if np.count_nonzero(kernels[0]) <= 49:
        yield _variant(case, "ndimage.correlate", whole, kernels, _SCIPY_BORDERS)
    if kernels[0].size > 9:
        yield _variant(case, "fftconvolve", by_fft, kernels, {})
    if factors := _factors(case):
        yield _variant(case, "correlate1d", in_passes, factors, _SCIPY_BORDERS)


def with_convolve2d(case: Case) -> Iterator[Variant]:
    """What a textbook's listing calls."""

    def by_channel(x: np.ndarray, kernel: np.ndarray, *_: Any) -> np.ndarray:
        return np.dstack([signal.convolve2d(plane, kernel[::-1, ::-1], "valid") for plane in np.moveaxis(x, 2, 0)])

    yield _variant(case, "", by_channel, _kernels(case), {})


def _kernels(case: Case) -> list[np.ndarray]:
    """The first layer's bank, with zeros for the gaps of its dilation."""
    conv = case.nodes[0].layer
    spread = np.zeros((len(conv.bank), *conv.window(case.shape[1:]).span), case.dtype)
    spread[:, *(slice(None, None, gap) for gap in conv.dilation)] = conv.bank
    return list(spread)


def _factors(case: Case) -> list[tuple[np.ndarray, ...]] | None:
    """Each kernel as a line of taps for each axis, if it has several and all kernels are separable."""
    bank = np.array(_kernels(case), np.float64)
    if bank.ndim == 2 or (factors := factorise(bank, np.dtype(case.dtype))) is None:
        return None
    return list(zip(*(lines.reshape(len(bank), -1).astype(case.dtype) for lines in factors), strict=True))


def _variant(case: Case, label: str, method: Method, kernels: list[Any], borders: dict[str, Any]) -> Variant:
    conv, images = case.nodes[0].layer, case.input()
    window = conv.window(case.shape[1:])
    built_in = conv.boundary in borders and all(np.sum(window.padding, 1) < window.span)
    anchor = tuple(before * built_in for before, _ in window.padding)
    operations = [OPERATIONS[node.type](node) for node in case.nodes[1:]]

    def on_image(x: np.ndarray) -> Planes:
        x = x if built_in or not np.any(window.padding) else conv.pad(x[None], window.padding)[0]
        filtered = (method(x, kernel, anchor, conv.boundary if built_in else "zero") for kernel in kernels)
        planes = [plane[*(window.reach(axis, 0) for axis in window.axes)] for plane in filtered]
        planes = planes if max(window.stride) == 1 else list(map(np.ascontiguousarray, planes))
        for operation in operations:
            planes = operation(planes)
        return planes

    def call() -> list[Planes]:
        """These libraries filter an image on one core, so a batch is shared among threads."""
        if len(images) == 1:
            return [on_image(images[0])]
        shares = _THREADS.map(lambda share: list(map(on_image, share)), np.array_split(images, usable_cores()))
        return [planes for share in shares for planes in share]

    return Variant(
        label,
        call,
        lambda found: np.moveaxis(np.array(found), 1, -1).reshape(len(images), *case.nodes[-1].output_shape),
    )
