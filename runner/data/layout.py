"""Which axis of an array is which."""

import math
from collections.abc import Sequence

import numpy as np

from runner.config.input import spatial_axes
from runner.errors import ConfigError

_USUAL_CHANNELS = (1, 3, 4)
_OTHER_LAYOUTS = {1: "w for a signal", 5: "ndhwc or ncdhw (channels first) for volumes"}
_EVEN_SHAPES = {2: "square image", 3: "cube"}


def as_examples(array: np.ndarray, layout: str | None, shape: Sequence[int] | None = None) -> np.ndarray:
    """A view of `array` as [N, ..., C]. A matrix whose rows each fill `shape` holds an example a row."""
    if has_flat_examples(array, shape):
        return as_listed_examples(array, layout, shape)
    if spatial_axes(layout) == "w" and array.ndim <= 2 and array.size in (1, *array.shape):
        return array.reshape(1, -1, 1)  # One row or one column.
    return _arranged(np.atleast_2d(array), layout)


def has_flat_examples(array: np.ndarray, shape: Sequence[int] | None) -> bool:
    return shape is not None and array.ndim == 2 and array.shape[1] == math.prod(shape)


def as_listed_examples(array: np.ndarray, layout: str | None, shape: Sequence[int] | None) -> np.ndarray:
    """Like `as_examples`, where the first axis is known to count examples. Flat rows are folded to `shape`."""
    axes = spatial_axes(layout)
    if array.ndim < 2:
        raise ConfigError(f"its examples should be rows or images, but their array has shape {list(array.shape)}")
    if array.ndim == 2:
        array = array.reshape(len(array), *_row_shape(array.shape[1], shape, len(axes)))
    if array.ndim == 1 + len(axes):
        return array[..., None]
    return _arranged(array, layout and "n" + layout.removeprefix("n"))


def find_layout(shape: Sequence[int], layout: str | None) -> str:
    if layout and len(layout) != len(shape):
        is_table = layout == "w" and len(shape) == 2
        advice = "; set it to wc if each column is a channel, or nw if each row is an example" if is_table else ""
        raise ConfigError(
            f"input.layout {layout} names {len(layout)} {'axis' if layout == 'w' else 'axes'}, "
            f"but shape {list(shape)} has {len(shape)}{advice}"
        )
    if layout or len(shape) == 2:
        return layout or "hw"
    if len(shape) in _OTHER_LAYOUTS:
        raise ConfigError(f"shape {list(shape)} is not of images; set input.layout to {_OTHER_LAYOUTS[len(shape)]}")
    if len(shape) > 5:
        raise ConfigError(f"shape {list(shape)} has {len(shape)} axes; the most is 5, as in the layout ndhwc")
    if shape[-1] in _USUAL_CHANNELS or (len(shape) == 4 and not _may_be_channels_first(*shape[1:])):
        return "nhwc"[-len(shape) :]
    choices = "nchw (channels first) or nhwc"
    if len(shape) == 3:
        choices = "nhw (grey images), chw (channels first), hwc, dhw (a volume) or nwc (signals)"
    raise ConfigError(f"shape {list(shape)} can be read in more than one way; set input.layout to {choices}")


def _arranged(array: np.ndarray, layout: str | None) -> np.ndarray:
    layout = find_layout(array.shape, layout)
    order = f"n{spatial_axes(layout)}c"
    present = array.transpose([layout.index(axis) for axis in order if axis in layout])
    return np.expand_dims(present, [i for i, axis in enumerate(order) if axis not in layout])


def _may_be_channels_first(first: int, middle: int, last: int) -> bool:
    return first != middle and (first in _USUAL_CHANNELS or middle == last)


def _row_shape(length: int, shape: Sequence[int] | None, axes: int) -> Sequence[int]:
    side = round(length ** (1 / axes))
    if shape is None and side**axes != length:
        raise ConfigError(
            f"rows of {length} values make no {_EVEN_SHAPES[axes]}; set input.shape to that of one example, "
            "input.layout=w if they are signals, or input.skip_columns if a table has columns that are not data"
        )
    if shape is not None and math.prod(shape) != length:
        raise ConfigError(f"input.shape {list(shape)} holds {math.prod(shape)} values, but each row has {length}")
    return shape or (side,) * axes
