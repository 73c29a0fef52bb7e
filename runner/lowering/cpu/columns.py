"""Kernels that stream through arrays of [rows, channels]: batchnorm in training, activations' gradients, concat."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple

from runner.lowering.cpu.code import Code, ceil_div
from runner.lowering.cpu.epilogue import Nonlinearity
from runner.lowering.cpu.kernel import Kernel
from runner.lowering.cpu.values import Index, Int, Pointer, Vector

_ITEM_VALUES, _LEAST_ROWS, _MOST_ROWS = 2**15, 64, 1024
_AHEAD = 1024  # Values. The processor's own prefetching stops at the end of each page.


@dataclass(frozen=True)
class _Place:
    """One vector of one row."""

    at: Index
    channel: Index
    lanes: "Index | None"

    def read(self, array: Pointer) -> Vector:
        array.prefetch(self.at + _AHEAD)
        return array.load(self.at, self.lanes)

    def write(self, array: Pointer, value: Vector) -> None:
        array.prefetch(self.at + _AHEAD, to_write=True)
        array.store(value, self.at, self.lanes)

    def of_channel(self, values: Pointer) -> Vector:
        return values.load(self.channel, self.lanes)


@dataclass(frozen=True)
class _Columns(Kernel):
    """An item is a run of rows. Sums over rows come out item by item, as [items, sums, channels]."""

    shape: tuple[int, ...]

    @property
    def rows(self) -> int:
        return self.array(*self.shape[:-1]).size

    @property
    def rows_each(self) -> int:
        return min(max(_ITEM_VALUES // self.shape[-1], _LEAST_ROWS), _MOST_ROWS)

    @property
    def runs(self) -> int:
        return ceil_div(self.rows, self.rows_each)

    @property
    def items(self) -> int:
        return self.runs

    @property
    def cost(self) -> float:
        return 8 * self.rows * ceil_div(self.shape[-1], self.cpu.lanes)

    def row_count(self, item: Int) -> Int:
        return item.code.integer(item.code.minimum(self.rows - item * self.rows_each, self.rows_each))

    def across(self, code: Code, start: Index, body: Callable[[_Place], Any]) -> None:
        """Write `body` for each vector of the row at `start`."""
        channels = self.shape[-1]
        whole = channels // code.lanes * code.lanes
        with code.loop(0, whole, code.lanes) as channel:
            body(_Place(start + channel, channel, None))
        if whole < channels:
            body(_Place(start + whole, whole, channels - whole))

    @contextmanager
    def each_row(self, item: Int) -> Iterator[Index]:
        with item.code.loop(self.row_count(item)) as row:
            yield (item * self.rows_each + row) * self.shape[-1]

    def add_up(self, item: Int, terms: Callable[[_Place], Sequence[Vector]], to: Sequence[Pointer]) -> None:
        """Sum each of the `terms` over the item's rows."""
        code, totals = item.code, [item.code.scratch(self.shape[-1] + item.code.lanes) for _ in to]

        def add(place: _Place) -> None:
            for total, term in zip(totals, terms(place), strict=False):
                total.store(total.load(place.channel) + term, place.channel)

        self.across(code, 0, lambda place: [total.store(code.vector(0), place.channel) for total in totals])
        with self.each_row(item) as start:
            self.across(code, start, add)
        for total, out in zip(totals, to, strict=True):
            self.across(code, 0, lambda place, total=total, out=out: place.write(out, total.load(place.channel)))  # type: ignore[misc]


@dataclass(frozen=True)
class Moments(_Columns):
    """For each item: its sum, and its sum of squares about its own mean."""

    @property
    def results(self) -> Any:
        return self.array(self.items, 2, self.shape[-1])

    def write(self, code: Code, item: Int, arguments: Any, results: Any) -> None:
        (x,), sums = arguments, results + item * (2 * self.shape[-1])
        share = 1 / code.splat(self.row_count(item))

        def square(place: _Place) -> list[Vector]:
            x.prefetch(place.at + self.rows_each * self.shape[-1])  # This pass is in cache, so memory is free.
            centred = place.read(x) - place.of_channel(sums) * share
            return [centred * centred]

        self.add_up(item, lambda place: [place.read(x)], [sums])
        self.add_up(item, square, [sums + self.shape[-1]])


class Scaling(NamedTuple):
    """(x - mean) * scale + shift, of which all but `x` are by channel."""

    x: Any
    mean: Any
    scale: Any
    shift: Any

    def at(self, place: _Place) -> Vector:
        centred = place.read(self.x) - place.of_channel(self.mean)
        return centred.fma(place.of_channel(self.scale), place.of_channel(self.shift))


@dataclass(frozen=True)
class _Activated(_Columns):
    activation: Nonlinearity | None

    @property
    def results(self) -> Any:
        return self.array(*self.shape)

    def before_activation(self, place: _Place, dy: Pointer, y: Pointer | Scaling) -> Vector:
        """The cotangent there. Working the output out again from its `Scaling` spares reading it."""
        if self.activation is None:
            return place.read(dy)
        output = self.activation(y.at(place)) if isinstance(y, Scaling) else place.read(y)
        return self.activation.pullback(output, place.read(dy))


@dataclass(frozen=True)
class Normalise(_Activated):
    """Takes a `Scaling`, and a skip to add before the activation, or None."""

    def write(self, code: Code, item: Int, arguments: Any, results: Any) -> None:
        scaling, skip = arguments

        def body(place: _Place) -> None:
            y = scaling.at(place) if skip is None else scaling.at(place) + place.read(skip)
            place.write(results, self.activation(y) if self.activation else y)

        with self.each_row(item) as start:
            self.across(code, start, body)


@dataclass(frozen=True)
class NormalisePullback(_Activated):
    """The gradient to a batchnorm's input. Takes dy, the forward `Scaling`, and that of the path by the statistics."""

    def write(self, code: Code, item: Int, arguments: Any, results: Any) -> None:
        dy, scaling, by_statistics = arguments

        def body(place: _Place) -> None:
            dz, other = self.before_activation(place, dy, scaling), Scaling(*scaling[:2], *by_statistics).at(place)
            place.write(results, dz.fma(place.of_channel(scaling.scale), other))

        with self.each_row(item) as start:
            self.across(code, start, body)


@dataclass(frozen=True)
class Pullback(_Activated):
    """Takes dy, the activation's output if it was kept, and a batchnorm's `Scaling` or None.

    From a kept output it gives dz, the cotangent before the activation. It also gives `sums` sums: none; that of dz,
    for a bias; or also that of dz * (x - mean), for a batchnorm.
    """

    sums: int
    has_output: bool

    @property
    def results(self) -> Any:
        sums = self.array(self.items, self.sums, self.shape[-1]) if self.sums else None
        return super().results if self.has_output else None, sums

    def write(self, code: Code, item: Int, arguments: Any, results: Any) -> None:
        (dy, y, scaling), (kept_dz, sums) = arguments, results

        def terms(place: _Place) -> list[Vector]:
            dz = self.before_activation(place, dy, y if self.has_output else scaling)
            if self.has_output:
                place.write(kept_dz, dz)
            return [dz] if scaling is None else [dz, dz * (place.read(scaling.x) - place.of_channel(scaling.mean))]

        self.add_up(item, terms, [sums + (item * self.sums + place) * self.shape[-1] for place in range(self.sums)])


@dataclass(frozen=True)
class Join(_Columns):
    """Takes arrays with so many channels each, and puts those side by side."""

    widths: tuple[int, ...]

    @property
    def results(self) -> Any:
        return self.array(*self.shape)

    def write(self, code: Code, item: Int, arguments: Any, results: Any) -> None:
        with code.loop(self.row_count(item)) as index:
            row = item * self.rows_each + index
            for part, width, first in zip(arguments, self.widths, accumulate(self.widths, initial=0), strict=False):
                source, to = part + row * width, results + (row * self.shape[-1] + first)
                with code.loop(0, width, code.lanes) as at:
                    lanes = width - at if width % code.lanes else None
                    place = _Place(at, at, lanes)
                    place.write(to, place.read(source))


@dataclass(frozen=True)
class _Merge(_Columns):
    """Merges the sums that a kernel of the same shape gave run by run. An item is a vector of channels."""

    @property
    def items(self) -> int:
        return ceil_div(self.shape[-1], self.cpu.lanes)

    @property
    def cost(self) -> float:
        return 4 * self.runs * self.items

    def place(self, item: Int) -> _Place:
        channel = item * self.cpu.lanes
        return _Place(channel, channel, self.shape[-1] - channel if self.shape[-1] % self.cpu.lanes else None)

    def total(self, code: Code, term: Callable[[Int], Vector]) -> Vector:
        """Over the runs, in two levels, which round less."""
        total = code.variable(0.0)
        with code.loop(0, self.runs, _MOST_ROWS) as first:
            part = code.variable(0.0)
            with code.loop(first, code.minimum(first + _MOST_ROWS, self.runs)) as run:
                part.value += term(code.integer(run))
            total.value += part.value
        return total.value

    def sum(self, place: _Place, sums: Pointer, count: int) -> Vector:
        """Of the first of each run's `count` sums."""
        return self.total(sums.code, lambda run: place.read(sums + run * (count * self.shape[-1])))


@dataclass(frozen=True)
class Totals(_Merge):
    """From the one sum of a `Pullback`: a bias's gradient."""

    @property
    def results(self) -> Any:
        return self.array(self.shape[-1])

    def write(self, code: Code, item: Int, arguments: Any, results: Any) -> None:
        place = self.place(item)
        place.write(results, self.sum(place, arguments[0], 1))


@dataclass(frozen=True)
class Statistics(_Merge):
    """From `Moments` and a batchnorm's weight: the mean, the variance, 1 / deviation, and the weight times that."""

    eps: float

    @property
    def results(self) -> Any:
        return (self.array(self.shape[-1]),) * 4

    def write(self, code: Code, item: Int, arguments: Any, results: Any) -> None:
        (moments, weight), place, channels = arguments, self.place(item), self.shape[-1]
        mean = self.sum(place, moments, 2) / self.rows

        def squares(run: Int) -> Vector:
            own, count = moments + run * (2 * channels), code.splat(self.row_count(run))
            shift = place.read(own) / count - mean
            return (shift * count).fma(shift, place.read(own + channels))

        variance = self.total(code, squares) / self.rows
        inverse = 1 / (variance + self.eps).sqrt()
        for result, value in zip(results, (mean, variance, inverse, place.read(weight) * inverse), strict=True):
            place.write(result, value)


@dataclass(frozen=True)
class StatisticsPullback(_Merge):
    """From the two sums of a `Pullback` and the last two `Statistics`: the gradients of the weight and the bias.

    Each value also answers for its part in the variance and in the mean, by the last two results.
    """

    @property
    def results(self) -> Any:
        return (self.array(self.shape[-1]),) * 4

    def write(self, code: Code, item: Int, arguments: Any, results: Any) -> None:
        (sums, inverse, scale), place = arguments, self.place(item)
        inverse, share = place.read(inverse), place.read(scale) / -self.rows
        by_weight, by_bias = self.sum(place, sums + self.shape[-1], 2) * inverse, self.sum(place, sums, 2)
        for result, value in zip(
            results, (by_weight, by_bias, by_weight * inverse * share, by_bias * share), strict=True
        ):
            place.write(result, value)
