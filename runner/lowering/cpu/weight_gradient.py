"""The gradient of a convolution's weights: the register tile again, with pixels as the terms of its sums."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from runner.layers.base import Array
from runner.lowering.cpu import tile
from runner.lowering.cpu.arrays import unravel
from runner.lowering.cpu.blocks import Blocks, Pixels
from runner.lowering.cpu.code import Code, ceil_div
from runner.lowering.cpu.geometry import Geometry
from runner.lowering.cpu.kernel import THREAD_COST
from runner.lowering.cpu.packing import Unpacking
from runner.lowering.cpu.processor import Cpu
from runner.lowering.cpu.sliding import L1_BYTES, L2_BYTES, Part, Sliding
from runner.lowering.cpu.values import Index, Int, Pointer, Vector

_ITEMS = 16
_BLOCKS_IN_A_SUM = 1024  # More would let rounding grow.
_SHORT_RUN = 6  # A tile takes several runs that are shorter than this.


def weight_gradient(cpu: Cpu, geometry: Geometry, x: Array, dy: Array, winners: Array | None, flipped: bool) -> Array:
    """The gradient in PyTorch's order. `dy` is the cotangent of the sums, or with `winners`, of their max pool."""
    kernel = WeightGradient(cpu, geometry)
    if winners is not None and geometry.groups == 1:
        kernel = min(kernel, WinnersGradient(cpu, geometry), key=lambda each: each.cost)
    return kernel.unpacking(flipped)(kernel(x, dy, winners))


@dataclass(frozen=True)
class WeightGradient(Sliding):
    """An item sums over a slice of the blocks, for a chunk of the input channels and a panel of filters."""

    @cached_property
    def chunk(self) -> int:
        """The input channels of one item: so few that its sums stay in cache."""
        depth, most = self.geometry.depth, max(min(1152 // self.geometry.taps, 256), 16)
        return next((count for count in range(min(depth, most), most // 4, -1) if depth % count == 0), depth)

    @cached_property
    def vectors(self) -> int:
        return tile.best_shape(self.cpu, self.geometry.taps * self.chunk, self.geometry.filters)[1]

    def fits(self, blocks: Blocks) -> bool:
        size = self.cpu.dtype.itemsize
        is_cached = blocks.pixels * self.width * size <= L1_BYTES and blocks.elements * size <= L2_BYTES // 2
        return is_cached or blocks.pixels <= 16

    @cached_property
    def item_shape(self) -> tuple[int, int, int]:
        """(slices, chunks, panels of all sets). Each slice costs a copy of the weights, so it needs many pixels."""
        chunks, panels = ceil_div(self.geometry.depth, self.chunk), self.geometry.sets * self.panels
        wanted = min(_ITEMS / (chunks * panels), self.cost / THREAD_COST, self.geometry.pixels / 128)
        slices = min(2 ** math.ceil(math.log2(max(wanted, 1))), self.blocks.count)
        return max(slices, ceil_div(self.blocks.count, _BLOCKS_IN_A_SUM)), chunks, panels

    @property
    def items(self) -> int:
        return math.prod(self.item_shape)

    def unpacking(self, flipped: bool) -> Unpacking:
        return Unpacking.of(self, swapped=False, flipped=flipped, slices=self.item_shape[0])

    @property
    def results(self) -> Any:
        return self.array(self.item_shape[0], *self.unpacking(False).packed_shape)

    def write(self, code: Code, item: Int, arguments: Any, results: Any) -> None:
        blocks, (slices, _, panels), (x, dy, winners) = self.blocks, self.item_shape, arguments
        own_slice, chunk, panel = unravel(item, self.item_shape)
        first, end = own_slice * blocks.count // slices, (own_slice + 1) * blocks.count // slices
        with code.loop(first, end) as block:
            part, staged, pixels = self.part(block * panels + panel), blocks.scratch(code), Pixels(code, blocks)
            self.stage(staged, part, x, chunk=chunk)
            pixels.add_block(part.origin)
            sums = _Sums(
                results + own_slice * (self.results.size // slices),
                block > first,
                code.constants(np.zeros(max(self.width, self.chunk))),
            )
            self.accumulate(part, chunk, pixels, staged, dy, winners, sums)

    @contextmanager
    def each_vector(self, part: Part, pixels: Pixels, *arrays: Pointer | None) -> Iterator[tuple[Any, ...]]:
        """Loops over the listed pixels. Yields the entry, and what `arrays` hold for each of its vectors."""
        with pixels.code.loop(pixels.count.value) as entry:
            at = pixels.pixel(entry) * self.geometry.outputs + part.channel
            places = [(at + vector * self.cpu.lanes, lanes) for vector, lanes in enumerate(part.lanes)]
            yield entry, [[None if each is None else each.load(*place) for each in arrays] for place in places]

    def accumulate(
        self, part: Part, chunk: Index, pixels: Pixels, staged: Pointer, dy: Pointer, winners: Any, sums: "_Sums"
    ) -> None:
        code, geometry, cells = staged.code, self.geometry, self.blocks.pool_offsets
        gathered = code.scratch(self.blocks.pixels * self.width)
        with self.each_vector(part, pixels, dy, winners) as (entry, vectors):
            for cell in range(len(cells)):
                for vector, (value, winner) in enumerate(vectors):
                    own = value if winner is None else code.where(winner.equals(cell), value, 0)
                    gathered.store(own, (entry * len(cells) + cell) * self.width + vector * code.lanes)
        # A run of weights reads one stretch of each window, so its rows of a tile need one address.
        taps = self.adjacent_taps if self.chunk == geometry.depth else 1
        offsets, run = self.blocks.tap_offsets()[::taps], taps * self.chunk
        length = run if run < _SHORT_RUN else tile.best_rows(self.cpu, run, self.vectors)
        runs = tile.best_rows(self.cpu, len(offsets), self.vectors, length) if run < _SHORT_RUN else 1
        panel = (part.set * self.panels + part.panel) * geometry.taps
        with code.loop(0, len(offsets), runs) as first_run, code.loop(0, run, length) as first:
            numbers = [code.minimum(first_run + place, len(offsets) - 1) for place in range(runs)]
            starts = [staged + (code.constants(offsets)[number] + first) for number in numbers]
            products = tile.Tile(code, runs * length, self.vectors)
            with code.loop(pixels.count.value) as entry:
                windows = [start + pixels.window(entry) for start in starts]
                for cell, offset in enumerate(cells):
                    rows = [window + (offset + row) for window in windows for row in range(length)]
                    factors = gathered + (entry * len(cells) + cell) * self.width
                    products.add(rows, 0, factors, lanewise=geometry.is_depthwise)
            for (place, row), values in zip(np.ndindex(runs, length), products.sums(), strict=True):
                is_run = len(offsets) % runs == 0 or first_run + place < len(offsets)
                with code.when(is_run & (run % length == 0 or first + row < run)):
                    weight = (panel + numbers[place] * taps) * geometry.depth + chunk * self.chunk + first + row
                    sums.add(values, weight * self.width)


@dataclass(frozen=True)
class WinnersGradient(WeightGradient):
    """Behind a max pool, only the winning windows count. Each filter has its own, so the lanes are input channels."""

    @cached_property
    def chunk(self) -> int:
        vectors = ceil_div(self.geometry.depth, self.cpu.lanes)
        most = min(max((self.cpu.registers - 4) // self.geometry.taps, 1), 4)
        return next(count for count in range(most, 0, -1) if vectors % count == 0) * self.cpu.lanes

    @property
    def pitch(self) -> int:
        return self.chunk

    @property
    def cost(self) -> float:
        geometry = self.geometry
        vectors = geometry.taps * ceil_div(geometry.depth, self.cpu.lanes)
        return geometry.pixels // geometry.pool_cells * geometry.filters * (1.3 * vectors + 4)

    def fits(self, blocks: Blocks) -> bool:
        return blocks.elements * self.cpu.dtype.itemsize <= 1.25 * L1_BYTES or blocks.pixels <= 64

    def unpacking(self, flipped: bool) -> Unpacking:
        sizes = (1, self.geometry.depth, self.geometry.filters, self.geometry.taps, self.chunk)
        return Unpacking(self.cpu, *sizes, swapped=True, flipped=flipped, slices=self.item_shape[0])

    def accumulate(
        self, part: Part, chunk: Index, pixels: Pixels, staged: Pointer, dy: Pointer, winners: Any, sums: "_Sums"
    ) -> None:
        code, geometry, offsets = staged.code, self.geometry, self.blocks.tap_offsets()
        entries = self.blocks.pixels // geometry.pool_cells
        gathered, windows = (code.scratch(entries * self.width, dtype) for dtype in (None, "uint32"))
        with self.each_vector(part, pixels, dy, winners) as (entry, vectors):
            for vector, (value, winner) in enumerate(vectors):
                shift = code.vector(0)
                for cell, offset in enumerate(self.blocks.pool_offsets):
                    shift = code.where(winner.equals(cell), offset, shift)
                gathered.store(value, entry * self.width + vector * code.lanes)
                windows.store(shift, entry * self.width + vector * code.lanes)
        vectors = self.chunk // code.lanes
        passes = np.array_split(range(geometry.taps), ceil_div(geometry.taps * vectors, self.cpu.registers - 4))
        with code.loop(code.minimum(geometry.filters - part.channel, self.width)) as own:
            for taps in passes:
                totals = [[code.variable(0.0) for _ in range(vectors)] for _ in taps]
                with code.loop(pixels.count.value) as entry:
                    at = entry * self.width + own
                    window, factor = staged + (pixels.window(entry) + windows[at]), gathered.broadcast(at)
                    for tap, row in zip(taps, totals, strict=True):
                        for vector, total in enumerate(row):
                            total.value = window.load(offsets[tap] + vector * code.lanes).fma(factor, total.value)
                for tap, row in zip(taps, totals, strict=True):
                    weight = (chunk * geometry.taps + int(tap)) * geometry.filters + part.channel + own
                    sums.add([total.value for total in row], weight * self.chunk)


@dataclass(frozen=True)
class _Sums:
    """One slice's gradient."""

    start: Pointer
    has_begun: Any  # Until then it holds nothing.
    zeros: Pointer

    def add(self, values: list[Vector], at: Index) -> None:
        code, to = self.start.code, self.start + at
        before = code.where(self.has_begun, to, self.zeros)
        for place, value in enumerate(values):
            to.store(before.load(place * code.lanes) + value, place * code.lanes)
