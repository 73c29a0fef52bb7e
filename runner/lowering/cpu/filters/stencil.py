"""Direct sums: each kernel's taps times the cells under them."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from runner.layers.base import Shape
from runner.lowering.cpu.arrays import loops
from runner.lowering.cpu.code import Code, Variable, ceil_div
from runner.lowering.cpu.filters.stage import CHANNELS, COLUMNS, KERNELS, ROW_BYTES, ROWS, Block, Stage
from runner.lowering.cpu.values import Bool, Index, Int, Pointer, Vector

ROWS_AT_ONCE = 4
_TALLEST_PIECE = 11  # Of a kernel's column, written out in one loop body.
_LONGEST_SUM = 512  # More terms are added in groups, or their rounding could pass 1e-4.


@dataclass(frozen=True)
class Stencil(Stage):
    """It has no stride along a row, where neighbouring lanes hold neighbouring values."""

    @property
    def cost(self) -> float:
        """With one row of taps, no load serves two sums, and loads set the pace."""
        return super().cost * (2 if self.slides[ROWS].size == 1 else 1)

    @property
    def needs_copy(self) -> bool:
        """So many rows of an image may fall on the same few sets of the cache."""
        return self.slides[ROWS].size > _TALLEST_PIECE

    def table(self, bank: np.ndarray, source: Shape) -> Any:
        """The taps, column by column."""
        return bank.reshape(len(bank), -1, self.slides[ROWS].size, self.slides[COLUMNS].size).swapaxes(2, 3).copy()

    def write(self, code: Code, source: Block, target: Block, table: Any) -> None:
        height, length = target.shape[ROWS], ceil_div(target.row_length, code.lanes)
        rows = even_part(height, ROWS_AT_ONCE, 3)
        most = (code.cpu.registers - rows - 1) // (rows + 1)  # Beside the sums: a vector of cells each, and the taps.
        vectors = even_part(length, min(most, 8), min(most, 8) * 2 // 3)
        with loops(code, target.shape[:ROWS]) as outer, code.loop(0, height, rows) as row:
            index = [*outer, code.minimum(row, height - rows)]
            window, result = self.window(source, index), target.at(index)
            with code.loop(0, length, vectors) as vector:
                at = code.minimum(vector, length - vectors) * code.lanes
                sums = self.sums(source._replace(start=window + at), table, index[KERNELS], rows, vectors)
                for (down, across), total in np.ndenumerate(sums):
                    (result + at).store(total.value, down * target.strides[ROWS] + across * code.lanes)
                    if isinstance(pitch := source.strides[ROWS], Int):  # It may be reading the input where that lies.
                        ahead = across * code.lanes + ROW_BYTES // window.dtype.itemsize
                        (window + at).prefetch((self.slides[ROWS].reach(rows) - 1 - down) * pitch + ahead)

    def sums(self, source: Block, bank: Pointer, kernel: Index, rows: int, vectors: int, sparse: bool = False) -> Any:
        """Variables [rows, vectors] with one kernel's responses to the windows at the start of `source`.

        With `sparse`, parts of the windows that hold nothing but zeros are passed over.
        """
        code, (planes, down, across), pitch = bank.code, self.slides[ROWS - 1 : CHANNELS], source.strides[ROWS]
        taps, gap = planes.size * down.size * across.size, across.dilation * source.shape[CHANNELS]
        sums = _zeros(code, rows, vectors)
        totals = _zeros(code, rows, vectors) if taps > _LONGEST_SUM else sums
        piece = ceil_div(down.size, ceil_div(down.size, _TALLEST_PIECE))
        group = across.size if totals is sums else max(math.isqrt(taps) // piece, code.lanes)

        def add_piece(plane: Index, top: Index, height: int) -> None:
            cells = source.start + plane * planes.dilation * source.strides[ROWS - 1] + top * down.dilation * pitch
            weights = bank + kernel * taps + plane * across.size * down.size + top
            with code.loop(0, across.size, group) as first:
                stop, lines = code.minimum(first + group, across.size), down._replace(size=height).reach(rows)
                part = (cells + first * gap, lines, pitch, (stop - 1 - first) * gap)
                with code.when(not sparse or any_in(*part, lambda x: ~x.equals(0))):
                    with code.loop(first, stop) as column:
                        self._add_column(sums, cells + column * gap, pitch, weights + column * down.size, height)
                    for total, own in zip(totals.flat, sums.flat, strict=True) if totals is not sums else ():
                        total.value, own.value = total.value + own.value, code.vector(0)

        with code.loop(planes.size) as plane:
            with code.loop(down.size // piece) as number:
                add_piece(plane, number * piece, piece)
            if rest := down.size % piece:
                add_piece(plane, down.size - rest, rest)
        return totals

    def _add_column(self, sums: np.ndarray, cells: Pointer, pitch: int, weights: Pointer, height: int) -> None:
        """Each row of cells is loaded once, for all the rows of sums that read it. Taps of 0 count: they carry NaN."""
        down, weight, readers = self.slides[ROWS], cache(weights.broadcast), defaultdict(list)
        for row, tap in np.ndindex(len(sums), height):
            readers[row * down.stride + tap * down.dilation].append((row, tap))
        values: list[list[Vector]] = [[total.value for total in row] for row in sums]
        for line in sorted(readers):
            seen = [cells.load(line * pitch + vector * cells.code.lanes) for vector in range(sums.shape[1])]
            for row, tap in readers[line]:
                values[row] = [cell.fma(weight(tap), total) for cell, total in zip(seen, values[row], strict=True)]
        for (row, vector), total in np.ndenumerate(sums):
            total.value = values[row][vector]


def _zeros(code: Code, rows: int, vectors: int) -> np.ndarray:
    variables: list[list[Variable]] = [[code.variable(0.0) for _ in range(vectors)] for _ in range(rows)]
    return np.array(variables)


def any_in(start: Pointer, lines: int, pitch: int, last: Index, test: Callable[[Vector], Bool]) -> Bool:
    """Whether a value passes `test`, among the vectors that start from 0 to `last` of each line."""
    code = start.code
    found = code.variable(code.vector(0).is_nan())
    with code.loop(0, last + code.lanes, code.lanes) as at:
        column = start + code.minimum(at, last)
        with code.loop(lines) as line:
            found.value |= test(column.load(line * pitch))
    return found.value.any()


def even_part(total: int, most: int, least: int) -> int:
    """The size of the parts that cover `total` with least to spare."""
    return min(range(min(most, total), min(least, total) - 1, -1), key=lambda part: ceil_div(total, part) * part)
