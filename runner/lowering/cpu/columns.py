"""Kernels that stream through arrays of [rows, channels]: activations' gradients, sums over rows, and concat."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple

from runner.lowering.cpu.arrays import fill
from runner.lowering.cpu.code import Code, ceil_div
from runner.lowering.cpu.epilogue import Nonlinearity
from runner.lowering.cpu.kernel import Kernel
from runner.lowering.cpu.values import Index, Int, Pointer, Vector

_ITEM_VALUES, _LEAST_ROWS, _MOST_ROWS = 2**15, 64, 1024
_AHEAD = 1024  # Values. The processor's own prefetching stops at the end of each page.


@dataclass(frozen=True)
class Place:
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
class Columns(Kernel):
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

    def across(self, code: Code, start: Index, body: Callable[[Place], Any]) -> None:
        """Write `body` for each vector of the row at `start`."""
        channels = self.shape[-1]
        whole = channels // code.lanes * code.lanes
        with code.loop(0, whole, code.lanes) as channel:
            body(Place(start + channel, channel, None))
        if whole < channels:
            body(Place(start + whole, whole, channels - whole))

    @contextmanager
    def each_row(self, item: Int) -> Iterator[Index]:
        with item.code.loop(self.row_count(item)) as row:
            yield (item * self.rows_each + row) * self.shape[-1]

    def add_up(self, item: Int, terms: Callable[[Place], Sequence[Vector]], to: Sequence[Pointer]) -> None:
        """Sum each of the `terms` over the item's rows."""
        code, totals = item.code, [item.code.scratch(self.shape[-1] + item.code.lanes) for _ in to]

        def add(place: Place) -> None:
            for total, term in zip(totals, terms(place), strict=False):
                total.store(total.load(place.channel) + term, place.channel)

        def hand_over(place: Place) -> None:
            for total, out in zip(totals, to, strict=True):
                place.write(out, total.load(place.channel))

        for total in totals:
            fill(total, self.shape[-1], code.vector(0))
        with self.each_row(item) as start:
            self.across(code, start, add)
        self.across(code, 0, hand_over)


class Scaling(NamedTuple):
    """(x - mean) * scale + shift, of which all but `x` are by channel."""

    x: Any
    mean: Any
    scale: Any
    shift: Any

    def at(self, place: Place) -> Vector:
        centred = place.read(self.x) - place.of_channel(self.mean)
        return centred.fma(place.of_channel(self.scale), place.of_channel(self.shift))


@dataclass(frozen=True)
class Activated(Columns):
    activation: Nonlinearity | None

    @property
    def results(self) -> Any:
        return self.array(*self.shape)

    def before_activation(self, place: Place, dy: Pointer, y: Pointer | Scaling) -> Vector:
        """The cotangent there. Working the output out again from its `Scaling` spares reading it."""
        if self.activation is None:
            return place.read(dy)
        output = self.activation(y.at(place)) if isinstance(y, Scaling) else place.read(y)
        return self.activation.pullback(output, place.read(dy))


@dataclass(frozen=True)
class Pullback(Activated):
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

        def terms(place: Place) -> list[Vector]:
            dz = self.before_activation(place, dy, y if self.has_output else scaling)
            if self.has_output:
                place.write(kept_dz, dz)
            return [dz] if scaling is None else [dz, dz * (place.read(scaling.x) - place.of_channel(scaling.mean))]

        self.add_up(item, terms, [sums + (item * self.sums + place) * self.shape[-1] for place in range(self.sums)])


@dataclass(frozen=True)
class Join(Columns):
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
                    place = Place(at, at, lanes)
                    place.write(to, place.read(source))


@dataclass(frozen=True)
class Merge(Columns):
    """Merges the sums that a kernel of the same shape gave run by run. An item is a vector of channels."""

    @property
    def items(self) -> int:
        return ceil_div(self.shape[-1], self.cpu.lanes)

    @property
    def cost(self) -> float:
        return 4 * self.runs * self.items

    def place(self, item: Int) -> Place:
        channel = item * self.cpu.lanes
        return Place(channel, channel, self.shape[-1] - channel if self.shape[-1] % self.cpu.lanes else None)

    def total(self, code: Code, term: Callable[[Int], Vector]) -> Vector:
        """The sum of `term(run)` over the runs, added in two levels so that it rounds less."""
        total = code.variable(0.0)
        with code.loop(0, self.runs, _MOST_ROWS) as first:
            part = code.variable(0.0)
            with code.loop(first, code.minimum(first + _MOST_ROWS, self.runs)) as run:
                part.value += term(code.integer(run))
            total.value += part.value
        return total.value

    def sum(self, place: Place, sums: Pointer, count: int) -> Vector:
        """The total of the first of each run's `count` sums."""
        return self.total(sums.code, lambda run: place.read(sums + run * (count * self.shape[-1])))


@dataclass(frozen=True)
class Totals(Merge):
    """From the one sum of a `Pullback`: a bias's gradient."""

    @property
    def results(self) -> Any:
        return self.array(self.shape[-1])

    def write(self, code: Code, item: Int, arguments: Any, results: Any) -> None:
        place = self.place(item)
        place.write(results, self.sum(place, arguments[0], 1))
