"""`gray`, `resize`, `crop`, `shift`, `mean` and `std`, in that order, on any number of axes."""

import math

import numpy as np

from runner.config.input import InputSpec
from runner.data.examples import ExampleShape
from runner.data.guards import require_pixels
from runner.errors import ShapeError, dims
from runner.memory import require_memory

LUMA = (0.299, 0.587, 0.114)  # ITU-R BT.601, as in JPEG, Pillow and OpenCV.


def transformed_shape(shape: ExampleShape, spec: InputSpec) -> ExampleShape:
    """Raises ShapeError if a transform cannot take `shape`."""
    if spec.gray and shape[-1] not in (1, 3):
        raise ShapeError(f"input.gray needs 1 or 3 channels, but the input is {dims(shape)}")
    channels = 1 if spec.gray else 3 if shape[-1] == 1 and is_normalised_as_rgb(spec) else shape[-1]
    size = _resized_size(shape[:-1], spec.resize)
    if spec.resize:
        require_pixels(size, "after input.resize, an example")
        require_memory(math.prod(size) * channels * 8, "input.resize", "choose a smaller size")
    if spec.crop and any(wanted > length for wanted, length in zip(spec.crop, size, strict=True)):
        kind = ("signal", "image", "volume")[len(size) - 1]
        raise ShapeError(f"input.crop {dims(spec.crop)} does not fit a {dims(size)} {kind}; set input.resize too")
    for key, values in (("mean", spec.mean), ("std", spec.std)):
        if values and len(values) not in (1, channels):
            raise ShapeError(f"input.{key} has {len(values)} values; give one, or one for each channel ({channels})")
    return (*(spec.crop or size), channels)


def transform(x: np.ndarray, spec: InputSpec) -> np.ndarray:
    """`x` is a batch of floats, and may be overwritten."""
    if spec.gray:
        x = to_gray(x)
    if spec.resize:
        x = _resize(x, _resized_size(x.shape[1:-1], spec.resize))
    if spec.crop:
        x = x[:, *map(_centre, x.shape[1:-1], spec.crop)]
    if spec.shift:
        x = _shift(x, spec.shift)
    x = x.repeat(3, axis=-1) if x.shape[-1] == 1 and is_normalised_as_rgb(spec) else np.ascontiguousarray(x)
    if spec.mean:
        x -= np.array(spec.mean, x.dtype)
    if spec.std:
        x /= np.array(spec.std, x.dtype)
    return x


def is_normalised_as_rgb(spec: InputSpec) -> bool:
    return 3 in (len(spec.mean or ()), len(spec.std or ()))


def to_gray(x: np.ndarray) -> np.ndarray:
    if x.shape[-1] == 1:
        return x
    return x[..., 0:1] * LUMA[0] + x[..., 1:2] * LUMA[1] + x[..., 2:3] * LUMA[2]


def _resized_size(size: tuple[int, ...], resize: int | tuple[int, ...] | None) -> tuple[int, ...]:
    if isinstance(resize, int):
        return tuple(length * resize // min(size) for length in size)
    return resize or size


def _resize(x: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """Linear along each axis, and antialiased where it shrinks. Pillow does two axes at a time."""
    if x.shape[1:-1] == size:
        return x
    if len(size) == 1:
        return _resize(x[:, None], (1, *size))[:, 0]
    if len(size) == 3:
        slices = _resize(x.reshape(-1, *x.shape[2:]), size[1:])
        by_depth = slices.reshape(*x.shape[:2], -1, x.shape[-1])
        return _resize(by_depth, (size[0], by_depth.shape[2])).reshape(len(x), *size, -1)
    from PIL import Image

    resized = np.empty((len(x), *size, x.shape[3]), x.dtype)
    for example, channel in np.ndindex(len(x), x.shape[3]):
        plane = Image.fromarray(np.ascontiguousarray(x[example, :, :, channel], np.float32))
        resized[example, :, :, channel] = plane.resize((size[1], size[0]), Image.Resampling.BILINEAR)
    return resized


def _centre(length: int, wanted: int) -> slice:
    start = (length - wanted) // 2
    return slice(start, start + wanted)


def _shift(x: np.ndarray, offsets: tuple[int, ...]) -> np.ndarray:
    def kept(sign: int) -> list[slice]:
        moves = zip(offsets, x.shape[1:-1], strict=True)
        return [slice(max(sign * offset, 0), max(length + sign * offset, 0)) for offset, length in moves]

    shifted = np.zeros_like(x)
    shifted[:, *kept(1)] = x[:, *kept(-1)]
    return shifted
