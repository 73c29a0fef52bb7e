"""Kernels that stream through arrays of [rows, channels]: batchnorm in training, and activations' gradients."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from runner.lowering.cpu.code import Code, ceil_div
from runner.lowering.cpu.epilogue import Epilogue, Nonlinearity
from runner.lowering.cpu.kernel import Kernel
from runner.lowering.cpu.values import Index, Int, Pointer, Vector

_ITEM_VALUES, _LEAST_ROWS, _MOST_ROWS = 2**15, 64, 1024


@dataclass(frozen=True)
class _Place:
    """One vector of one row."""

    at: Index
    channel: Index
    lanes: "Index | None"

    def read(self, array: Pointer) -> Vector:
        return array.load(self.at, self.lanes)

    def write(self, array: Pointer, value: Vector) -> None:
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
    def items(self) -> int:
        return ceil_div(self.rows, self.rows_each)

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
            centred = place.read(x) - place.of_channel(sums) * share
            return [centred * centred]

        self.add_up(item, lambda place: [place.read(x)], [sums])
        self.add_up(item, square, [sums + self.shape[-1]])


@dataclass(frozen=True)
class Affine(_Columns):
    """(x - mean) * scale + shift + other * factor, then the epilogue. All but `x` and `other` are by channel.

    `other` and `factor` may be None.
    """

    epilogue: Epilogue

    @property
    def results(self) -> Any:
        return self.array(*self.shape)

    def write(self, code: Code, item: Int, arguments: Any, results: Any) -> None:
        x, mean, scale, shift, other, factor = arguments

        def body(place: _Place) -> None:
            y = (place.read(x) - place.of_channel(mean)).fma(place.of_channel(scale), place.of_channel(shift))
            if other is not None:
                y = place.read(other).fma(1 if factor is None else place.of_channel(factor), y)
            place.write(results, self.epilogue([y]))

        with self.each_row(item) as start:
            self.across(code, start, body)


@dataclass(frozen=True)
class Pullback(_Columns):
    """Takes (dy, y, x, mean). Gives dz, the cotangent before the activation that made `y`, or None if there is none.

    It also gives `sums` sums: none; that of dz, for a bias; or also that of dz * (x - mean), for a batchnorm.
    """

    activation: Nonlinearity | None
    sums: int

    @property
    def results(self) -> Any:
        sums = self.array(self.items, self.sums, self.shape[-1]) if self.sums else None
        return self.array(*self.shape) if self.activation else None, sums

    def write(self, code: Code, item: Int, arguments: Any, results: Any) -> None:
        (dy, y, x, mean), (dz, sums) = arguments, results

        def terms(place: _Place) -> list[Vector]:
            cotangent = place.read(dy)
            if self.activation:
                cotangent = self.activation.pullback(place.read(y), cotangent)
                place.write(dz, cotangent)
            return [cotangent] if x is None else [cotangent, cotangent * (place.read(x) - place.of_channel(mean))]

        self.add_up(item, terms, [sums + (item * self.sums + place) * self.shape[-1] for place in range(self.sums)])
