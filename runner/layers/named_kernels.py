"""Classic filters by name, for one to three axes, as the weights laid over the input (no flip)."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from runner import limits
from runner.config.spec import Extents, Number, Spec
from runner.errors import dims
from runner.layers.window import Sizes

Positive = Annotated[Number, Field(gt=0)]


class KernelParameters(Spec):
    size: Extents | None = None
    sigma: Positive | None = None
    theta: Number | None = None
    wavelength: Positive | None = None
    gamma: Positive | None = None
    phase: Number | None = None


def require_few_taps(shape: tuple[int, ...]) -> None:
    if math.prod(shape) > limits.KERNEL_TAPS:
        raise ValueError(f"a {dims(shape)} kernel is past the limit of {limits.KERNEL_TAPS:,} taps")


def _outer(factors: list[np.ndarray]) -> np.ndarray:
    return reduce(np.multiply.outer, factors)


def _require_size_3(size: Sizes | None) -> None:
    if size and set(size) != {3}:
        raise ValueError(f"this kernel comes in size 3 alone, not {dims(size)}")


def _slope(axis: int, smoothing: list[np.ndarray], derivative: np.ndarray) -> np.ndarray:
    """The derivative along `axis`, counted from the end, smoothed along the others."""
    if -axis > len(smoothing):
        raise ValueError(f"an input with {len(smoothing)} axes has no {'zyx'[axis]} axis; x runs along the last")
    smoothing[axis] = derivative
    return _outer(smoothing)


def _binomial(n: int) -> np.ndarray:
    return reduce(np.convolve, [np.ones(2)] * (n - 1), np.ones(1))


def _sobel(axis: int, axes: int, size: Sizes | None = None) -> np.ndarray:
    size = size or (3,) * axes
    if any(n % 2 == 0 or not 3 <= n <= 31 for n in size):
        raise ValueError(f"a Sobel kernel needs an odd size from 3 to 31, not {dims(size)}")
    return _slope(axis, list(map(_binomial, size)), np.convolve(_binomial(size[axis % axes] - 1), [-1, 1]))


def _central_difference(smoothing: Sizes, axis: int, axes: int, size: Sizes | None = None) -> np.ndarray:
    _require_size_3(size)
    return _slope(axis, [np.array(smoothing, float)] * axes, np.array([-1.0, 0, 1]))


def _identity(axes: int, size: Sizes | None = None) -> np.ndarray:
    _require_size_3(size)
    return np.pad(np.ones((1,) * axes), 1)


def _laplacian(axes: int, size: Sizes | None = None) -> np.ndarray:
    neighbours = sum(map(np.abs, _grid((3,) * axes))) == 1
    return neighbours - 2 * axes * _identity(axes, size)


def _sharpen(axes: int, size: Sizes | None = None) -> np.ndarray:
    return _identity(axes, size) - _laplacian(axes, size)


def _emboss(axes: int, size: Sizes | None = None) -> np.ndarray:
    return sum(_grid((3,) * axes)) + _identity(axes, size)


def _grid(size: Sizes) -> tuple[np.ndarray, ...]:
    """Each cell's distance from the centre along each axis."""
    require_few_taps(size)
    return np.ix_(*(np.arange(n) - (n - 1) / 2 for n in size))


def _box(axes: int, size: Sizes | None = None) -> np.ndarray:
    require_few_taps(size := size or (3,) * axes)
    return np.full(size, 1 / math.prod(size))


def _bell_extent(axes: int, size: Sizes | None, sigma: float | None, default: int) -> tuple[Sizes, float]:
    """Each of size and sigma follows from the other: three sigmas a side, or a straight line through (3, 0.8)."""
    size = size or (2 * math.ceil(3 * sigma) + 1 if sigma else default,) * axes
    return size, sigma or 0.3 * ((max(size) - 1) / 2 - 1) + 0.8


def _gaussian(axes: int, size: Sizes | None = None, sigma: float | None = None) -> np.ndarray:
    size, sigma = _bell_extent(axes, size, sigma, default=3)
    squared = reduce(np.add, map(np.square, _grid(size)))
    bell = np.exp((squared.min() - squared) / (2 * sigma**2))
    return bell / bell.sum()


def _gabor(
    axes: int,
    size: Sizes | None = None,
    sigma: float | None = None,
    theta: float = 0,
    wavelength: float | None = None,
    gamma: float = 1,
    phase: float = 0,
) -> np.ndarray:
    size, sigma = _bell_extent(axes, size, sigma, default=9)
    *_, z, y, x = np.zeros(()), np.zeros(()), *_grid(size)
    cos, sin = math.cos(math.radians(theta)), math.sin(math.radians(theta))
    along, across = x * cos + y * sin, y * cos - x * sin
    bell = np.exp(-(along**2 + (gamma * across) ** 2 + (gamma * z) ** 2) / (2 * sigma**2))
    return bell * np.cos(2 * np.pi * along / (wavelength or 2 * sigma) + math.radians(phase))


class NamedKernel(NamedTuple):
    make: Callable[..., np.ndarray]  # From the number of axes, and `parameters` by name.
    parameters: tuple[str, ...] = ("size",)


_SLOPES: dict[str, Callable[..., np.ndarray]] = {
    "sobel": _sobel,
    "prewitt": partial(_central_difference, (1, 1, 1)),
    "scharr": partial(_central_difference, (3, 10, 3)),
}
NAMED_KERNELS = {
    **{
        f"{name}_{letter}": NamedKernel(partial(make, axis))
        for name, make in _SLOPES.items()
        for letter, axis in (("x", -1), ("y", -2), ("z", -3))
    },
    "laplacian": NamedKernel(_laplacian),
    "sharpen": NamedKernel(_sharpen),
    "emboss": NamedKernel(_emboss),
    "identity": NamedKernel(_identity),
    "box": NamedKernel(_box),
    "gaussian": NamedKernel(_gaussian, ("size", "sigma")),
    "gabor": NamedKernel(_gabor, ("size", "sigma", "theta", "wavelength", "gamma", "phase")),
}
