"""Window arithmetic along one to three axes, shared by convolution and pooling."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Any, TypeVar

import numpy as np

from runner.errors import ShapeError, dims

T = TypeVar("T")
Sizes = tuple[int, ...]  # One for each spatial axis.
Sides = tuple[tuple[int, int], ...]  # Before and after, for each spatial axis.


@dataclass(frozen=True)
class Window:
    """A window sliding over a signal, an image or a volume. Every field has an entry for each spatial axis."""

    input: Sizes
    output: Sizes
    size: Sizes
    stride: Sizes = ()  # 1 if left out, as is dilation.
    dilation: Sizes = ()
    padding: Sides = ()  # Explicit padding and the mode's, together.
    overhang: Sizes = ()  # How far the last window of `ceil` reaches past the end padding.

    def __post_init__(self) -> None:
        for key, default in (("stride", 1), ("dilation", 1), ("padding", (0, 0)), ("overhang", 0)):
            object.__setattr__(self, key, getattr(self, key) or (default,) * len(self.input))

    @property
    def axes(self) -> range:
        return range(len(self.input))

    @property
    def span(self) -> Sizes:
        return tuple(map(span_of, self.size, self.dilation))

    @property
    def margins(self) -> Sides:
        """The cells to add on each side so that every window lies inside the array."""
        return tuple((before, after + more) for (before, after), more in zip(self.padding, self.overhang, strict=True))

    def taps(self, padded: Any) -> Iterator[tuple[Sizes, Any]]:
        """For each cell of the window, in row order, what it sees at every output position of a padded batch."""
        for tap in np.ndindex(*self.size):
            yield tap, padded[:, *map(self.reach, self.axes, tap)]

    def reach(self, axis: int, tap: int) -> slice:
        """The padded positions along `axis` that one cell of the window visits."""
        start = tap * self.dilation[axis]
        return slice(start, start + (self.output[axis] - 1) * self.stride[axis] + 1, self.stride[axis])

    def counts(self, axis: int, *, with_padding: bool = False) -> np.ndarray:
        """How many cells of each window along `axis` lie on the input, or on the input and its padding."""
        before, after = self.padding[axis]
        low, high = (-before, self.input[axis] + after) if with_padding else (0, self.input[axis])
        starts = np.arange(self.output[axis]) * self.stride[axis] - before
        first, end = (np.clip(-((starts - edge) // self.dilation[axis]), 0, self.size[axis]) for edge in (low, high))
        return end - first

    def cell_counts(self, *, with_padding: bool = False) -> np.ndarray:
        """Like `counts`, for whole windows: an array of the output's size."""
        return reduce(np.multiply.outer, (self.counts(axis, with_padding=with_padding) for axis in self.axes))

    def average(self, sums: Any, *, with_padding: bool) -> Any:
        """Each window's sum, in a batch, over the number of its cells that count."""
        counts = [self.counts(axis, with_padding=with_padding).astype(sums.dtype) for axis in self.axes]
        if math.prod(count.min() for count in counts) == math.prod(self.size):
            return sums / math.prod(self.size)
        for axis, count in enumerate(counts, start=1):
            sums = sums / along(count, axis, sums.ndim)
        return sums


def along(vector: Any, axis: int, ndim: int) -> Any:
    """`vector` shaped to broadcast along one axis of an array with `ndim` axes."""
    return vector.reshape([-1 if other == axis % ndim else 1 for other in range(ndim)])


def for_each_axis(key: str, values: tuple[T, ...], axes: int) -> tuple[T, ...]:
    """The setting `key` with an entry for each of `axes` axes. A lone entry holds for all."""
    if len(values) not in (1, axes):
        kind = ("a signal with one axis", "an image with two axes", "a volume with three axes")[axes - 1]
        raise ShapeError(f"{key} has {len(values)} values, but its input is {kind}; see input.layout")
    return values * (axes // len(values))


def sides_for_each_axis(padding: Sides, axes: int) -> Sides:
    """On a signal, `[2, 0]` can only mean its two sides."""
    if axes == 1 and len(padding) == 2 and all(before == after for before, after in padding):
        return ((padding[0][0], padding[1][0]),)
    return for_each_axis("padding", padding, axes)


def slide(
    image: Sizes,
    size: Sizes,
    stride: Sizes,
    dilation: Sizes,
    padding: Sides,
    mode: str,
    *,
    flip: bool = False,
    ceil: bool = False,
) -> Window:
    """Resolve `mode` and `ceil` into padding and an output size."""
    outputs, sides, overhangs = [], [], []
    for n, taps, step, gap, (before, after) in zip(image, size, stride, dilation, padding, strict=True):
        span = span_of(taps, gap)
        extra_before, extra_after = _mode_padding(mode, before + n + after, span, step, flip)
        before, after = before + extra_before, after + extra_after
        slack = before + n + after - span
        count = slack // step + 1
        if ceil and slack % step and count * step < before + n:
            count += 1
        outputs.append(count)
        sides.append((before, after))
        overhangs.append(max((count - 1) * step - slack, 0))
    window = Window(image, tuple(outputs), size, stride, dilation, tuple(sides), tuple(overhangs))
    if min(outputs) < 1:
        padded = tuple(n + sum(side) for n, side in zip(image, sides, strict=True))
        note = f" ({dims(padded)} with padding)" if padded != image else ""
        is_line = len(image) == 2 and min(image) == 1 < max(image)
        raise ShapeError(
            f"a {dims(window.span)} window does not fit its {dims(image)} input{note}; use mode: same or a smaller size"
            + ("; for a signal, set input.layout=w" if is_line else "")
        )
    return window


def span_of(taps: int, dilation: int) -> int:
    return (taps - 1) * dilation + 1


def _mode_padding(mode: str, n: int, span: int, stride: int, flip: bool) -> tuple[int, int]:
    if mode == "valid":
        return 0, 0
    if mode == "full":
        return span - 1, span - 1
    total = max((n - 1) // stride * stride + span - n, 0)
    # The odd cell goes where SciPy puts it: first for convolve2d, last for correlate2d.
    return (total - total // 2, total // 2) if flip else (total // 2, total - total // 2)
