"""One kernel for a filter and what follows it.

It works on a tile of the output at a time, which goes through a row of stages while it is in cache. Where the input
under a tile reaches past an edge, it is first copied to scratch with its border. So no stage knows of borders, and only
the last one knows of the output's edges. Items are runs of tiles.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from runner.layers.base import Shape
from runner.lowering.cpu.arrays import strides, unravel
from runner.lowering.cpu.code import Code, ceil_div
from runner.lowering.cpu.filters.borders import Border
from runner.lowering.cpu.filters.stage import CHANNELS, COLUMNS, KERNELS, ROW_BYTES, ROWS, Block, Stage
from runner.lowering.cpu.filters.stencil import ROWS_AT_ONCE
from runner.lowering.cpu.kernel import Kernel
from runner.lowering.cpu.values import Index, Int, Pointer

_TILE_BYTES = 2**12  # Of the input under a tile, without the cells that it shares.
_HALOS = 3  # A tile's side is at least so many times what it shares.
_ITEM_COST = 10_000  # A few microseconds.


@dataclass(frozen=True)
class Pipeline(Kernel):
    """Takes the input and a table, or None, for each stage."""

    input: Shape  # [batch, *spatial, channels]
    border: Border
    stages: tuple[Stage, ...]  # The last can write to the output: a Fold or an Interleave.
    output: Shape  # As a block: [kernels, batch, *spatial, channels]

    def shapes(self, tile: Shape) -> list[Shape]:
        """The shape of the block that each stage reads, and last that of the tile."""
        shapes = [tile]
        for stage in reversed(self.stages):
            shapes.insert(0, stage.source_shape(shapes[0]))
        return shapes

    @cached_property
    def spans(self) -> Shape:
        """Along each axis of a block, the input cells that one output reads."""
        return self.shapes((1,) * len(self.output))[0]

    @cached_property
    def steps(self) -> Shape:
        """The input cells between neighbouring outputs."""
        return tuple(math.prod(stage.slides[axis].stride for stage in self.stages) for axis in range(len(self.output)))

    @cached_property
    def tile(self) -> Shape:
        """A tile's shape: small enough for the nearest cache, but large beside what it shares with its neighbours."""
        tile, (whole, responses, *_) = list(self.output), self.shapes(self.output)
        held = self.input[CHANNELS] * self.cpu.dtype.itemsize * min(responses[KERNELS], 2)
        for axis in range(COLUMNS, -len(tile), -1):
            span, step, length, unit = self.spans[axis], self.steps[axis], self.output[axis], 1
            if reach := self.stages[0].best_reach(axis, span, whole):
                most = (reach - span) // step + 1
            else:
                room = ROW_BYTES if axis == COLUMNS and self.output[ROWS] > 1 else _TILE_BYTES
                if axis == COLUMNS:
                    unit = self.cpu.lanes // math.gcd(self.cpu.lanes, tile[CHANNELS])
                elif axis == ROWS:
                    unit = ROWS_AT_ONCE // math.gcd(ROWS_AT_ONCE, step)
                most = _round_up(ceil_div(max(room // held, int(_HALOS * (span - step)), 1), step), unit)
            tile[axis] = min(_round_up(ceil_div(length, ceil_div(length, most)), unit), length)
            held *= tile[axis] * step
        return tuple(tile)

    @cached_property
    def grid(self) -> Shape:
        return tuple(map(ceil_div, self.output, self.tile))

    @cached_property
    def cost(self) -> float:
        costs = zip([1, *(stage.cost for stage in self.stages)], self.shapes(self.output), strict=True)
        return sum((cost + 2) * math.prod(shape) for cost, shape in costs) / self.cpu.lanes

    @property
    def items(self) -> int:
        return min(math.prod(self.grid), math.ceil(self.cost / _ITEM_COST))

    @property
    def results(self) -> Any:
        return self.array(*self.output[1:CHANNELS], self.output[KERNELS] * self.output[CHANNELS])

    def write(self, code: Code, item: Int, arguments: Any, results: Any) -> None:
        (x, tables), shapes, tiles = arguments, self.shapes(self.tile), math.prod(self.grid)
        y = Block(results, self.output, (1, *strides(self.output[1:], self.output[KERNELS])), is_scratch=False)
        spare = code.lanes * (2 + self.steps[COLUMNS] * self.input[CHANNELS])  # The most that is read past a block.
        with code.loop(item * tiles // self.items, (item + 1) * tiles // self.items) as number:
            corner = [place * size for place, size in zip(unravel(number, self.grid), self.tile, strict=True)]
            block = self._under(x, [at * step for at, step in zip(corner, self.steps, strict=True)], shapes[0], spare)
            for stage, table, shape in zip(self.stages[:-1], tables, shapes[1:], strict=False):
                source, block = block, Block.allocate(code, shape)
                stage.write(code, source, block, table)
            covered = tuple(code.minimum(n - at, size) for n, at, size in zip(y.shape, corner, self.tile, strict=True))
            self.stages[-1].write(code, block, y._replace(start=y.at(corner), shape=covered), None)
        code.scratch(spare)

    def _under(self, x: Pointer, corner: list[Index], shape: Shape, spare: int) -> Block:
        """The input under a tile, which starts at `corner` of the padded input."""
        code, whole = x.code, Block(x, (1, *self.input), (0, *strides(self.input)))
        first = [code.integer(at) - before for at, before in zip(corner, self.border.befores, strict=True)]
        copy = Block.allocate(code, (1, *shape[1:]))
        if self.stages[0].needs_copy:
            self.border.copy(whole, first, copy)
            return copy
        last = [at + size - 1 for at, size in zip(first, copy.shape, strict=True)]
        is_inside = whole.offset(last) < math.prod(self.input) - spare
        for start, end, length in zip(first, last, whole.shape, strict=True):
            is_inside &= (start >= 0) & (end < length)
        with code.when(~is_inside):
            self.border.copy(whole, first, copy)
        pairs = zip(whole.strides, copy.strides, strict=True)
        chosen = tuple(own if own == copied else code.where(is_inside, own, copied) for own, copied in pairs)
        return Block(code.where(is_inside, whole.at(first), copy.start), copy.shape, chosen)


def _round_up(number: int, unit: int) -> int:
    return ceil_div(number, unit) * unit
