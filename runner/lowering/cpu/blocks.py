"""Cutting a convolution's output into blocks, and staging the input that one block reads.

Staging copies that input into scratch, with its padding. From then on nothing has a border: a cell of any window lies
at the window's start plus a fixed offset, and whole vectors may be read past a pixel's last channel.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from runner.lowering.cpu.arrays import copy, dot, fill, grid, loops, prefetch_box, strides, unravel
from runner.lowering.cpu.code import Code, ceil_div
from runner.lowering.cpu.geometry import Axis
from runner.lowering.cpu.values import Index, Int, Pointer, Vector


@dataclass(frozen=True)
class _Staged:
    """One axis of a staged block."""

    inputs: np.ndarray  # Which input each position holds, counted from the block's first window.
    step: int  # Between the windows of neighbouring outputs.
    taps: np.ndarray  # Each tap's position in the first window.

    @staticmethod
    def of(axis: Axis, extent: int) -> "_Staged":
        """A stretch of the input, or else window after window if strides or dilation leave most of it unread."""
        offsets = axis.taps()[1]
        distinct, ranks = np.unique(offsets, return_inverse=True)
        first, end = distinct[0], distinct[-1] + (extent - 1) * axis.step + 1
        if end - first <= extent * len(distinct):
            return _Staged(np.arange(first, end), axis.step, offsets - first)
        return _Staged(np.add.outer(np.arange(extent) * axis.step, distinct).ravel(), len(distinct), ranks)

    @property
    def is_stretch(self) -> bool:
        return bool((np.diff(self.inputs) == 1).all())


@dataclass(frozen=True)
class Blocks:
    axes: tuple[Axis, ...]
    extents: tuple[int, ...]  # The outputs of one block and phase, before pooling.
    pitch: int  # Elements from one staged pixel to the next.

    @staticmethod
    def largest(axes: tuple[Axis, ...], units: Sequence[int], pitch: int, fits: Callable[["Blocks"], bool]) -> "Blocks":
        """Near-equal blocks, in whole `units`. The batch is cut first, then the longest side; rows are kept longer."""
        lengths = [ceil_div(axis.length, unit) for axis, unit in zip(axes, units, strict=True)]
        counts = list(lengths)
        while True:
            blocks = Blocks(axes, tuple(count * unit for count, unit in zip(counts, units, strict=True)), pitch)
            sides = [count * unit if count > 1 else 0.0 for count, unit in zip(counts, units, strict=True)]
            sides[-1] /= 3
            if not any(sides) or (blocks.pixels <= 2**14 and fits(blocks)):
                return blocks
            cut = 0 if sides[0] else sides.index(max(sides))
            counts[cut] = ceil_div(lengths[cut], ceil_div(lengths[cut], counts[cut] * 4 // 5))

    @cached_property
    def staged(self) -> list[_Staged]:
        return [_Staged.of(axis, extent) for axis, extent in zip(self.axes, self.extents, strict=True)]

    @property
    def shape(self) -> list[int]:
        """The sides of a staged block, in pixels."""
        return [len(staged.inputs) for staged in self.staged]

    @property
    def elements(self) -> int:
        return math.prod(self.shape) * self.pitch

    @property
    def pixels(self) -> int:
        return math.prod(self.extents)

    @property
    def counts(self) -> list[int]:
        return [ceil_div(axis.length, extent) for axis, extent in zip(self.axes, self.extents, strict=True)]

    @property
    def count(self) -> int:
        return math.prod(self.counts)

    @property
    def window_steps(self) -> list[int]:
        """Staged elements between the windows of neighbouring outputs, along each axis."""
        return [staged.step * step for staged, step in zip(self.staged, strides(self.shape, self.pitch), strict=True)]

    @property
    def pool_offsets(self) -> list[int]:
        """The offset of each window under a pool from the first."""
        return grid([axis.pool for axis in self.axes], self.window_steps)

    def tap_offsets(self) -> np.ndarray:
        """The offset of each cell of a staged window from its start, in row order."""
        return np.ravel(dot(np.ix_(*(staged.taps for staged in self.staged)), strides(self.shape, self.pitch)))

    def tap_phases(self) -> np.ndarray:
        phases = np.ix_(*(axis.taps()[0] for axis in self.axes))
        return np.ravel(dot(phases, strides([axis.phases for axis in self.axes])))

    def origin(self, block: Index) -> list[Any]:
        return [index * extent for index, extent in zip(unravel(block, self.counts), self.extents, strict=True)]

    def outputs(self, code: Code, origin: Sequence[Index], phase: Index = 0) -> tuple[list[Any], Any, list[int]]:
        """A block's pooled outputs of one phase: how many along each axis, the first one's pixel, and the steps."""
        counts, firsts = [], []
        phases = unravel(phase, [axis.phases for axis in self.axes])
        for axis, start, extent, own in zip(self.axes, origin, self.extents, phases, strict=True):
            is_even = axis.output % axis.phases == 0 and axis.length % extent == 0
            left = extent if is_even else code.minimum(ceil_div(axis.output - own, axis.phases) - start, extent)
            counts.append(left // axis.pool)
            firsts.append(start // axis.pool * axis.phases + own)
        steps = strides([axis.output // axis.pool for axis in self.axes])
        return counts, dot(firsts, steps), [step * axis.phases for step, axis in zip(steps, self.axes, strict=True)]

    def scratch(self, code: Code) -> Pointer:
        """Room for a staged block, and for reading some pixels or vectors too far."""
        return code.scratch(self.elements + code.lanes * (self.pitch + 8))

    def stage(
        self,
        staged: Pointer,
        x: Any,
        origin: Sequence[Index],
        total: int,
        first: Index,
        channels: Index,
        outside: float,
    ) -> None:
        """Copy so many `channels` of each pixel's `total`, from the `first` on. Padding gets the value `outside`."""
        (x, winners), code = x if isinstance(x, tuple) else (x, None), staged.code
        starts = [start * axis.step for start, axis in zip(origin, self.axes, strict=True)]
        # Where a row is one stretch of memory on both sides, it is copied as one.
        is_whole = isinstance(channels, int) and self.pitch == channels == total
        by_rows, padding = is_whole and self.staged[-1].is_stretch and winners is None, code.vector(outside)
        outer = len(self.axes) - by_rows
        with loops(code, self.shape[:outer]) as position:
            to, inside = staged + dot(position, strides(self.shape, self.pitch)[:outer]), code.integer(0).equals(0)
            pixel = cell = code.integer(0)
            for axis, layout, start, index in zip(self.axes, self.staged, starts, position, strict=False):
                read = index + int(layout.inputs[0]) if layout.is_stretch else code.constants(layout.inputs)[index]
                source, length = code.integer(start + read), axis.input // axis.unpool
                pixel, cell = pixel * length + source // axis.unpool, cell * axis.unpool + source % axis.unpool
                inside &= source.within(length * axis.unpool)
            if by_rows:
                start, length = starts[-1] + int(self.staged[-1].inputs[0]), self.shape[-1]
                ends = (code.maximum(code.minimum(edge - start, length), 0) for edge in (0, self.axes[-1].input))
                low, high = (code.where(inside, each * total, 0) for each in ends)
                fill(to, low, padding)
                copy(to + low, high - low, (x + ((pixel * self.axes[-1].input + start) * total + low)).load)
                fill(to + high, length * total - high, padding)
                return
            at = pixel * total + first
            with code.when(inside):
                copy(to, channels, (x + at).load if winners is None else partial(_if_won, x + at, winners + at, cell))
            with code.when(~inside):
                fill(to, channels, padding)

    def prefetch_input(self, x: Pointer, origin: Sequence[Index], total: int, turn: Index, turns: int) -> None:
        """Start to fetch a share of what `stage` will read."""
        if all(staged.is_stretch for staged in self.staged) and all(axis.unpool == 1 for axis in self.axes):
            starts = zip(origin, self.axes, self.staged, strict=True)
            corner = [start * axis.step + int(staged.inputs[0]) for start, axis, staged in starts]
            prefetch_box(x, strides([axis.input for axis in self.axes], total), corner, self.shape, turn, turns)

    def prefetch_output(self, y: Pointer, origin: Sequence[Index], total: int, turn: Index, turns: int) -> None:
        """The same, for the block's part of an array that is shaped like the output."""
        corner, shape = (
            [n // axis.pool * axis.phases for n, axis in zip(each, self.axes, strict=True)]
            for each in (origin, self.extents)
        )
        prefetch_box(y, strides([axis.output // axis.pool for axis in self.axes], total), corner, shape, turn, turns)


def _if_won(dy: Pointer, winners: Pointer, cell: Int, at: Index, lanes: "Index | None") -> Vector:
    return dy.code.where(winners.load(at, lanes).equals(dy.code.splat(cell)), dy.load(at, lanes), 0)


class Pixels:
    """A list of a block's outputs, in scratch: where each one's window is staged, and which pixel it is."""

    def __init__(self, code: Code, blocks: Blocks) -> None:
        self.code, self._blocks = code, blocks
        self._windows, self._pixels = (code.scratch(blocks.pixels, "int64") for _ in range(2))
        self.count = code.variable(0)

    def add(
        self, counts: Sequence[Index], window: Index, pixel: Index, steps: Sequence[int], gaps: Sequence[int]
    ) -> None:
        """A box of outputs, from its first one on. Along each axis they lie `gaps` apart."""
        pooled = [step * axis.pool for step, axis in zip(self._blocks.window_steps, self._blocks.axes, strict=True)]
        with loops(self.code, counts) as cell:
            cell = [index * gap for index, gap in zip(cell, gaps, strict=True)]
            self.append(window + dot(cell, pooled), pixel + dot(cell, steps))

    def append(self, window: Index, pixel: Index) -> None:
        at = self.count.value
        self._windows[at], self._pixels[at] = window, pixel
        self.count.value = at + 1

    def add_block(self, origin: Sequence[Index], phase: Index = 0, side: int = 1) -> None:
        """List a whole block's outputs, with one entry for every `side` of them along the last axis."""
        (*counts, last), first, steps = self._blocks.outputs(self.code, origin, phase)
        self.add([*counts, last // side], 0, first, steps, [1] * len(counts) + [side])

    def window(self, entry: Index) -> Any:
        return self._windows[entry]

    def pixel(self, entry: Index) -> Any:
        return self._pixels[entry]

    @contextmanager
    def in_groups(self, size: int) -> Iterator[list[Any]]:
        """Loops over the entries, `size` at a time. The last group is filled with repeats."""
        count = self.count.value
        with self.code.loop(0, count, size) as first:
            yield [first, *(self.code.minimum(first + row, count - 1) for row in range(1, size))]
