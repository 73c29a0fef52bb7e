"""Direct convolution: ordinary, grouped, depthwise or transposed, with its epilogue."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from runner.layers.base import Array
from runner.lowering.cpu.blocks import Pixels
from runner.lowering.cpu.code import Code, ceil_div
from runner.lowering.cpu.epilogue import Epilogue, contest
from runner.lowering.cpu.packing import Packing
from runner.lowering.cpu.sliding import L2_BYTES, Part, Sliding
from runner.lowering.cpu.tile import Tile, best_rows, most_rows, split_weights
from runner.lowering.cpu.values import Index, Int, Pointer, Vector

_SHORT_SUM = 200  # Terms. Beside fewer, finding each output's place takes a share of the time.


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
    def split(self) -> int:
        """The lanes that share one filter's sum. It is above 1 where the filters would leave half a vector empty."""
        geometry, run = self.geometry, self.adjacent_taps * self.geometry.depth
        splits = [split for split in (2, 4, 8, 16) if split * geometry.filters <= self.cpu.lanes]

        def time(split: int) -> float:
            return geometry.taps * geometry.depth / run / self.phases * sum(divmod(run, split)) + 3 * math.log2(split)

        return 1 if geometry.is_depthwise else min([1, *splits], key=time)

    def pack(self, weights: Array, *, swapped: bool, flipped: bool) -> Any:
        packed = Packing.of(self, swapped=swapped, flipped=flipped)(weights)
        run = self.adjacent_taps * self.geometry.depth
        return packed if self.split == 1 else split_weights(packed.reshape(-1, run, self.width), self.split)

    @cached_property
    def side(self) -> int:
        """The neighbouring outputs that share one address, and if depthwise, loads. It is 1 unless sums are short."""
        geometry, last = self.geometry, self.geometry.merged_axes()[-1]
        if geometry.taps * geometry.depth > _SHORT_SUM * self.phases or last.output % last.phases:
            return 1
        most = self._most_rows
        sides = range(1, min(most, 8) + 1)
        return max(side for side in sides if last.length // last.pool % side == 0 and most // side * side >= 0.6 * most)

    @property
    def _most_rows(self) -> int:
        """The pooled outputs that the registers hold. A depthwise tile is one vector wide, and keeps its inputs."""
        cells = self.geometry.pool_cells
        if self.geometry.is_depthwise:
            return max(self.cpu.registers // 3 // cells, 1)
        return most_rows(self.cpu, self.vectors, cells)

    @cached_property
    def rows(self) -> int:
        """The runs in a register tile."""
        if self.geometry.is_depthwise:
            return self._most_rows // self.side
        cells = self.geometry.pool_cells * self.side
        return best_rows(self.cpu, self.blocks.pixels // cells, self.vectors, cells)

    @property
    def reads_in_place(self) -> bool:
        """With a window of one cell, the input is as good as staged."""
        geometry = self.geometry
        return len(geometry.merged_axes()) == geometry.taps == geometry.groups == 1 and not geometry.is_depthwise

    @property
    def pitch(self) -> int:
        return self.geometry.inputs if self.reads_in_place else super().pitch

    def write(self, code: Code, item: Int, arguments: Any, results: Any) -> None:
        operands, part = Operands(*arguments), self.part(item)
        if self.reads_in_place:
            staged = operands.x + part.origin[0] * self.pitch
        else:
            staged = self.blocks.scratch(code)
            with code.when(self.is_new_block(item)):
                self.stage(staged, part, operands.x)
        with self.each_phase(code, part) as (phase, pixels):
            self.convolve(part, phase, pixels, staged, operands, results)

    def convolve(
        self, part: Part, phase: Index, pixels: Pixels, staged: Pointer, operands: Operands, results: Any
    ) -> None:
        """Work out the listed outputs."""
        geometry, blocks, lanes, last = self.geometry, self.blocks, self.cpu.lanes, self.blocks.axes[-1]
        cells, turns = geometry.pool_cells, ceil_div(blocks.pixels, self.rows * self.side * geometry.pool_cells)
        offsets = [n * last.pool * blocks.window_steps[-1] + at for n in range(self.side) for at in blocks.pool_offsets]
        with pixels.in_groups(self.rows) as entries:
            turn, windows = entries[0] // self.rows, [staged + pixels.window(entry) for entry in entries]
            firsts = [pixels.pixel(entry) * geometry.outputs + part.channel for entry in entries]
            places = [first + n * last.phases * geometry.outputs for first in firsts for n in range(self.side)]
            self.prefetch_next(part, turn, turns, operands.x)
            for array, at, vector in product((results[0], operands.skip), places, range(self.vectors)):
                if array is not None:
                    (array + at).prefetch(vector * lanes, to_write=array is results[0])
            if geometry.is_depthwise:
                sums = self._depthwise_sums(part, phase, windows, offsets, operands.weights)
            else:
                sums = self._sums(part, phase, windows, offsets, operands.weights, turn, turns)
            for vector, (column, count) in enumerate(zip(sums, part.lanes, strict=True)):
                bias = None if operands.bias is None else operands.bias.load(part.channel + vector * lanes, count)
                for row, at in enumerate(places):
                    pooled = column[row * cells : (row + 1) * cells]
                    self.finish(pooled, bias, at + vector * lanes, count, operands, results)

    def _sums(
        self,
        part: Part,
        phase: Index,
        windows: list[Pointer],
        offsets: list[int],
        weights: Pointer,
        turn: Index,
        turns: int,
    ) -> Iterator[Sequence[Vector]]:
        """For each of the panel's vectors, the sums at each offset from each window."""
        geometry, taps = self.geometry, self.adjacent_taps
        terms, run = geometry.taps * geometry.depth, sum(divmod(taps * geometry.depth, self.split)) * self.width
        weights += part.set * (self.panels * geometry.taps // taps * run)
        tile = Tile(weights.code, len(windows) * len(offsets), self.vectors, terms, self.split)
        with self.each_tap(weights.code, phase, taps) as (tap, shift):
            rows = [start + offset for start in (window + shift for window in windows) for offset in offsets]
            # Weights that do not stay in cache are fetched a little at a time, during the panel before.
            pace, ahead = ceil_div(self.width, turns), None
            if self.weight_bytes > L2_BYTES // 2:
                next_panel = weights + (part.panel + 1) % self.panels * (terms * self.width)
                ahead = next_panel + (turn * terms + tap * geometry.depth) * pace, pace
            own = weights + (part.panel * (terms * self.width) + tap // taps * run)
            tile.multiply(rows, own, taps * geometry.depth, ahead)
        return zip(*tile.sums(), strict=True)

    def _depthwise_sums(
        self, part: Part, phase: Index, windows: list[Pointer], offsets: list[int], weights: Pointer
    ) -> Iterator[Sequence[Vector]]:
        last, shifts = self.blocks.axes[-1], self.blocks.tap_offsets()
        taps = last.size if last.phases == 1 and last.size <= 7 else 1
        for lane in range(0, self.width, self.cpu.lanes):
            tile = Tile(weights.code, len(windows) * len(offsets), 1)
            with self.each_tap(weights.code, phase, taps) as (tap, shift):
                starts = [window + shift for window in windows]
                own = weights + ((part.panel * self.geometry.taps + tap) * self.width + lane)
                at = cache(lambda start, offset: start + offset)  # LLVM then loads once what neighbours share.
                for n in range(taps):
                    rows = [at(start, offset + shifts[n] - shifts[0] + lane) for start in starts for offset in offsets]
                    tile.add(rows, 0, own + n * self.width, lanewise=True)
            yield [row[0] for row in tile.sums()]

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
