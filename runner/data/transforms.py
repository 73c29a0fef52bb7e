"""`gray`, `resize`, `crop`, `shift`, `mean` and `std`, in that order."""

import numpy as np

from runner.config.input import InputSpec
from runner.data.examples import ImageShape
from runner.data.guards import require_pixels
from runner.errors import ShapeError, dims
from runner.memory import require_memory

LUMA = (0.299, 0.587, 0.114)  # ITU-R BT.601, as in JPEG, Pillow and OpenCV.


def transformed_shape(shape: ImageShape, spec: InputSpec) -> ImageShape:
    """Raises ShapeError if a transform cannot take `shape`."""
    if spec.gray and shape[2] not in (1, 3):
        raise ShapeError(f"input.gray needs 1 or 3 channels, but the input is {dims(shape)}")
    channels = 1 if spec.gray else shape[2]
    height, width = _resized_size(shape[0], shape[1], spec.resize)
    if spec.resize:
        require_pixels((height, width), "after input.resize, an image")
        require_memory(height * width * channels * 8, "input.resize", "choose a smaller size")
    if spec.crop and (spec.crop[0] > height or spec.crop[1] > width):
        raise ShapeError(f"input.crop {dims(spec.crop)} does not fit a {height}x{width} image; set input.resize too")
    for key, values in (("mean", spec.mean), ("std", spec.std)):
        if values and len(values) not in (1, channels):
            raise ShapeError(f"input.{key} has {len(values)} values; give one, or one for each channel ({channels})")
    return (*(spec.crop or (height, width)), channels)


def transform(x: np.ndarray, spec: InputSpec) -> np.ndarray:
    """`x` is a batch of floats, and may be overwritten."""
    if spec.gray:
        x = to_gray(x)
    if spec.resize:
        x = _resize(x, *_resized_size(x.shape[1], x.shape[2], spec.resize))
    if spec.crop:
        top, left = (x.shape[1] - spec.crop[0]) // 2, (x.shape[2] - spec.crop[1]) // 2
        x = x[:, top : top + spec.crop[0], left : left + spec.crop[1]]
    if spec.shift:
        x = _shift(x, *spec.shift)
    x = np.ascontiguousarray(x)
    if spec.mean:
        x -= np.array(spec.mean, x.dtype)
    if spec.std:
        x /= np.array(spec.std, x.dtype)
    return x


def to_gray(x: np.ndarray) -> np.ndarray:
    if x.shape[-1] == 1:
        return x
    return x[..., 0:1] * LUMA[0] + x[..., 1:2] * LUMA[1] + x[..., 2:3] * LUMA[2]


def _resized_size(height: int, width: int, resize: int | tuple[int, int] | None) -> tuple[int, int]:
    if isinstance(resize, int):
        short = min(height, width)
        return height * resize // short, width * resize // short
    return resize or (height, width)


def _resize(x: np.ndarray, height: int, width: int) -> np.ndarray:
    """Bilinear, and antialiased when it shrinks."""
    if x.shape[1:3] == (height, width):
        return x
    from PIL import Image

    resized = np.empty((len(x), height, width, x.shape[3]), x.dtype)
    for example, channel in np.ndindex(len(x), x.shape[3]):
        plane = Image.fromarray(np.ascontiguousarray(x[example, :, :, channel], np.float32))
        resized[example, :, :, channel] = plane.resize((width, height), Image.Resampling.BILINEAR)
    return resized


def _shift(x: np.ndarray, down: int, right: int) -> np.ndarray:
    def kept(offset: int, length: int) -> slice:
        return slice(max(offset, 0), max(length + offset, 0))

    height, width = x.shape[1:3]
    shifted = np.zeros_like(x)
    shifted[:, kept(down, height), kept(right, width)] = x[:, kept(-down, height), kept(-right, width)]
    return shifted
