"""Direct convolution: ordinary, grouped, depthwise or transposed, with its epilogue."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from runner.layers.base import Array
from runner.lowering.cpu.blocks import Pixels
from runner.lowering.cpu.code import Code, ceil_div
from runner.lowering.cpu.epilogue import Epilogue, contest
from runner.lowering.cpu.packing import Packing
from runner.lowering.cpu.sliding import L2_BYTES, Part, Sliding
from runner.lowering.cpu.tile import Tile, folded
from runner.lowering.cpu.values import Index, Int, Pointer, Vector


class Operands(NamedTuple):
    x: Any  # Or, where the geometry unpools it, a pair: a max pool's cotangent and its winners.
    weights: Any  # From `pack`.
    bias: Any = None
    skip: Any = None  # Shaped like the output, and added to it before the activations.


@dataclass(frozen=True)
class Direct(Sliding):
    """Takes `Operands`. Gives the output, and for a gradient through a max pool, which cell won each window."""

    epilogue: Epilogue
    for_gradient: bool = False

    @property
    def name(self) -> str:
        return "depthwise" if self.geometry.is_depthwise else "direct"

    @property
    def results(self) -> Any:
        shape = self.geometry.output_shape
        return self.array(*shape), self.array(*shape, dtype=np.uint8) if self.has_winners else None

    @property
    def has_winners(self) -> bool:
        return self.for_gradient and self.geometry.pool_cells > 1

    @cached_property
    def fold(self) -> int:
        """Where the filters fill half a vector or less, each takes so many lanes, for as many terms at a time."""
        geometry, run = self.geometry, self.adjacent_taps * self.geometry.depth
        folds = [fold for fold in (2, 4, 8, 16) if fold * geometry.filters <= self.cpu.lanes]

        def time(fold: int) -> float:
            return geometry.taps * geometry.depth / run / self.phases * sum(divmod(run, fold)) + 3 * math.log2(fold)

        return 1 if geometry.is_depthwise else min([1, *folds], key=time)

    def pack(self, weights: Array, *, swapped: bool, flipped: bool) -> Any:
        packed = Packing.of(self, swapped=swapped, flipped=flipped)(weights)
        run = self.adjacent_taps * self.geometry.depth
        return packed if self.fold == 1 else folded(packed.reshape(-1, run, self.width), self.fold)

    def write(self, code: Code, item: Int, arguments: Any, results: Any) -> None:
        operands, part, staged = Operands(*arguments), self.part(item), self.blocks.scratch(code)
        with code.when(self.is_new_block(item)):
            self.stage(staged, part, operands.x)
        with self.each_phase(code, part) as (phase, pixels):
            self.convolve(part, phase, pixels, operands._replace(x=staged), results)

    def convolve(self, part: Part, phase: Index, pixels: Pixels, operands: Operands, results: Any) -> None:
        """Work out the listed outputs. `operands.x` is staged."""
        code, geometry, blocks, cells = operands.x.code, self.geometry, self.blocks, self.geometry.pool_cells
        terms, run = geometry.taps * geometry.depth, self.adjacent_taps
        run_size = sum(divmod(run * geometry.depth, self.fold)) * self.width
        first_panel = operands.weights + part.set * (self.panels * geometry.taps // run * run_size)
        panel = first_panel + part.panel * (terms * self.width)
        with pixels.in_groups(self.rows) as entries:
            tile = Tile(code, self.rows * cells, self.vectors, terms, self.fold)
            windows = [operands.x + pixels.window(entry) for entry in entries]
            with self.each_tap(code, phase, run) as (tap, offset):
                rows = [start + cell for start in (each + offset for each in windows) for cell in blocks.pool_offsets]
                weights = panel + tap // run * run_size
                if geometry.is_depthwise:
                    tile.add(rows, 0, weights, lanewise=True)
                else:
                    ahead = self._next_panel(first_panel, part, entries[0] // self.rows * terms + tap * geometry.depth)
                    tile.multiply(rows, weights, run * geometry.depth, ahead)
            sums, biases = tile.sums(), self.biases(part, operands)
            for row, entry in enumerate(entries):
                at = pixels.pixel(entry) * geometry.outputs + part.channel
                for vector, (lanes, bias) in enumerate(zip(part.lanes, biases, strict=True)):
                    pooled = [each[vector] for each in sums[row * cells : (row + 1) * cells]]
                    self.finish(pooled, bias, at + vector * code.lanes, lanes, operands, results)

    def biases(self, part: Part, operands: Operands) -> list[Vector | None]:
        if operands.bias is None:
            return [None] * self.vectors
        return [operands.bias.load(part.channel + v * self.cpu.lanes, lanes) for v, lanes in enumerate(part.lanes)]

    def finish(
        self, cells: Sequence[Vector], bias: Vector | None, at: Index, lanes: Any, operands: Operands, results: Any
    ) -> None:
        """Store one vector of outputs, from the sums under its pool."""
        y, winners = results
        if self.has_winners:
            best, winner = cells[0], cells[0].code.vector(0)
            for number, cell in enumerate(cells[1:], 1):
                best, winner = contest(best, winner, cell, number)
            winners.store(winner, at, lanes)
            cells = [best]
        skip = None if operands.skip is None else operands.skip.load(at, lanes)
        y.store(self.epilogue(cells, bias, skip), at, lanes)

    def _next_panel(self, first_panel: Pointer, part: Part, terms_done: Index) -> tuple[Pointer, int] | None:
        """Weights that do not stay in cache are fetched a little at a time, during the panel before."""
        if self.weight_bytes <= L2_BYTES // 2:
            return None
        pace = ceil_div(self.width, ceil_div(self.blocks.pixels, self.rows * self.geometry.pool_cells))
        size = self.geometry.taps * self.geometry.depth * self.width
        return first_panel + ((part.panel + 1) % self.panels * size + terms_done * pace), pace
