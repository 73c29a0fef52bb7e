"""The gradient of a convolution's weights: the register tile again, with pixels as the terms of its sums."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from runner.layers.base import Array
from runner.lowering.cpu import tile
from runner.lowering.cpu.blocks import Blocks, Pixels, unravel
from runner.lowering.cpu.code import Code, ceil_div
from runner.lowering.cpu.kernel import THREAD_COST
from runner.lowering.cpu.packing import Unpacking
from runner.lowering.cpu.sliding import L1_BYTES, L2_BYTES, Part, Sliding
from runner.lowering.cpu.values import Index, Int, Pointer

_ITEMS = 32
_BLOCKS_IN_A_SUM = 1024  # More would let rounding grow.


@dataclass(frozen=True)
class WeightGradient(Sliding):
    """Takes the input and the output's cotangent. An item sums over a slice of the blocks, for a chunk of a panel."""

    @cached_property
    def chunk(self) -> int:
        """The input channels of one item, whose sums stay in cache."""
        depth, most = self.geometry.depth, max(min(1152 // self.geometry.taps, 256), 16)
        return next((count for count in range(min(depth, most), most // 4, -1) if depth % count == 0), depth)

    @cached_property
    def vectors(self) -> int:
        return tile.best_shape(self.cpu, self.geometry.taps * self.chunk, self.geometry.filters)[1]

    @cached_property
    def rows(self) -> int:
        return tile.best_rows(self.cpu, self.geometry.taps * self.chunk, self.vectors)

    @cached_property
    def blocks(self) -> Blocks:
        axes, size = self.geometry.merged_axes(), self.cpu.dtype.itemsize

        def fits(blocks: Blocks) -> bool:
            is_cached = blocks.pixels * self.width * size <= L1_BYTES and blocks.elements * size <= L2_BYTES // 2
            return is_cached or blocks.pixels <= 16

        return Blocks.largest(axes, [axis.pool for axis in axes], self.pitch, fits)

    @cached_property
    def _item_shape(self) -> tuple[int, int, int]:
        """(slices, chunks, panels of all sets). Each slice costs a copy of the weights, so it needs many pixels."""
        chunks, panels = self.geometry.depth // self.chunk, self.geometry.sets * self.panels
        wanted = min(_ITEMS / (chunks * panels), self.cost / THREAD_COST, self.geometry.pixels / 256)
        each = min(ceil_div(self.blocks.count, max(int(wanted), 1)), _BLOCKS_IN_A_SUM)
        return ceil_div(self.blocks.count, each), chunks, panels

    @property
    def items(self) -> int:
        slices, chunks, panels = self._item_shape
        return slices * chunks * panels

    @property
    def results(self) -> Any:
        slices, _, panels = self._item_shape
        return self.array(slices, panels, self.geometry.taps, self.geometry.depth, self.width)

    def unpacked(self, *arguments: Array, flipped: bool) -> Array:
        """The gradient in PyTorch's order."""
        return Unpacking.of(self, swapped=False, flipped=flipped, slices=self._item_shape[0])(self(*arguments))

    def write(self, code: Code, item: Int, arguments: Any, results: Any) -> None:
        geometry, blocks, (slices, _, panels) = self.geometry, self.blocks, self._item_shape
        own_slice, chunk, panel = unravel(item, self._item_shape)
        sums = (
            results
            + ((own_slice * panels + panel) * (geometry.taps * geometry.depth) + chunk * self.chunk) * self.width
        )
        with code.loop(geometry.taps) as tap, code.loop(0, self.chunk * self.width, code.lanes) as at:
            sums.store(code.vector(0), tap * (geometry.depth * self.width) + at)
        with code.loop(own_slice * blocks.count // slices, (own_slice + 1) * blocks.count // slices) as block:
            part, staged, pixels = self.part(block * panels + panel), blocks.scratch(code), Pixels(code, blocks)
            self.stage(staged, part, arguments[0] + chunk * self.chunk)
            pixels.add_block(part.origin)
            self.accumulate(part, pixels, staged, arguments[1:], sums)

    def gather(self, part: Part, pixels: Pixels, array: Pointer) -> Pointer:
        """The panel's channels of each listed pixel, side by side in scratch."""
        code, gathered = array.code, array.code.scratch(self.blocks.pixels * self.width)
        with code.loop(pixels.count.value) as entry:
            source = array + (pixels.pixel(entry) * self.geometry.outputs + part.channel)
            for vector, lanes in enumerate(part.lanes):
                gathered.store(source.load(vector * code.lanes, lanes), entry * self.width + vector * code.lanes)
        return gathered

    def accumulate(self, part: Part, pixels: Pixels, staged: Pointer, cotangents: Any, sums: Pointer) -> None:
        code, geometry, count = staged.code, self.geometry, self.geometry.taps * self.chunk
        dy, offsets = self.gather(part, pixels, cotangents[0]), code.constants(self.blocks.tap_offsets())
        with code.loop(0, count, self.rows) as first:
            numbers: list[Index] = [code.minimum(first + row, count - 1) for row in range(self.rows)]
            places = [unravel(number, (geometry.taps, self.chunk)) for number in numbers]
            rows = [staged + (offsets[tap] + channel) for tap, channel in places]
            products = tile.Tile(code, self.rows, self.vectors)
            with code.loop(pixels.count.value) as entry:
                products.add(rows, pixels.window(entry), dy + entry * self.width, lanewise=geometry.is_depthwise)
            for row, ((tap, channel), vectors) in enumerate(zip(places, products.sums(), strict=True)):
                to = sums + (tap * geometry.depth + channel) * self.width
                with code.when(count % self.rows == 0 or first + row < count):
                    for vector, value in enumerate(vectors):
                        to.store(to.load(vector * code.lanes) + value, vector * code.lanes)
