"""Moving weights between PyTorch's order and the panels that kernels read."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from runner.lowering.cpu.blocks import unravel
from runner.lowering.cpu.code import Code, ceil_div
from runner.lowering.cpu.kernel import Kernel
from runner.lowering.cpu.sliding import Sliding
from runner.lowering.cpu.values import Index, Int, Vector

_SQUARES = 64  # In an item.


def transpose(rows: Sequence[Vector]) -> list[Vector]:
    """Of a square of vectors, by interleaving its halves again and again."""
    count, half = len(rows), len(rows) // 2
    zips = [[lane // 2 + start + lane % 2 * count for lane in range(count)] for start in (0, half)]
    for _ in range(count.bit_length() - 1):
        rows = [rows[row].shuffle(rows[row + half], lanes) for row in range(half) for lanes in zips]
    return list(rows)


@dataclass(frozen=True)
class Packing(Kernel):
    """From [sets, filters, depth, taps] to [sets, panels, taps, depth, width]. Spare lanes repeat the last filter."""

    sets: int
    filters: int
    depth: int
    taps: int
    width: int
    swapped: bool  # The weights are [sets, depth, filters, taps], as those of the adjoint convolution.
    flipped: bool  # Their taps are in reverse.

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
    def _run(self) -> int:
        """The weights of one filter that are neighbours in PyTorch's order."""
        return self.taps if self.swapped else self.depth * self.taps

    @property
    def _squares(self) -> tuple[int, int]:
        """For one vector of filters: (runs, squares in a run)."""
        return self.depth if self.swapped else 1, ceil_div(self._run, self.cpu.lanes)

    @property
    def _item_shape(self) -> tuple[int, ...]:
        chunks = ceil_div(self._squares[0] * self._squares[1], _SQUARES)
        return self.sets, self.packed_shape[1], chunks

    @property
    def items(self) -> int:
        return self._item_shape[0] * self._item_shape[1] * self._item_shape[2]

    @property
    def cost(self) -> float:
        return self.sets * self.filters * self.depth * self.taps / 2

    def write(self, code: Code, item: Int, arguments: Any, results: Any) -> None:
        (own_set, panel, chunk), count = unravel(item, self._item_shape), min(self._run, code.lanes)
        end = code.minimum((chunk + 1) * _SQUARES, self._squares[0] * self._squares[1])
        with code.loop(chunk * _SQUARES, end) as square, code.loop(0, self.width, code.lanes) as lane:
            run, piece = unravel(square, self._squares)
            start = code.minimum(piece * code.lanes, self._run - count)  # The last square overlaps the one before.
            first_filter = panel * self.width + lane
            base = (own_set * self._squares[0] + run) * (self.filters * self._run) + start
            rows = [base + code.minimum(first_filter + row, self.filters - 1) * self._run for row in range(code.lanes)]
            columns = []
            for column in range(count):
                channel, tap = run + (start + column) // self.taps, (start + column) % self.taps
                place = (own_set * self.packed_shape[1] + panel) * self.taps
                place += self.taps - 1 - tap if self.flipped else tap
                columns.append((place * self.depth + channel) * self.width + lane)
            self.move(code, arguments[0], results, rows, columns, self.filters - first_filter)

    def move(self, code: Code, source: Any, to: Any, rows: list[Index], columns: list[Index], filters: Index) -> None:
        """One square: `rows` are places in PyTorch's order, and `columns` in the panels. So many `filters` remain."""
        is_plain_copy = self._run == 1 and self.filters % self.width == 0
        loaded = (source.load(row, len(columns)) for row in rows)
        vectors = [source.load(rows[0])] if is_plain_copy else transpose(list(loaded))
        for vector, column in zip(vectors, columns, strict=False):
            to.store(vector, column)


@dataclass(frozen=True)
class Unpacking(Packing):
    """The way back, for gradients. It adds up `slices` arrays of panels on the way."""

    slices: int

    @property
    def results(self) -> Any:
        return self.array(self.sets * self.filters, self.depth * self.taps)

    @property
    def cost(self) -> float:
        return super().cost * (1 + self.slices / 4)

    def move(self, code: Code, source: Any, to: Any, rows: list[Index], columns: list[Index], filters: Index) -> None:
        sums = [code.variable(0.0) for _ in rows]
        with code.when(filters > 0):
            with code.loop(self.slices) as part:
                for total, column in zip(sums, columns, strict=False):
                    total.value += (source + part * self.array(*self.packed_shape).size).load(column)
            # Backwards, so that the last filter overwrites the spare lanes, which go to the same place.
            for vector, row in reversed(list(zip(transpose([total.value for total in sums]), rows, strict=True))):
                to.store(vector, row, len(columns))
