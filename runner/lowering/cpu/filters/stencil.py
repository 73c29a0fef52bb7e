"""Direct sums: each kernel's taps times the cells under them."""

import math
from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from runner.layers.base import Shape
from runner.lowering.cpu.code import Code, Variable, ceil_div
from runner.lowering.cpu.filters.stage import CHANNELS, COLUMNS, KERNELS, ROWS, Block, Stage, each_index
from runner.lowering.cpu.values import Index, Pointer, Vector

ROWS_AT_ONCE = 4
_TALLEST_PIECE = 11  # Of a kernel's column, written out in one loop body.
_LONGEST_SUM = 512  # More terms are added in groups, or their rounding could pass 1e-4.


@dataclass(frozen=True)
class Stencil(Stage):
    """It has no stride along a row, where neighbouring lanes hold neighbouring values."""

    def table(self, bank: np.ndarray, source: Shape) -> Any:
        """The taps, column by column."""
        return bank.reshape(len(bank), -1, self.slides[ROWS].size, self.slides[COLUMNS].size).swapaxes(2, 3).copy()

    def write(self, code: Code, source: Block, target: Block, table: Any) -> None:
        height, length = target.shape[ROWS], ceil_div(target.row_length, code.lanes)
        rows = even_part(height, ROWS_AT_ONCE, 3)
        most = (code.cpu.registers - rows - 1) // (rows + 1)  # Beside the sums: a vector of cells each, and the taps.
        vectors = even_part(length, min(most, 8), min(most, 8) * 2 // 3)
        with each_index(code, target.shape[:ROWS]) as outer, code.loop(0, height, rows) as row:
            index = [*outer, code.minimum(row, height - rows)]
            window, result = self.window(source, index), target.at(index)
            with code.loop(0, length, vectors) as vector:
                at = code.minimum(vector, length - vectors) * code.lanes
                sums = self.sums(source._replace(start=window + at), table, index[KERNELS], rows, vectors)
                for (down, across), total in np.ndenumerate(sums):
                    (result + at).store(total.value, down * target.strides[ROWS] + across * code.lanes)

    def sums(self, source: Block, bank: Pointer, kernel: Index, rows: int, vectors: int) -> np.ndarray:
        """Variables [rows, vectors] with one kernel's responses to the windows at the start of `source`."""
        code, down, across = bank.code, self.slides[ROWS], self.slides[COLUMNS]
        planes, sums = self.slides[:ROWS][-1], _zeros(code, rows, vectors)
        taps = math.prod(slide.size for slide in self.slides)
        totals = _zeros(code, rows, vectors) if taps > _LONGEST_SUM else sums
        piece = ceil_div(down.size, ceil_div(down.size, _TALLEST_PIECE))
        whole, group = down.size - down.size % piece, max(_LONGEST_SUM // down.size, 1)
        with code.loop(planes.size) as plane, code.loop(0, across.size, group) as first:
            with code.loop(first, code.minimum(first + group, across.size)) as column:
                weights = bank + kernel * taps + (plane * across.size + column) * down.size
                cells = source.start + plane * planes.dilation * source.strides[:ROWS][-1]
                cells += column * across.dilation * source.shape[CHANNELS]
                gap = down.dilation * source.strides[ROWS]
                with code.loop(0, whole, piece) as top:
                    self._add_column(sums, cells + top * gap, source.strides[ROWS], weights + top, piece)
                self._add_column(sums, cells + whole * gap, source.strides[ROWS], weights + whole, down.size - whole)
            if totals is not sums:
                for total, part in zip(totals.flat, sums.flat, strict=True):
                    total.value, part.value = total.value + part.value, code.vector(0)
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


def even_part(total: int, most: int, least: int) -> int:
    """The size of the parts that cover `total` with least to spare."""
    return min(range(min(most, total), min(least, total) - 1, -1), key=lambda part: ceil_div(total, part) * part)
