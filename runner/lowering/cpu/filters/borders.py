"""Copying the input that a tile reads into a block, with whatever lies past its edges."""

from collections.abc import Sequence
from dataclasses import dataclass

from runner.layers.window import Sides
from runner.lowering.cpu.arrays import copy, fill, loops
from runner.lowering.cpu.code import ceil_div
from runner.lowering.cpu.filters.stage import CHANNELS, COLUMNS, Block
from runner.lowering.cpu.values import Index, Int


@dataclass(frozen=True)
class Border:
    padding: Sides  # For each spatial axis.
    boundary: str = "constant"
    fill: float = 0.0

    @property
    def is_filled(self) -> bool:
        return self.boundary in ("zero", "constant")

    @property
    def befores(self) -> tuple[int, ...]:
        """The padding before each axis of a block."""
        return (0, 0, *(before for before, _ in self.padding), 0)

    def source(self, position: Int, length: int, before: int) -> Int:
        """The cell that a position on an axis copies. Where the border is filled, the nearest."""
        code = position.code
        if self.is_filled or self.boundary == "edge":
            return code.minimum(code.maximum(position, 0), length - 1)
        period = {"wrap": length, "symmetric": 2 * length, "reflect": max(2 * length - 2, 1)}[self.boundary]
        phase = (position + ceil_div(before, period) * period) % period
        return code.where(phase < length, phase, period - (self.boundary == "symmetric") - phase)

    def copy(self, x: Block, corner: Sequence[Int], target: Block) -> None:
        """Write every cell of `target`. `corner` is where it starts in `x`, which may be before the first cell."""
        code, befores, (*firsts, first) = x.start.code, self.befores[1:CHANNELS], corner[1:CHANNELS]
        width, channels = target.shape[COLUMNS:]
        columns = x.shape[COLUMNS]
        left, right, end = (
            code.minimum(code.maximum(edge - first, 0), width) for edge in (0, columns, columns + self.padding[-1][1])
        )
        with loops(code, target.shape[1:COLUMNS]) as index:
            places = list(zip(map(Int.__add__, firsts, index), x.shape[1:], befores, strict=False))
            line, row = x.at([0, *(self.source(*place) for place in places)]), target.at([0, *index])
            stop = right
            if self.is_filled:
                for position, length, _ in places:
                    stop = code.where(position.within(length), stop, left)

            def extend(start: Index, stop: Index) -> None:
                with code.loop(start, stop) as column, code.loop(0, channels, code.lanes) as channel:
                    cell = self.source(first + column, columns, befores[-1]) * channels
                    row.store(line.load(cell + channel, channels - channel), column * channels + channel)

            def pad(start: Index, stop: Index) -> None:
                fill(row + start * channels, (stop - start) * channels, code.vector(self.fill))

            # From left to right, so that each part overwrites what the last vector of the one before spilled.
            if befores[-1]:
                (pad if self.is_filled else extend)(0, left)
            copy(row + left * channels, (stop - left) * channels, (line + (first + left) * channels).load)
            if self.padding[-1][1] and not self.is_filled:
                extend(right, end)
                stop = end
            pad(stop, width)
