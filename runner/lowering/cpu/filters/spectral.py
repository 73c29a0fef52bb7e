"""Large kernels by a Fourier transform of each tile, held to the accuracy rule cell by cell.

The transform's error follows the largest value of the whole tile, while the rule follows each cell's own window. So it
runs in float64, and its results are rounded to a grid that is far coarser than that error: zeros and whole numbers come
out exact. Cells whose windows are too faint for the grid, or whose tile holds NaN, get direct sums.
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
from runner.lowering.cpu.filters.stencil import Stencil, any_in
from runner.lowering.cpu.values import Index, Pointer

# By the bytes of a value: the grid's step over the largest sum that the tile could give, and the steps that a cell's
# sum of magnitudes must reach. The transform's own error is about 2^-52 of that largest sum.
_GRID = {4: (2.0**-40, 2.0**16), 8: (2.0**-46, 2.0**40)}
_NEAR_OVERFLOW = 2.0**900
_PIECE = 32  # The values of a signal that make one row.


@dataclass(frozen=True)
class Spectral(Stage):
    """Filters a tile of an image by transform. It has no stride."""

    direct: Stencil  # What sums the cells that the transform cannot vouch for.

    needs_copy = True
    cost = 280

    def best_reach(self, axis: int, span: int, whole: Shape) -> int | None:
        if axis not in (ROWS, COLUMNS):
            return None
        return fourier.best_reach(span, whole[axis], whole[CHANNELS] if axis == COLUMNS else 1)

    def table(self, bank: np.ndarray, source: Shape) -> Any:
        """The taps, facts of each kernel, and the spectra of the taps and, in float64, of their magnitudes."""
        (down, across), flat = self.slides[ROWS:CHANNELS], bank.reshape(len(bank), -1).astype(np.float64)
        sizes = np.abs(flat)
        # Whole numbers need a grid of whole numbers, and anything else only one that does not overflow.
        coarsest = np.where((sizes == sizes.round()).all(axis=1), 1, _NEAR_OVERFLOW)
        facts = np.stack([sizes.sum(axis=1), sizes.min(axis=1, initial=np.inf, where=sizes > 0), coarsest], axis=1)
        taps = np.concatenate([flat, sizes] if bank.itemsize == 8 else [flat])
        taps = np.pad(taps, ((0, 0), (0, down.size * across.size - flat.shape[1]))).reshape(-1, down.size, across.size)
        spectra = fourier.spectra(taps, (down.dilation, across.dilation * source[CHANNELS]), source)
        return self.direct.table(bank, source), facts.view(np.uint32), spectra.view(np.uint32)  # JAX would narrow them.

    def write(self, code: Code, source: Block, target: Block, table: Any) -> None:
        wide, (step, steps_needed) = code.in_float64(), _GRID[code.cpu.dtype.itemsize]
        bank, facts, spectra = table[0], *(replace(each, code=wide, dtype=wide.cpu.dtype) for each in table[1:])
        count, bounds = target.shape[KERNELS], code.scratch(3 * code.lanes)
        transform = fourier.TileTransform(code, wide, source.shape, reused=count > 1)
        # A sum's own size shows that most float32 cells are safe. float64 needs the sums of magnitudes for that.
        outputs = [target, Block.allocate(code, target.shape)] if code.cpu.dtype.itemsize == 8 else [target]
        with code.loop(target.shape[1]) as image:
            cells = source._replace(start=source.at([0, image]))
            for turn in range(len(outputs)):
                largest = transform.start(cells, of_magnitudes=turn == 1)
                with code.loop(count) as kernel:
                    own = [block._replace(start=block.at([kernel, image])) for block in outputs]
                    total, faintest, coarsest = (facts.broadcast(3 * kernel + place) for place in range(3))
                    grid = largest * total * step
                    transform.finish(spectra, turn * count + kernel, own[turn], grid)
                    if turn == len(outputs) - 1:
                        is_sound = (grid < coarsest) & (largest < _NEAR_OVERFLOW)
                        limit = wide.where(is_sound, grid * steps_needed, math.inf)
                        for place, bound in enumerate((limit, limit / total, limit / faintest)):
                            replace(bounds, code=wide).store(bound, place)
                        self._mend(cells, own[0], own[-1], kernel, bank, bounds)

    def _mend(self, cells: Block, target: Block, scales: Block, kernel: Index, bank: Pointer, bounds: Pointer) -> None:
        """Sum those patches directly in which a cell's sum of magnitudes may be above 0 but under the limit."""
        code, height, length = bank.code, target.shape[ROWS], target.row_length
        rows, pitch = min(code.cpu.registers // 2, height), target.strides[ROWS]
        limit, for_all_cells, for_one_cell = (bounds.broadcast(place) for place in range(3))
        is_spoilt = ~(limit < math.inf)
        lines, last = self.slides[ROWS].reach(rows), (self.slides[COLUMNS].reach(1) - 1) * target.shape[CHANNELS]
        assert length >= code.lanes
        with code.loop(0, height, rows) as top, code.loop(0, length, code.lanes) as left:
            top, left = code.minimum(top, height - rows), code.minimum(left, length - code.lanes)
            patch, window = top * pitch + left, cells.at([0, 0, top]) + left
            in_window = partial(any_in, window, lines, cells.strides[ROWS], last)
            # A faint sum still passes if its faintest tap alone sees each cell that is not 0, or if no cell is faint.
            with (
                code.when(any_in(scales.start + patch, rows, pitch, 0, lambda sums: ~(abs(sums) >= limit))),
                code.when(in_window(lambda x: ~(abs(x) > for_one_cell) & ~x.equals(0) | is_spoilt)),
                code.when(in_window(lambda x: ~(abs(x) > for_all_cells))),
            ):
                sums = self.direct.sums(cells._replace(start=window), bank, kernel, rows, 1, sparse=True)
                for row, (total,) in enumerate(sums):
                    (target.start + patch).store(total.value, row * pitch)


@dataclass(frozen=True)
class SignalSpectral(Stage):
    """A long signal, cut into rows that overlap, is a narrow image, and its kernel is a narrow kernel."""

    needs_copy = True
    cost = 400

    @cached_property
    def _on_image(self) -> Spectral:
        rows = ceil_div(self.slides[COLUMNS].size, _PIECE)
        return Spectral((Slide(), Slide(), Slide(rows), Slide(_PIECE), Slide()), Stencil(self.slides))

    def best_reach(self, axis: int, span: int, whole: Shape) -> int | None:
        if axis != COLUMNS:
            return None
        return (fourier.best_reach(span // _PIECE + 3, whole[axis] // _PIECE + 3) - 2) * _PIECE

    def source_shape(self, shape: Shape) -> Shape:
        pieces = ceil_div(shape[COLUMNS], _PIECE) + self._on_image.slides[ROWS].size
        return (*shape[:COLUMNS], pieces * _PIECE - 1, shape[CHANNELS])

    def table(self, bank: np.ndarray, source: Shape) -> Any:
        return self._on_image.table(bank, (source[COLUMNS] // _PIECE, 2 * _PIECE - 1, source[CHANNELS]))

    def write(self, code: Code, source: Block, target: Block, table: Any) -> None:
        channels, rows = target.shape[CHANNELS], ceil_div(target.shape[COLUMNS], _PIECE)

        def as_image(block: Block, height: int, width: int) -> Block:
            strides = (*block.strides[:COLUMNS], _PIECE * channels, channels, 1)
            return Block(block.start, (*block.shape[:COLUMNS], height, width, channels), strides)

        whole_rows = Block.allocate(code, (*target.shape[:COLUMNS], rows * _PIECE, channels))
        cells = as_image(source, source.shape[COLUMNS] // _PIECE, 2 * _PIECE - 1)
        self._on_image.write(code, cells, as_image(whole_rows, rows, _PIECE), table)
        Fold((Slide(),) * len(self.slides)).write(code, whole_rows, target, None)
