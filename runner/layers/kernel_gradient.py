"""The gradient of a fixed kernel: its conv is differentiated as a learned one, and the result put as it was written."""

import math
from typing import Any

import numpy as np

from runner.layers import fixed_kernel
from runner.layers.base import Shape
from runner.layers.conv import Conv

_GEOMETRY = {"flip", "mode", "padding", "stride", "dilation", "boundary", "fill"}


def as_learned(layer: Conv, shape: Shape) -> tuple[Conv, np.ndarray]:
    """A conv with filters that computes the same on `shape`, and its weight."""
    taps = layer.correlation(shape[-1], {})
    filters = {"filters": taps.shape[-1], "size": layer.kernel_size, "groups": layer.group_count(shape[-1])}
    learned = Conv.parse(layer.model_dump(include=_GEOMETRY) | filters | {"bias": False}).for_input(shape)
    return learned, np.moveaxis(_flipped(layer, taps), (-1, -2), (0, 1))


def as_written(layer: Conv, of_weight: np.ndarray) -> np.ndarray:
    """From the gradient of `as_learned`'s weight, that of the numbers in `kernel`, in their shape and order.

    A named kernel means the same whatever `flip` is, so its gradient is as laid over the input.
    """
    if layer.bank is None:
        return np.moveaxis(of_weight, (0, 1), (-1, -2))
    entries = fixed_kernel.entries(layer.kernel)
    shapes = [layer.kernel_size if fixed_kernel.name_of(entry) else _written_shape(entry) for entry in entries]
    bank = of_weight.reshape(-1, *layer.bank.shape).sum(0)  # Every channel uses the same kernels.
    parts = np.split(bank, np.cumsum([math.prod(shape) // bank[0].size for shape in shapes])[:-1])
    for entry, part in zip(entries, parts, strict=True):
        if fixed_kernel.name_of(entry):
            part[0] = _flipped(layer, part[0]).copy()
    return bank.reshape(shapes[0]) if entries == [layer.kernel] else bank


def _flipped(layer: Conv, taps: np.ndarray) -> np.ndarray:
    return np.flip(taps, tuple(range(len(layer.stride)))) if layer.flip else taps


def _written_shape(entry: Any) -> Shape:
    from runner.data.arrays import read_array

    return np.shape(read_array(path) if (path := fixed_kernel.file_of(entry)) else entry)
