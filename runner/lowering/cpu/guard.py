"""Deciding, window by window, whether Winograd's rounding keeps within the accuracy rule.

The rule allows a cell an error of 1e-4 S, where S is the sum of |weight x value| over its window. Winograd's error
follows the whole tile instead. So a window passes if a lower bound on its S, its floor, outweighs that error.

The bound: for any small t, S >= t |x|_1 - |max(t - |w|, 0)|_2 |x|_2. The second term is the most that the values can
lose by falling on the weights under t, so pruned filters, and windows ruled by one value, fail. Each channel's values
and weights are first rescaled in opposite ways, which leaves S as it is, so that all channels' weights are alike.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import product
from typing import Any

import numpy as np

from runner.lowering.cpu.arrays import dot, grid, loops, strides
from runner.lowering.cpu.blocks import Blocks
from runner.lowering.cpu.code import Code, ceil_div
from runner.lowering.cpu.kernel import Kernel
from runner.lowering.cpu.values import Bool, Index, Int, Pointer, Vector

_TOLERANCE, _ROUNDING = 1e-4, 2.0**-24  # float64 gets the same guard, and so is as much more accurate as it should be.
_SMALL = 0.08  # t, as a share of a filter's mean weight.
_MARGIN = 2.0  # On the typical error. The bound itself is 5 to 50 times below S, which covers the rarer ones.
_ALIKE = 1e-4  # Weights that differ by a smaller share round alike.
_HARMLESS_REPEATS, _REPEAT_MARGIN = 0.5, 4  # For each weight. Those that were stored in 16 bits recur by chance.
_PARALLEL_MARGIN = 7  # For a filter whose channels are all multiples of one kernel.
_TINY_WEIGHT, _TINY_SQUARE, _HUGE = 1e-18, 1e-30, 1e38


def _sum(vectors: Sequence[Vector]) -> Vector:
    return reduce(Vector.__add__, vectors)


def _across_lanes(combine: Callable[[Vector, Vector], Vector], vectors: Sequence[Vector]) -> Vector:
    """Lane i of the result folds all the lanes of vector i, each in the same order."""
    while vectors[1:]:
        evens, odds = (range(first, 2 * vectors[0].code.lanes, 2) for first in (0, 1))
        pairs = list(zip(vectors[::2], vectors[1::2], strict=True))
        vectors = [combine(a.shuffle(b, evens), a.shuffle(b, odds)) for a, b in pairs]
    return vectors[0]


def _lane_sums(code: Code, count: int, terms: Callable[[Index], Sequence[Vector]]) -> list[Vector]:
    """For each of `count` quantities, a vector whose lane i is the sum over the lanes of `terms(i)`."""
    held = code.scratch(code.lanes * count * code.lanes)
    with code.loop(code.lanes) as lane:
        for place, term in enumerate(terms(lane)):
            held.store(term, (lane + place * code.lanes) * code.lanes)
    starts = np.arange(count * code.lanes).reshape(count, -1) * code.lanes
    return [_across_lanes(Vector.__add__, [held.load(start) for start in row]) for row in starts]


@dataclass(frozen=True)
class ChannelScales(Kernel):
    """The mean magnitude of each input channel's packed weights."""

    shape: tuple[int, int, int, int]  # [panels, taps, depth, width]

    @property
    def items(self) -> int:
        return ceil_div(self.shape[2], self.cpu.lanes)

    @property
    def cost(self) -> float:
        return 2 * math.prod(self.shape) / self.cpu.lanes

    @property
    def results(self) -> Any:
        return self.array(self.items * self.cpu.lanes)

    def write(self, code: Code, item: Int, arguments: Any, results: Any) -> None:
        panels, taps, depth, width = self.shape

        def magnitudes(lane: Index) -> list[Vector]:
            start, total = arguments[0] + code.minimum(item * code.lanes + lane, depth - 1) * width, code.variable(0.0)
            with code.loop(panels * taps) as row, code.loop(0, width, code.lanes) as at:
                total.value += abs(start.load(row * (depth * width) + at))
            return [total.value]

        (totals,) = _lane_sums(code, 1, magnitudes)
        results.store(totals / (panels * taps * width) + _TINY_WEIGHT, item * code.lanes)


def filter_limits(weights: Pointer, scales: Pointer, shape: Sequence[int], gain: float) -> tuple[Vector, Vector]:
    """For a vector of packed filters: by how much |x|_1 must exceed the norms of its window, and of its tile."""
    code, (_, taps, depth, width) = weights.code, shape
    total, repeats, likeness, shortfall, peak = (code.variable(0.0) for _ in range(5))

    def kernel(channel: Index) -> list[Vector]:
        return [(weights + channel * width).load(tap * depth * width) for tap in range(taps)]

    def magnitudes(channel: Index) -> list[Vector]:
        return list(map(abs, kernel(channel)))

    # Each channel is compared with one other, at all sorts of distances, to estimate how alike they are.
    partners = code.constants((np.arange(depth) + 1 + np.arange(depth) ** 2 % (depth - 1)) % depth)
    with code.loop(depth) as channel:
        sizes = magnitudes(channel)
        total.value += (_sum(sizes) + taps * _TINY_WEIGHT) / scales.broadcast(channel)
        pairs = zip(sizes, magnitudes(partners[channel]), strict=True)
        repeats.value += _sum([code.where(abs(own - other) < own * _ALIKE, 1, 0) for own, other in pairs])
        likeness.value += _squared_cosine(kernel(channel), kernel(partners[channel]))
    per_small = taps * depth / _SMALL / total.value
    with code.loop(depth) as channel:
        factor = per_small / scales.broadcast(channel)
        sizes = [(size + _TINY_WEIGHT) * factor for size in magnitudes(channel)]
        shortfall.value += _sum([below * below for below in ((1 - size).at_least(0) for size in sizes)])
        peak.value = _sum([size * size for size in sizes]).at_least(peak.value)
    # The transforms round, and so does each addition over the channels, whose terms may all have one sign.
    error = _MARGIN * _ROUNDING * gain * (1.7 + depth / 36)
    # Equal terms, as from constant weights, all round the same way, so their errors add up in full.
    copies = (repeats.value / taps - _HARMLESS_REPEATS).at_least(0).fma(_REPEAT_MARGIN, 1)
    # Where the channels share one shape, their terms agree in sign and their small weights fall on the same pixel.
    # Then the error is at its largest just as S is near its bound. Unrelated kernels have a likeness of 1 / taps.
    parallel = ((likeness.value * (taps / depth) - 1) / (taps - 1)).at_least(0)
    margin = (parallel * parallel).fma(_PARALLEL_MARGIN, 1)
    return shortfall.value.sqrt(), (peak.value * copies).sqrt() * margin * (error / _TOLERANCE)


def _squared_cosine(first: Sequence[Vector], second: Sequence[Vector]) -> Vector:
    """Of the angle between two kernels. It is 0 if one is all zeros."""

    def scaled(kernel: Sequence[Vector]) -> list[Vector]:
        factor = 1 / (_sum(list(map(abs, kernel))) + _TINY_WEIGHT)  # So that no square overflows or vanishes.
        return [weight * factor for weight in kernel]

    def inner(left: Sequence[Vector], right: Sequence[Vector]) -> Vector:
        return _sum([one * other for one, other in zip(left, right, strict=True)])

    first, second = scaled(first), scaled(second)
    both = inner(first, second)
    return both * both / (inner(first, first) * inner(second, second) + _TINY_SQUARE)


class Guard:
    """Measures a staged block, and then judges its windows."""

    def __init__(self, blocks: Blocks, staged: Pointer, depth: int, scales: Pointer) -> None:
        code, count = staged.code, math.prod(blocks.shape)
        self._code, self._blocks, self._count = code, blocks, count
        # Staged pixels between a tile's neighbouring windows.
        self.steps = [step * axis.dilation for step, axis in zip(strides(blocks.shape), blocks.axes, strict=True)]
        self._sums, self._squares, self._floors, self._energies = (code.scratch(count + code.lanes) for _ in range(4))

        def norms(pixel: Pointer) -> list[Vector]:
            total, squares, whole = code.variable(0.0), code.variable(0.0), depth // code.lanes * code.lanes

            def add(at: Index, lanes: int | None) -> None:
                size = abs(pixel.load(at, lanes)) * scales.load(at)
                total.value, squares.value = total.value + size, size.fma(size, squares.value)

            with code.loop(0, whole, code.lanes) as at:
                add(at, None)
            if whole < depth:
                add(whole, depth - whole)
            return [total.value, squares.value]

        with code.loop(0, count, code.lanes) as first:
            sums, squares = _lane_sums(code, 2, lambda lane: norms(staged + (first + lane) * blocks.pitch))
            self._sums.store(sums, first)
            self._squares.store(squares + sums.at_most(_TINY_SQUARE), first)  # Or faint values would count as none.

    def bound_windows(self, limits: Pointer, filters: int, *, keep_ties: bool) -> None:
        """`limits` holds the two results of `filter_limits`, each for `filters` filters, which fill whole vectors."""
        code, taps = self._code, self._blocks.tap_offsets() // self._blocks.pitch
        worst = [code.variable(0.0), code.variable(0.0)]
        with code.loop(0, filters, code.lanes) as at:
            for place, each in enumerate(worst):
                each.value = each.value.maximum(limits.load(place * filters + at))
        by_window, self._by_tile = (each.value.largest_lane() for each in worst)
        with code.loop(0, self._count - taps[-1], code.lanes) as first:
            sums, squares = self._sums + first, self._squares + first
            total, energy = (_sum([each.load(tap) for tap in taps]) for each in (sums, squares))
            floor = total - by_window * energy.sqrt()
            self._floors.store(code.where(self._may_tie(sums), floor.at_most(0), floor) if keep_ties else floor, first)
            self._energies.store(energy, first)

    def _may_tie(self, sums: Pointer) -> Bool:
        """A window that equals one close by must give the same sum, or a max pool's gradient could go to the wrong one.

        Such a window repeats itself at the same distance, so one pair of its cells tells.
        """
        axes, steps = self._blocks.axes, strides(self._blocks.shape)
        centre = dot([axis.size // 2 for axis in axes], steps)
        shifts = [dot(shift, steps) for shift in product(*((-1, 0, 1) if axis.size > 1 else (0,) for axis in axes))]
        pairs = [(0, shift) for shift in shifts if shift > 0]
        pairs += [(-step, step) for step, axis in zip(steps, axes, strict=True) if axis.size > 1]
        first, *others = (sums.load(centre + a).equals(sums.load(centre + b)) for a, b in pairs)
        for other in others:
            first |= other
        return first

    def tile_error(self, start: Index, sides: Sequence[int]) -> Vector:
        """The least floor that makes a window safe, in the tile at a staged pixel with `sides` windows on each axis."""
        # The windows at its corners cover the tile.
        reaches = [step * (side - 1) for step, side in zip(self.steps, sides, strict=True)]
        energies = [(self._energies + start).broadcast(at) for at in grid([min(side, 2) for side in sides], reaches)]
        return self._by_tile * _sum(energies).sqrt()

    def passes(self, start: Index, counts: Sequence[Index], error: Vector) -> Bool:
        """Whether every window is safe in a box of a tile, with so many along each axis."""
        code, lowest = self._code, self._code.variable(_HUGE)
        with loops(code, counts) as cell:
            lowest.value = lowest.value.at_most(self._floors.broadcast(start + dot(cell, self.steps)))
        return (lowest.value >= error).any()
