"""Large kernels by a Fourier transform down the columns, which leaves a short complex sum across each row.

The transform's error follows the largest value of the whole tile, while the accuracy rule follows each cell's own
window. So it runs in float64, and its results are rounded to a grid that is far coarser than that error: zeros and
whole numbers come out exact. Cells whose windows are too faint for the grid, or whose tile holds NaN, get direct sums.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from runner.layers.base import Shape
from runner.lowering.cpu.code import Code, ceil_div
from runner.lowering.cpu.filters import fourier
from runner.lowering.cpu.filters.stage import CHANNELS, COLUMNS, KERNELS, ROWS, Block
from runner.lowering.cpu.filters.stencil import Stencil, even_part
from runner.lowering.cpu.values import Index, Pointer, Vector

# By the bytes of a value: the grid's step over the largest sum that the tile could give, and the steps that a cell's
# sum of magnitudes must reach. The transform's own error is about 2^-52 of that largest sum.
_GRID = {4: (2.0**-40, 2.0**16), 8: (2.0**-46, 2.0**40)}


def transform_length(rows: int) -> int:
    return 1 << (rows - 1).bit_length()


@dataclass(frozen=True)
class Spectral(Stencil):
    """For images, with no stride."""

    @property
    def cost(self) -> float:
        return 6 * self.slides[COLUMNS].size + 120

    def table(self, bank: np.ndarray, source: Shape) -> Any:
        """The taps, facts of each kernel, and spectra [2, count, points, width] of the taps and their magnitudes."""
        sizes = np.abs(bank, dtype=np.float64).reshape(len(bank), -1)
        coarsest = np.where((sizes == sizes.round()).all(axis=1), 1, np.inf)
        facts = np.stack([sizes.sum(axis=1), sizes.min(axis=1, initial=np.inf, where=sizes > 0), coarsest], axis=1)
        shifts = fourier.responses(
            np.arange(bank.shape[1]) * self.slides[ROWS].dilation, transform_length(source[ROWS])
        )
        spectra = shifts @ np.stack([bank, np.abs(bank)][: bank.itemsize // 4])
        return super().table(bank, source), facts.view(np.uint32), spectra.view(np.uint32)  # JAX would narrow float64.

    def write(self, code: Code, source: Block, target: Block, table: Any) -> None:
        wide, (step, steps_needed) = code.in_float64(), _GRID[code.cpu.dtype.itemsize]
        bank, facts, spectra = table[0], *(replace(each, code=wide, dtype=wide.cpu.dtype) for each in table[1:])
        count, length = target.shape[KERNELS], transform_length(source.shape[ROWS])
        shape = (1, length, source.shape[COLUMNS], source.shape[CHANNELS])
        columns = Block.allocate(code, shape, wide)
        products = columns if count == 1 else Block.allocate(code, shape, wide)
        # A sum's own size shows that most float32 cells are safe. float64 has no digits to spare for that.
        scales = target if code.cpu.dtype.itemsize == 4 else Block.allocate(code, target.shape)
        bounds = code.scratch(3 * code.lanes)
        with code.loop(target.shape[1]) as image:
            cells = source._replace(start=source.at([0, image]))
            for turn, results in enumerate([target] if scales is target else [target, scales]):
                largest = _forward(cells, columns, of_magnitudes=turn == 1)
                with code.loop(count) as kernel:
                    total, faintest, coarsest = (facts.broadcast(3 * kernel + place) for place in range(3))
                    grid = largest * total * step
                    spectrum = spectra + (turn * count + kernel) * length * self.slides[COLUMNS].size
                    self._multiply(columns, spectrum, products, target.row_length)
                    _backward(products, results._replace(start=results.at([kernel, image])), grid)
                    if results is scales:
                        limit = wide.where(grid < coarsest, grid * steps_needed, math.inf)
                        for place, bound in enumerate((limit, limit / total, limit / faintest)):
                            replace(bounds, code=wide).store(bound, place)
                        self._mend(cells, target, scales, [kernel, image], bank, bounds)

    def _multiply(self, columns: Block, spectrum: Pointer, products: Block, row_length: int) -> None:
        """From left to right, so that it works in place."""
        code, across, pitch = spectrum.code, self.slides[COLUMNS], columns.strides[ROWS]
        points, most = columns.shape[ROWS] // 2, code.cpu.registers // 4
        vectors = even_part(ceil_div(row_length, code.lanes), most, most // 2 + 1)
        starts = range(0, vectors * code.lanes, code.lanes)
        with code.loop(points) as point, code.loop(0, row_length, starts.stop) as at:
            sums = [(code.variable(0.0), code.variable(0.0)) for _ in starts]
            with code.loop(across.size) as column:
                cos, sin = (spectrum.broadcast(2 * (point * across.size + column) + part) for part in range(2))
                cells = columns.at([0, point, column * across.dilation]) + at
                for start, (real, imaginary) in zip(starts, sums, strict=True):
                    a, b = cells.load(start), cells.load(start + points * pitch)
                    real.value = (-b).fma(sin, a.fma(cos, real.value))
                    imaginary.value = b.fma(cos, a.fma(sin, imaginary.value))
            for start, parts in zip(starts, sums, strict=True):
                with code.when(at + start < row_length):
                    for half, part in enumerate(parts):
                        (products.at([0, point]) + at).store(part.value, start + half * points * pitch)

    def _mend(
        self, cells: Block, target: Block, scales: Block, index: list[Index], bank: Pointer, bounds: Pointer
    ) -> None:
        """Sum those patches directly in which a cell's sum of magnitudes may be above 0 but under the limit."""
        code, height, length = bank.code, target.shape[ROWS], target.row_length
        rows, pitch = min(code.cpu.registers // 2, height), target.strides[ROWS]
        limit, for_all_cells, for_one_cell = (bounds.broadcast(place) for place in range(3))
        reach = (self.slides[COLUMNS].reach(1) - 1) * target.shape[CHANNELS]
        with code.loop(0, height, rows) as top, code.loop(0, length, code.lanes) as left:
            top, left = code.minimum(top, height - rows), code.minimum(left, length - code.lanes)
            sizes, doubts = scales.at([*index, top]) + left, code.variable(limit < limit)
            with code.loop(rows) as row:
                doubts.value |= ~(abs(sizes.load(row * pitch)) >= limit)
            with code.when(doubts.value.any()):
                window = cells.at([0, 0, top]) + left
                least, least_seen = code.variable(math.inf), code.variable(math.inf)
                with (
                    code.loop(self.slides[ROWS].reach(rows)) as row,
                    code.loop(0, reach + code.lanes, code.lanes) as at,
                ):
                    size = abs(window.load(row * cells.strides[ROWS] + code.minimum(at, reach)))
                    least.value = least.value.at_most(size)
                    least_seen.value = code.where(size > 0, least_seen.value.at_most(size), least_seen.value)
                with code.when((~(least.value > for_all_cells)).any() & (~(least_seen.value > for_one_cell)).any()):
                    sums = self.sums(cells._replace(start=window), bank, index[KERNELS], rows, 1)
                    for row, (total,) in enumerate(sums):
                        (target.at([*index, top]) + left).store(total.value, row * pitch)


def _forward(cells: Block, columns: Block, of_magnitudes: bool) -> Vector:
    """Transform an image's cells into `columns`. Returns the largest magnitude in every lane, or NaN."""
    wide, length, pitch = columns.start.code, columns.shape[ROWS], columns.strides[ROWS]
    peak = wide.variable(0.0)
    with wide.loop(0, cells.row_length, wide.lanes) as at:
        source, column = replace(cells.start, code=wide) + at, columns.start + at
        with wide.loop(length) as row:  # Rows past the last repeat it. No result that is kept reads them.
            value = source.load(wide.minimum(row, cells.shape[ROWS] - 1) * cells.strides[ROWS], cells.row_length - at)
            peak.value = peak.value.maximum(abs(value))
            column.store(abs(value) if of_magnitudes else value, row * pitch)
        fourier.transform(column, pitch, length)
    largest = peak.value
    for level in range(wide.lanes.bit_length() - 1):
        largest = largest.maximum(largest.shuffle(largest, [lane ^ 1 << level for lane in range(wide.lanes)]))
    return largest


def _backward(products: Block, target: Block, grid: Vector) -> None:
    wide, pitch = grid.code, products.strides[ROWS]
    large = grid * 2.0**52  # Adding it and taking it away rounds to a power of two that is at most `grid`.
    with wide.loop(0, target.row_length, wide.lanes) as at:
        column, result = products.start + at, replace(target.start, code=wide) + at
        fourier.transform(column, pitch, products.shape[ROWS], inverse=True)
        with wide.loop(target.shape[ROWS]) as row:
            result.store(column.load(row * pitch) + large - large, row * target.strides[ROWS])
