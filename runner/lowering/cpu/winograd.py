"""Winograd convolution. An item takes a block of tiles through transform, products and epilogue, all in cache.

The direct kernel then works out the outputs that the guard turns down, over what their tile gave.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

from runner.layers.base import Array
from runner.lowering.cpu import tile
from runner.lowering.cpu.arrays import dot, grid, loops, strides, unravel
from runner.lowering.cpu.blocks import Blocks, Pixels
from runner.lowering.cpu.code import Code, ceil_div
from runner.lowering.cpu.direct import Direct, Operands
from runner.lowering.cpu.geometry import Axis
from runner.lowering.cpu.guard import ChannelScales, Guard, filter_limits
from runner.lowering.cpu.kernel import Kernel
from runner.lowering.cpu.sliding import L2_BYTES, Part
from runner.lowering.cpu.transforms import POINTS, Transforms, transform, transforms
from runner.lowering.cpu.values import Index, Int, Pointer

_LEAST_CHANNELS, _LEAST_COST = 12, 50_000  # Less does not repay the transforms, or compiling them.
_MOST_CELLS, _MOST_GAIN = 216, 6.0  # Of a tile. With more gain, the guard would turn down ordinary data.
_MOST_BYTES = 20 * 2**20  # Of a layer's transformed weights, which are kept beside the others.


def _times(counts: Sequence[Any], factors: Sequence[int]) -> list[Any]:
    return [count * factor for count, factor in zip(counts, factors, strict=True)]


def _sides(axis: Axis) -> list[int]:
    """The outputs that a tile could have along an axis."""
    if axis.stride > 1 or axis.size == 2 or (axis.dilation > 1 and axis.pool > 1):
        return []
    sides = [1] if axis.size == 1 else [cells + 1 - axis.size for cells in POINTS]
    return [side for side in sides if side % axis.pool == 0 and (1 < side <= axis.size + 1 or axis.size == 1)]


def quickest(direct: Direct, *, weights_change: bool, keeps_ties: bool) -> Direct:
    """Winograd's kernel with its best size of tile, if that should beat the direct one."""
    geometry, lanes = direct.geometry, direct.cpu.lanes
    is_wide = geometry.groups == 1 and min(geometry.inputs, geometry.outputs) >= _LEAST_CHANNELS
    hides_ties = keeps_ties and any(axis.dilation > 1 for axis in geometry.axes)  # The guard cannot see those.
    if not is_wide or hides_ties or geometry.taps == 1 or direct.cost < _LEAST_COST:
        return direct
    inputs, outputs = ceil_div(geometry.inputs, lanes), ceil_div(geometry.outputs, lanes)

    def time(tiles: int, cells: int, transforming: int) -> float:
        """An estimate, in multiply-adds of vectors. Fetching a weight overlaps its products in part."""
        weights = cells * geometry.inputs * outputs
        fetch = (24 if weights * direct.cpu.processor.vector_bytes > 8 * L2_BYTES else 8) + 24 * weights_change
        return weights * (max(tiles, fetch) + min(tiles, fetch) / 2) + tiles * cells * transforming

    def winograd_time(kernel: Winograd) -> float:
        return time(
            kernel.tiles_in([axis.length for axis in geometry.axes]), kernel.cells, 12 * inputs + 8 * outputs + 8
        )

    tilings = product(*map(_sides, geometry.axes))
    kernels = [Winograd(direct.cpu, geometry, direct.epilogue, False, sides, keeps_ties) for sides in tilings]
    accurate = (kernel for kernel in kernels if kernel.cells <= _MOST_CELLS and kernel.gain <= _MOST_GAIN)
    usable = (kernel for kernel in accurate if kernel.transformed_bytes <= _MOST_BYTES)
    best = min(usable, key=winograd_time, default=None)
    return best if best and winograd_time(best) < 0.85 * time(geometry.pixels, geometry.taps, 0) else direct


@dataclass(frozen=True)
class WeightTransform(Kernel):
    """From packed weights and their channels' scales: [panels, cells, depth + 1, width], and the guard's limits.

    The spare row keeps the cells' matrices from competing for one place in the cache.
    """

    shape: tuple[int, int, int, int]  # [panels, taps, depth, width]
    tiling: tuple[tuple[int, int], ...]  # (outputs, taps) along each axis

    @property
    def items(self) -> int:
        return self.shape[0] * self.shape[3] // self.cpu.lanes

    @property
    def cost(self) -> float:
        return 8 * self.results[0].size / self.cpu.lanes

    @property
    def results(self) -> Any:
        (panels, _, depth, width), cells = self.shape, math.prod(sum(pair) - 1 for pair in self.tiling)
        return self.array(panels, cells, depth + 1, width), self.array(2, panels * width)

    def write(self, code: Code, item: Int, arguments: Any, results: Any) -> None:
        (panels, taps, depth, width), cells = self.shape, self.results[0].shape[1]
        (panel, vector), matrices = (
            unravel(item, (panels, width // code.lanes)),
            [transforms(*pair) for pair in self.tiling],
        )
        weights, gain = arguments[0] + panel * (taps * depth * width), math.prod(each.gain for each in matrices)
        for place, limit in enumerate(filter_limits(weights + vector * code.lanes, arguments[1], self.shape, gain)):
            results[1].store(limit, place * panels * width + item * code.lanes)
        # For the transform, a panel's items each take a stretch of its rows instead.
        steps, matrix = strides([size for _, size in self.tiling], depth * width), (depth + 1) * width
        with code.loop(vector * (depth * code.lanes), (vector + 1) * (depth * code.lanes), code.lanes) as at:
            to = results[0] + (panel * (cells * matrix) + at)
            transform([each.weights for each in matrices], weights + at, steps, to, matrix)


@dataclass(frozen=True)
class Winograd(Direct):
    sides: tuple[int, ...] = ()  # The outputs of a tile along each axis, which lie `dilation` apart.
    keeps_ties: bool = False  # Equal windows close together give equal sums.

    @property
    def name(self) -> str:
        return "winograd"

    @property
    def tiling(self) -> tuple[tuple[int, int], ...]:
        return tuple((side, axis.size) for side, axis in zip(self.sides, self.geometry.axes, strict=True))

    @property
    def matrices(self) -> list[Transforms]:
        return [transforms(*pair) for pair in self.tiling]

    @property
    def cells(self) -> int:
        return math.prod(len(each.inputs) for each in self.matrices)

    @property
    def gain(self) -> float:
        return math.prod(each.gain for each in self.matrices)

    @property
    def units(self) -> list[int]:
        """The outputs that interleaved tiles fill."""
        return [side * axis.dilation for side, axis in zip(self.sides, self.geometry.axes, strict=True)]

    def tiles_in(self, lengths: Sequence[int]) -> int:
        return math.prod(map(ceil_div, lengths, self.units)) * math.prod(axis.dilation for axis in self.geometry.axes)

    @property
    def transformed_bytes(self) -> int:
        return self.weight_bytes * self.cells // self.geometry.taps

    @property
    def is_heavy(self) -> bool:
        return self.transformed_bytes > 1.25 * L2_BYTES

    @cached_property
    def vectors(self) -> int:
        most = min((self.cpu.registers - 1) // (self.geometry.pool_cells + 1), 6)
        return tile.best_shape(self.cpu, 60, self.geometry.filters, most_vectors=most)[1]

    @property
    def side(self) -> int:
        return 1

    @property
    def split(self) -> int:
        return 1

    @property
    def pitch(self) -> int:
        return ceil_div(super().pitch, self.cpu.lanes) * self.cpu.lanes

    @cached_property
    def blocks(self) -> Blocks:
        tile_bytes = self.cells * (self.pitch + self.width) * self.cpu.dtype.itemsize
        most = max(L2_BYTES // tile_bytes, 16) if self.is_heavy else max(L2_BYTES // 2 // tile_bytes, 6)

        def fits(blocks: Blocks) -> bool:
            return self.tiles_in(blocks.extents) <= (most if blocks.count * self.panels >= 4 else min(most, 8))

        return Blocks.largest(self.geometry.axes, self.units, self.pitch, fits)

    def pack(self, weights: Array, *, swapped: bool, flipped: bool) -> Any:
        packed = super().pack(weights, swapped=swapped, flipped=flipped)
        scales = ChannelScales(self.cpu, packed.shape[1:])(packed)
        return packed, scales, *WeightTransform(self.cpu, packed.shape[1:], self.tiling)(packed, scales)

    def write(self, code: Code, item: Int, arguments: Any, results: Any) -> None:
        operands, part, staged = Operands(*arguments), self.part(item), self.blocks.scratch(code)
        packed, scales, transformed, limits = operands.weights
        tiles, refused, counts = _Tiles(code, self), Pixels(code, self.blocks), code.scratch(2, "int64")
        with code.when(self.is_new_block(item)):
            self.stage(staged, part, operands.x)
            guard = Guard(self.blocks, staged, self.geometry.depth, scales)
            guard.bound_windows(limits, self.panels * self.width, keep_ties=self.keeps_ties)
            self._sort_tiles(part, staged, guard, tiles, refused)
            counts[0], counts[1] = tiles.count.value, refused.count.value
        tiles.count.value, refused.count.value = counts[0], counts[1]
        operands = operands._replace(weights=packed)
        tiles.multiply(transformed, part, (operands.x, results[0], operands.skip))
        self._finish_tiles(part, tiles, operands, results)
        self.convolve(part, 0, refused, staged, operands, results)

    def _output_steps(self) -> list[int]:
        """Pixels between a tile's neighbouring outputs."""
        steps = strides(self.geometry.output_shape[:-1])
        return [step * axis.dilation for step, axis in zip(steps, self.geometry.axes, strict=True)]

    def _sort_tiles(self, part: Part, staged: Pointer, guard: Guard, tiles: "_Tiles", refused: Pixels) -> None:
        """List the outputs that the guard turns down, and transform the inputs of the tiles that have others."""
        code, axes = staged.code, self.geometry.axes
        lengths, first_pixel, steps = self.blocks.outputs(code, part.origin)
        gaps, pools = [axis.dilation for axis in axes], [axis.pool for axis in axes]
        pooled_units = [unit // pool for unit, pool in zip(self.units, pools, strict=True)]
        with loops(code, list(map(ceil_div, lengths, pooled_units))) as unit, loops(code, gaps) as offset:
            corner = [index * size + shift for index, size, shift in zip(unit, pooled_units, offset, strict=True)]
            each_axis = zip(lengths, corner, gaps, self.sides, pools, strict=True)
            counts = [code.minimum(ceil_div(n - at, gap), side // pool) for n, at, gap, side, pool in each_axis]
            start, pixel = dot(_times(corner, pools), strides(self.blocks.shape)), first_pixel + dot(corner, steps)
            error, refused_before = guard.tile_error(start, self.sides), refused.count.value
            with code.when(~guard.passes(start, _times(counts, pools), error)), loops(code, counts) as cell:
                window = start + dot(_times(cell, pools), guard.steps)
                with code.when(~guard.passes(window, pools, error)):
                    refused.append(window * self.pitch, pixel + dot(cell, self._output_steps()))
            is_mostly_refused = (refused.count.value - refused_before) * 2 > math.prod(counts)
            with code.when(~is_mostly_refused):
                tiles.add(staged + start * self.pitch, pixel, counts)
            with code.when(is_mostly_refused):
                refused.count.value = refused_before
                refused.add(counts, start * self.pitch, pixel, steps, gaps)

    def _finish_tiles(self, part: Part, tiles: "_Tiles", operands: Operands, results: Any) -> None:
        code, geometry = operands.weights.code, self.geometry
        sums, steps = code.scratch(math.prod(self.sides) * code.lanes), strides(self.sides, code.lanes)
        pools = [axis.pool for axis in geometry.axes]
        vectors = code.minimum(ceil_div(geometry.filters - part.channel, code.lanes), self.vectors)
        with code.loop(tiles.count.value) as number, code.loop(vectors) as vector:
            channel, (pixel, counts) = part.channel + vector * code.lanes, tiles.outputs(number)
            lanes = geometry.filters - channel if geometry.filters % code.lanes else None
            bias = None if operands.bias is None else operands.bias.load(channel, lanes)
            tiles.transform_back(number, vector, sums)
            with loops(code, counts) as cell:
                first = sums + dot(_times(cell, pools), steps)
                at = (pixel + dot(cell, self._output_steps())) * geometry.outputs + channel
                self.finish([first.load(offset) for offset in grid(pools, steps)], bias, at, lanes, operands, results)


class _Tiles:
    """The tiles of a block that are used, in scratch: their transformed inputs, their products, their places."""

    def __init__(self, code: Code, kernel: Winograd) -> None:
        self._code, self._kernel, most = code, kernel, kernel.tiles_in(kernel.blocks.extents)
        self._rows = tile.best_rows(kernel.cpu, most, kernel.vectors)
        self._groups = ceil_div(most, self._rows)
        # From one cell's matrix to the next. The extra vector keeps them from competing for one place in the cache.
        self._input_step, self._product_step = (
            (self._groups * self._rows * width // code.lanes | 1) * code.lanes for width in (kernel.pitch, kernel.width)
        )
        self._inputs, self._products = (
            code.scratch(kernel.cells * step) for step in (self._input_step, self._product_step)
        )
        self._places = [code.scratch(most, "int64") for _ in range(1 + len(kernel.sides))]
        self.count = code.variable(0)

    def add(self, staged: Pointer, pixel: Index, counts: Sequence[Index]) -> None:
        kernel, number = self._kernel, self.count.value
        for place, value in zip(self._places, (pixel, *counts), strict=True):
            place[number] = value
        steps = [
            step * axis.dilation for step, axis in zip(kernel.blocks.window_steps, kernel.geometry.axes, strict=True)
        ]
        with self._code.loop(0, kernel.geometry.depth, self._code.lanes) as channel:
            to = self._inputs + (number * kernel.pitch + channel)
            transform([each.inputs for each in kernel.matrices], staged + channel, steps, to, self._input_step)
        self.count.value = number + 1

    def outputs(self, number: Index) -> tuple[Int, list[Index]]:
        """A tile's first pixel, and how many pooled outputs it has along each axis."""
        sides = zip(self._places[1:], self._kernel.sides, self._kernel.geometry.axes, strict=True)
        return self._places[0][number], [
            place[number] if side * axis.dilation > 1 else 1 for place, side, axis in sides
        ]

    def multiply(self, weights: Pointer, part: Part, prefetched: Sequence[Any]) -> None:
        code, kernel, depth = self._code, self._kernel, self._kernel.geometry.depth
        pace, matrix = ceil_div(kernel.width, self._groups), (depth + 1) * kernel.width
        with code.loop(kernel.cells) as cell, code.loop(ceil_div(self.count.value, self._rows)) as group:
            kernel.prefetch_next(part, cell * self._groups + group, kernel.cells * self._groups, *prefetched)
            first, own = group * self._rows, weights + (part.panel * kernel.cells + cell) * matrix
            products, inputs = (
                tile.Tile(code, self._rows, kernel.vectors),
                self._inputs + (cell * self._input_step + first * kernel.pitch),
            )
            ahead = (own + (matrix + group * (depth * pace)), pace) if kernel.is_heavy else None
            products.multiply([inputs + row * kernel.pitch for row in range(self._rows)], own, depth, ahead)
            to = self._products + (cell * self._product_step + first * kernel.width)
            for place, value in enumerate(value for row in products.sums() for value in row):
                to.store(value, place * code.lanes)

    def transform_back(self, number: Index, vector: Index, to: Pointer) -> None:
        kernel, lanes = self._kernel, self._code.lanes
        steps = strides([len(each.inputs) for each in kernel.matrices], self._product_step)
        products = self._products + (number * kernel.width + vector * lanes)
        transform([each.outputs for each in kernel.matrices], products, steps, to, lanes)
