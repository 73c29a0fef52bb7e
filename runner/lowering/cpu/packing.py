"""Moving weights between PyTorch's order and the panels that kernels read."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from runner.layers.base import Array
from runner.lowering.cpu.arrays import transpose
from runner.lowering.cpu.code import Code, ceil_div
from runner.lowering.cpu.kernel import THREAD_COST, Kernel
from runner.lowering.cpu.sliding import Sliding
from runner.lowering.cpu.values import Index, Int, Pointer

_ITEMS = 32
_AHEAD = 512  # Elements from a column to one that will soon be moved.


@dataclass(frozen=True)
class Packing(Kernel):
    """From [sets, filters, depth, taps] to [sets, panels, taps, depth, width].

    It transposes squares of a vector of filters by as many neighbouring weights. That is slow to compile, so the code
    reads its sizes from an argument, and serves every layer with as many taps. With several taps, spare lanes repeat
    the last filter, so that Winograd's guard may judge whole vectors.
    """

    sets: int
    filters: int
    depth: int
    taps: int
    width: int
    swapped: bool  # The weights are [sets, depth, filters, taps], as those of the adjoint convolution.
    flipped: bool  # Their taps are in reverse.
    slices: int = 1  # Of packed weights. Only a gradient has several.

    @classmethod
    def of(cls, kernel: Sliding, **settings: Any) -> Any:
        sizes = kernel.geometry
        return cls(kernel.cpu, sizes.sets, sizes.filters, sizes.depth, sizes.taps, kernel.width, **settings)

    @property
    def packed_shape(self) -> tuple[int, ...]:
        return self.sets, ceil_div(self.filters, self.width), self.taps, self.depth, self.width

    @property
    def results(self) -> Any:
        return self.array(*self.packed_shape)

    @property
    def items(self) -> int:
        return _ITEMS if self.cost >= 2 * THREAD_COST else 1

    @property
    def cost(self) -> float:
        return self.sets * self.filters * self.depth * self.taps * (3 + self.slices) / 8

    def __call__(self, *weights: Array) -> Any:
        sizes = np.array([self.sets, self.filters, self.depth, self.width, self.slices], np.uint32)
        return super().__call__(*weights, sizes)

    def write(self, code: Code, item: Int, arguments: Any, results: Any) -> None:
        source, sizes = arguments
        sets, filters, depth, width, slices = (sizes[place] for place in range(5))
        # A run is the weights of one filter that are neighbours in PyTorch's order.
        runs, length = (depth, self.taps) if self.swapped else (1, depth * self.taps)
        count = min(self.taps * (1 if self.swapped else self.depth), code.lanes)
        panels, pieces = ceil_div(filters, width), ceil_div(length, code.lanes)
        strips, slice_size = sets * panels * runs * pieces, sets * panels * self.taps * depth * width
        first, end = item * strips // self.items, (item + 1) * strips // self.items
        with code.loop(first, end) as strip, code.loop(0, width, code.lanes) as lane:
            own_set, panel, run, piece = _digits(strip, (panels, runs, pieces))
            start = code.minimum(piece * code.lanes, length - count)  # The last square overlaps the one before.
            first_filter = panel * width + lane
            first_row = (own_set * runs + run) * filters * length + start
            rows = [first_row + code.minimum(first_filter + row, filters - 1) * length for row in range(code.lanes)]
            columns = []
            for column in range(count):
                channel, tap = run + (start + column) // self.taps, (start + column) % self.taps
                place = (own_set * panels + panel) * self.taps + (self.taps - 1 - tap if self.flipped else tap)
                columns.append((place * depth + channel) * width + lane)
            ahead = 2 * filters * length if self.swapped else 4 * code.lanes
            self.move(source, results, _Square(rows, columns, filters - first_filter, ahead, slices, slice_size))

    def move(self, source: Pointer, to: Pointer, square: "_Square") -> None:
        rows, columns = square.rows, square.columns
        for row in rows[:: source.code.lanes // len(columns)]:
            source.prefetch(row + square.ahead)
        if len(columns) == 1:  # The filters are neighbours already.
            to.store(source.load(rows[0], square.filters), columns[0])
            return
        for vector, column in zip(transpose([source.load(row, len(columns)) for row in rows]), columns, strict=False):
            to.store(vector, column)


@dataclass(frozen=True)
class Unpacking(Packing):
    """The way back, for gradients. It adds up the slices on the way."""

    @property
    def results(self) -> Any:
        return self.array(self.sets * self.filters, self.depth * self.taps)

    def move(self, source: Pointer, to: Pointer, square: "_Square") -> None:
        code = source.code
        sums = [code.variable(0.0) for _ in square.rows]
        with code.when(square.filters > 0):
            with code.loop(square.slices) as part:
                for total, column in zip(sums, square.columns, strict=False):
                    at = source + (part * square.slice_size + column)
                    total.value += at.load()
                    at.prefetch(_AHEAD)
            # Backwards, so that the last filter overwrites the spare lanes, which go to the same place.
            for vector, row in zip(transpose([total.value for total in sums])[::-1], square.rows[::-1], strict=True):
                to.store(vector, row, len(square.columns))


@dataclass(frozen=True)
class _Square:
    rows: list[Index]  # Where each filter's weights are in PyTorch's order.
    columns: list[Index]  # Where each weight's vector of filters is in the panels.
    filters: Int  # How many remain from the first row on.
    ahead: Index  # From a row to that of a square which will soon be moved.
    slices: Int
    slice_size: Int


def _digits(number: Int, bases: Sequence[Index]) -> list[Int]:
    """Like `unravel`, for sizes that are known at run time. The first digit has no base."""
    digits = [number]
    for base in reversed(bases):
        digits[:1] = digits[0] // base, digits[0] % base
    return digits
