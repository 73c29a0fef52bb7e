"""An ONNX tensor as a layer's output seen in another shape and order, so that reshapes and transposes cost no layer."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from runner.formats.onnx.graph import channels_first
from runner.formats.onnx.importing.operations import InexpressibleError, Operation
from runner.layers.base import Layer, Shape

Settings = dict[str, Any]


@dataclass(eq=False)
class Draft:
    """A layer that has no name yet, or the stack's input."""

    shape: Shape  # Of one example of its output, channels last.
    operation: Operation  # The one that it is named after.
    settings: Settings = field(default_factory=dict)
    sources: Sequence["Draft"] = ()
    weights: dict[str, np.ndarray] = field(default_factory=dict)
    layer: Any = field(default_factory=Layer)

    @property
    def type(self) -> str:
        return str(self.settings.get("type"))

    @property
    def cells(self) -> int:
        return math.prod(self.shape[:-1])


class Run(NamedTuple):
    """Evenly spaced places in a layer's output, when that is laid out as [batch, channels, *cells]."""

    length: int
    stride: int

    @property
    def span(self) -> int:
        return self.length * self.stride

    def place_in_channels(self, source: Draft) -> Literal["first", "last"] | None:
        """If the source's channels were reshaped to two axes and this is one of them, which."""
        channels = source.shape[-1]
        if channels % self.length or self.length == channels:
            return None
        return "last" if self.stride == source.cells else "first" if self.span == channels * source.cells else None


def _joined(runs: Iterable[Run]) -> tuple[Run, ...]:
    """In the one shortest form, so that equal orders compare equal."""
    joined: list[Run] = []
    for run in runs:
        if joined and joined[-1].stride == run.span:
            joined[-1] = Run(joined[-1].length * run.length, run.stride)
        elif run.length > 1:
            joined.append(run)
    return tuple(joined)


@dataclass(frozen=True)
class View:
    source: Draft
    shape: Shape
    order: tuple[Run, ...]  # Nested loops over these, the first outermost, give the tensor's values in its own order.

    @classmethod
    def of(cls, source: Draft, batch: int, channel_axis: int = 1) -> "View":
        shape = (batch, *channels_first(source.shape))
        return cls(source, shape, _joined([Run(math.prod(shape), 1)])).moved(1, channel_axis)

    @property
    def is_plain(self) -> bool:
        return len(self.order) < 2

    def reshaped(self, *shape: int) -> "View":
        size, known = math.prod(self.shape), abs(math.prod(shape))
        shape = tuple(size // known if length == -1 else length for length in shape)
        if math.prod(shape) != size:
            raise InexpressibleError(f"the values of {list(self.shape)} do not fill {list(shape)}")
        return replace(self, shape=shape)

    def transposed(self, order: Sequence[int]) -> "View":
        shape = tuple(self.shape[axis] for axis in order)
        if (long := [axis for axis in order if self.shape[axis] > 1]) == sorted(long):
            return replace(self, shape=shape)
        by_axis = self._by_axis()
        return View(self.source, shape, _joined(run for axis in order for run in by_axis[axis]))

    def moved(self, axis: int, to: int) -> "View":
        order = list(range(len(self.shape)))
        order.insert(to % len(order), order.pop(axis))
        return self.transposed(order)

    def run_of(self, axes: Iterable[int]) -> Run | None:
        """The one run that `axes` cover together, in any order, if there is one."""
        try:
            by_axis = self._by_axis()
        except InexpressibleError:
            return None
        runs = _joined(sorted((run for axis in axes for run in by_axis[axis]), key=lambda run: -run.stride))
        return runs[0] if len(runs) == 1 else None

    def has_channels_on(self, axis: int) -> bool:
        channels = Run(self.source.shape[-1], self.source.cells)
        return self.run_of([axis]) == channels and len(self._by_axis()[axis]) == 1

    def resized(self, axes: Sequence[int], source: Draft) -> "View":
        """The same view of `source`, which differs from this one's only in the length of the run of `axes`."""
        run, old, new = self.run_of(axes), math.prod(self.source.shape), math.prod(source.shape)
        assert run
        by_axis = [
            [Run(each.length, each.stride * new // old) if each.stride >= run.span else each for each in runs]
            for runs in self._by_axis()
        ]
        for axis in axes:
            by_axis[axis] = [Run(run.length * new // old, run.stride)] if axis == axes[0] else []
        shape = tuple(math.prod(each.length for each in runs) for runs in by_axis)
        return View(source, shape, _joined(each for runs in by_axis for each in runs))

    def places_in(self, flat: np.ndarray) -> np.ndarray:
        """A NumPy view of the source's values, in the tensor's order."""
        lengths, strides = [run.length for run in self.order], [run.stride * flat.itemsize for run in self.order]
        return np.lib.stride_tricks.as_strided(flat, lengths, strides)

    def _by_axis(self) -> list[list[Run]]:
        pending = list(reversed(self.order))

        def take(length: int) -> Iterator[Run]:
            while length > 1:
                run = pending.pop()
                if max(length, run.length) % (part := min(length, run.length)):
                    raise InexpressibleError("no layer moves values in this way")
                if part < run.length:
                    pending.append(Run(run.length // part, run.stride))
                yield Run(part, run.span // part)
                length //= part

        return [list(take(length)) for length in self.shape]
