"""Whether an array of targets holds a row for each example, or a value for each of its cells."""

import math
from collections.abc import Callable

import numpy as np

from runner.config.input import InputSpec, spatial_axes
from runner.data.arrays import numeric
from runner.data.dataset import Part
from runner.data.layout import as_examples, as_listed_examples
from runner.data.targets import Hints


def stored_targets(
    load: Callable[[], np.ndarray], inputs: tuple[int, ...], spec: InputSpec, hints: Hints, *, has_columns: bool = False
) -> np.ndarray | Part:
    """`inputs` is the examples' shape, [N, ..., C]."""
    array, (count, *size, _) = np.atleast_1d(load()), inputs
    if array.ndim == 2 and len(array) == 1 < count == array.size:  # An inline list is one row.
        return array[0]
    if count == 1 and array.size > 1 and not has_columns and (len(array) > 1 or len(size) == 1 or array.ndim > 2):
        layout = _layout_of_one(array.shape, spec.layout)
        return Part.of_arrays(lambda: as_examples(numeric(load(), "the target"), layout))
    if array.ndim > 2 and array.size > len(array):
        layout = _with_channels(spec.layout)
        return Part.of_arrays(lambda: as_listed_examples(numeric(load(), "the targets"), layout, None))
    if array.ndim == 2 and array.shape[1] == math.prod(size) > 1 and not has_columns and not _is_one_hot(array, hints):
        return Part.of_arrays(lambda: numeric(load(), "the targets").reshape(-1, *size, 1))
    return array


def _is_one_hot(rows: np.ndarray, hints: Hints) -> bool:
    return not hints.wants_values and bool(((rows == 1).sum(1) == 1).all() and ((rows == 0) | (rows == 1)).all())


def _with_channels(layout: str | None) -> str:
    """The axes of one example, channels included."""
    return layout.removeprefix("n") if layout and "c" in layout else spatial_axes(layout) + "c"


def _layout_of_one(shape: tuple[int, ...], layout: str | None) -> str:
    """The target of a lone example may lack the axes for examples and channels that its input has."""
    axes, with_channels = spatial_axes(layout), _with_channels(layout)
    if len(shape) == len(axes) + 1 and shape[0] == 1 and (layout or "").startswith("n"):
        return "n" + axes
    return {len(axes): axes, len(axes) + 1: with_channels}.get(len(shape), "n" + with_channels)
