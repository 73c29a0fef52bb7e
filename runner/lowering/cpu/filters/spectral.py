"""Large kernels by a Fourier transform down the columns, which leaves a short complex sum across each row.

The transform's error follows the largest value of the whole tile, while the accuracy rule follows each cell's own
window. So it runs in float64, and its results are rounded to a grid that is far coarser than that error: zeros and
whole numbers come out exact. Cells whose windows are too faint for the grid, or whose tile holds NaN, get direct sums.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from runner.layers.base import Shape
from runner.lowering.cpu.code import Code, ceil_div
from runner.lowering.cpu.filters import fourier
from runner.lowering.cpu.filters.folds import Fold
from runner.lowering.cpu.filters.stage import CHANNELS, COLUMNS, KERNELS, ROWS, Block, Slide, Stage
from runner.lowering.cpu.filters.stencil import Stencil, any_in, even_part
from runner.lowering.cpu.values import Index, Pointer, Vector

# By the bytes of a value: the grid's step over the largest sum that the tile could give, and the steps that a cell's
# sum of magnitudes must reach. The transform's own error is about 2^-52 of that largest sum.
_GRID = {4: (2.0**-40, 2.0**16), 8: (2.0**-46, 2.0**40)}
_NEAR_OVERFLOW = 2.0**900
_SPANS = (
    3.2  # A transform is at least so many times as long as a window. Longer ones overlap less, but leave the cache.
)
_PIECE = 32  # Of a signal.


def _length(rows: int) -> int:
    return 1 << (rows - 1).bit_length()


def _best_length(span: int) -> int:
    return _length(int(_SPANS * span))


@dataclass(frozen=True)
class Spectral(Stage):
    """For images, with no stride."""

    direct: Stencil  # What sums the cells that the transform cannot vouch for.

    @property
    def needs_copy(self) -> bool:
        return True

    def best_reach(self, axis: int, span: int) -> int | None:
        return _best_length(span) if axis == ROWS else None

    @property
    def cost(self) -> float:
        return 6 * self.slides[COLUMNS].size + 120

    def table(self, bank: np.ndarray, source: Shape) -> Any:
        """The taps, facts of each kernel, and spectra [2, count, points, width] of the taps and their magnitudes."""
        (down, across), flat = self.slides[ROWS:CHANNELS], bank.reshape(len(bank), -1).astype(np.float64)
        sizes = np.abs(flat)
        # Whole numbers need a grid of whole numbers, and anything else only one that does not overflow.
        coarsest = np.where((sizes == sizes.round()).all(axis=1), 1, _NEAR_OVERFLOW)
        facts = np.stack([sizes.sum(axis=1), sizes.min(axis=1, initial=np.inf, where=sizes > 0), coarsest], axis=1)
        taps = np.stack([flat, sizes][: bank.itemsize // 4])
        taps = np.pad(taps, ((0, 0), (0, 0), (0, down.size * across.size - flat.shape[1])))
        shifts = fourier.responses(np.arange(down.size) * down.dilation, _length(source[ROWS]))
        spectra = shifts @ taps.reshape(-1, down.size, across.size)
        return self.direct.table(bank, source), facts.view(np.uint32), spectra.view(np.uint32)  # JAX would narrow them.

    def write(self, code: Code, source: Block, target: Block, table: Any) -> None:
        wide, (step, steps_needed) = code.in_float64(), _GRID[code.cpu.dtype.itemsize]
        bank, facts, spectra = table[0], *(replace(each, code=wide, dtype=wide.cpu.dtype) for each in table[1:])
        count, length = target.shape[KERNELS], _length(source.shape[ROWS])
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
                    own = [block._replace(start=block.at([kernel, image])) for block in (target, scales)]
                    _backward(products, own[turn], grid)
                    if results is scales:
                        limit = wide.where(
                            (grid < coarsest) & (largest < _NEAR_OVERFLOW), grid * steps_needed, math.inf
                        )
                        for place, bound in enumerate((limit, limit / total, limit / faintest)):
                            replace(bounds, code=wide).store(bound, place)
                        self._mend(cells, own[0], own[1], kernel, bank, bounds)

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

    def _mend(self, cells: Block, target: Block, scales: Block, kernel: Index, bank: Pointer, bounds: Pointer) -> None:
        """Sum those patches directly in which a cell's sum of magnitudes may be above 0 but under the limit."""
        code, height, length = bank.code, target.shape[ROWS], target.row_length
        rows, pitch = min(code.cpu.registers // 2, height), target.strides[ROWS]
        limit, for_all_cells, for_one_cell = (bounds.broadcast(place) for place in range(3))
        is_spoilt = ~(limit < math.inf)  # By NaN or infinity, somewhere in the tile.
        lines, last = self.slides[ROWS].reach(rows), (self.slides[COLUMNS].reach(1) - 1) * target.shape[CHANNELS]
        with code.loop(0, height, rows) as top, code.loop(0, length, code.lanes) as left:
            top, left = code.minimum(top, height - rows), code.minimum(left, length - code.lanes)
            patch, window = top * pitch + left, cells.at([0, 0, top]) + left
            is_faint = any_in(scales.start + patch, rows, pitch, 0, lambda sums: ~(abs(sums) >= limit))
            # A window passes if none of its cells is faint, or if even its faintest tap sees each that is not 0.
            in_window = partial(any_in, window, lines, cells.strides[ROWS], last)
            with (
                code.when(is_faint),
                code.when(in_window(lambda x: ~(abs(x) > for_one_cell) & ~x.equals(0) | is_spoilt)),
                code.when(in_window(lambda x: ~(abs(x) > for_all_cells))),
            ):
                sums = self.direct.sums(cells._replace(start=window), bank, kernel, rows, 1, sparse=True)
                for row, (total,) in enumerate(sums):
                    (target.start + patch).store(total.value, row * pitch)


@dataclass(frozen=True)
class SignalSpectral(Stage):
    """A long signal, cut into pieces that overlap, is a narrow image, and its kernel is a narrow kernel."""

    @property
    def needs_copy(self) -> bool:
        return True

    @cached_property
    def _on_image(self) -> Spectral:
        rows = ceil_div(self.slides[COLUMNS].size, _PIECE)
        return Spectral((Slide(), Slide(), Slide(rows), Slide(_PIECE), Slide()), Stencil(self.slides))

    @property
    def cost(self) -> float:
        return self._on_image.cost

    def best_reach(self, axis: int, span: int) -> int | None:
        return (_best_length(span // _PIECE + 3) - 2) * _PIECE if axis == COLUMNS else None

    def source_shape(self, shape: Shape) -> Shape:
        pieces = ceil_div(shape[COLUMNS], _PIECE) + self._on_image.slides[ROWS].size
        return (*shape[:COLUMNS], pieces * _PIECE - 1, shape[CHANNELS])

    def table(self, bank: np.ndarray, source: Shape) -> Any:
        return self._on_image.table(bank, (source[COLUMNS] // _PIECE, 2 * _PIECE - 1, source[CHANNELS]))

    def write(self, code: Code, source: Block, target: Block, table: Any) -> None:
        def as_image(block: Block, rows: int, width: int) -> Block:
            shape, strides = (
                block.shape,
                (*block.strides[:COLUMNS], _PIECE * block.shape[CHANNELS], *block.strides[COLUMNS:]),
            )
            return Block(block.start, (*shape[:COLUMNS], rows, width, shape[CHANNELS]), strides)

        rows = ceil_div(target.shape[COLUMNS], _PIECE)
        whole = Block.allocate(code, (*target.shape[:COLUMNS], rows * _PIECE, target.shape[CHANNELS]))
        cells = as_image(source, source.shape[COLUMNS] // _PIECE, 2 * _PIECE - 1)
        self._on_image.write(code, cells, as_image(whole, rows, _PIECE), table)
        Fold((Slide(),) * len(self.slides)).write(code, whole, target, None)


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
