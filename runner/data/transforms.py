"""`gray`, `resize`, `crop`, `shift`, `mean` and `std`, in that order, on any number of axes."""

import math
from collections.abc import Sequence

import numpy as np

from runner.config.input import InputSpec
from runner.data.alignment import Alignment, Size
from runner.data.examples import Examples, ExampleShape
from runner.data.guards import require_pixels
from runner.data.resampling import Span, resample
from runner.data.targets import IGNORE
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


def read_transformed(examples: Examples, indices: np.ndarray, dtype: np.dtype, spec: InputSpec) -> np.ndarray:
    """The examples at `indices`, which have one shape, as floats of `dtype`."""
    if spec.resize and len(indices) == 1:  # A large photo shrinks before it becomes floats.
        example, white = examples.read_unscaled(indices[0], dtype)
        x = example[None]
    else:
        x, white = examples.read(indices, dtype), 1
    x = to_gray(x) if spec.gray else x
    x = _window(x, _spans(x.shape[1:-1], spec), dtype)
    if white != 1:
        x /= white
    if spec.shift:
        x = _shift(x, spec.shift, 0)
    x = x.repeat(3, axis=-1) if x.shape[-1] == 1 and is_normalised_as_rgb(spec) else np.ascontiguousarray(x)
    rows = x.reshape(-1, x.shape[-2] * x.shape[-1])  # NumPy is slow along an axis as short as three channels.
    if spec.mean:
        rows -= np.resize(np.array(spec.mean, dtype), rows.shape[1])
    if spec.std:
        rows /= np.resize(np.array(spec.std, dtype), rows.shape[1])
    return x


def moved_size(size: Size, alignment: Alignment, spec: InputSpec) -> Size:
    """Of the target of an input that is stored at `size`. Raises ShapeError if it cannot follow its input."""
    if spec.shift:
        alignment.cells(spec.shift, "input.shift")
    return tuple(span.cells for span in _target_spans(size, alignment, spec))


def move_targets(targets: np.ndarray, size: Size, alignment: Alignment, spec: InputSpec) -> np.ndarray:
    """Resizes, crops and shifts masks or images, [N, ..., C], as their inputs of `size` are."""
    targets = _window(targets, _target_spans(size, alignment, spec), targets.dtype)
    fill = IGNORE if targets.dtype.kind == "i" else 0
    return _shift(targets, alignment.cells(spec.shift, "input.shift"), fill) if spec.shift else targets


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


def _spans(size: Size, spec: InputSpec) -> list[Span]:
    """`resize` and `crop` in one, so that nothing is computed only to be cut off."""
    resized = _resized_size(size, spec.resize)
    axes = zip(size, resized, spec.crop or resized, strict=True)
    return [Span((new - kept) // 2 * old / new, old / new, kept) for old, new, kept in axes]


def _target_spans(size: Size, alignment: Alignment, spec: InputSpec) -> list[Span]:
    spans = _spans(size, spec)
    if any(span.step != 1 for span in spans):
        alignment.require_whole_view("input.resize")
        return alignment.spans(spans, "input.resize")
    if spec.crop and spec.crop != size:
        alignment.cells([int(span.start) for span in spans], "input.crop")
        return [span._replace(start=round(span.start)) for span in alignment.spans(spans, "input.crop")]
    return [Span(0, 1, cells) for cells in alignment._replace(is_sure=True).size(size, "input.target")]


def _window(x: np.ndarray, spans: Sequence[Span], dtype: np.dtype) -> np.ndarray:
    if all(span.step == 1 for span in spans):
        return x[:, *(slice(int(span.start), int(span.start) + span.cells) for span in spans)].astype(dtype, copy=False)
    return resample(x, spans, dtype)


def _shift(x: np.ndarray, offsets: Sequence[int], fill: int) -> np.ndarray:
    def kept(sign: int) -> list[slice]:
        moves = zip(offsets, x.shape[1:-1], strict=True)
        return [slice(max(sign * offset, 0), max(length + sign * offset, 0)) for offset, length in moves]

    shifted = np.full_like(x, fill)
    shifted[:, *kept(1)] = x[:, *kept(-1)]
    return shifted
