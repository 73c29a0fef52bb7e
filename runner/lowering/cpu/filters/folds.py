"""Maxima and sums along one axis. Pools, strides along a row and the copy to the output are all made of these."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

from runner.lowering.cpu.arrays import loops, transpose
from runner.lowering.cpu.code import Code
from runner.lowering.cpu.filters.stage import CHANNELS, COLUMNS, KERNELS, ROW_BYTES, Block, Stage
from runner.lowering.cpu.values import Index, Int, Pointer, Vector

Functions = tuple[Callable[[Vector], Vector], ...]  # Of each value alone, in turn. They are hashable.
_UNROLLED_CELLS = 4


@dataclass(frozen=True)
class Fold(Stage):
    """At most one of its slides is larger than one cell."""

    takes_maximum: bool = False
    before: Functions = ()
    after: Functions = ()

    def write(self, code: Code, source: Block, target: Block, table: Any) -> None:
        # A row of the target is so many groups of values, such as pixels of channels, each with a step in the source.
        steps = [slide.stride * stride for slide, stride in zip(self.slides, source.strides, strict=True)]
        lines, groups, group_step, size, step = target.shape[:COLUMNS], target.row_length, steps[CHANNELS], 1, 0
        if target.strides[CHANNELS] > 1:  # The output has each channel's kernels side by side.
            lines, size, step = (1, *lines[1:]), target.shape[KERNELS], steps[KERNELS]
        elif steps[COLUMNS] != target.shape[CHANNELS] * steps[CHANNELS]:  # Pixels are skipped.
            (groups, size), (group_step, step) = target.shape[COLUMNS:], steps[COLUMNS:]
        at_once, width, length = max(code.lanes // size, 1), min(size, code.lanes), groups * size
        offsets = [group * group_step + place * step for group in range(at_once) for place in range(width)]

        with loops(code, lines) as index:
            line, row = self.window(source, index), target.at(index)
            with code.loop(0, groups, at_once) as group, code.loop(0, size, width) as place:
                place = code.minimum(place, size - width)
                value = self._fold(source._replace(start=line + group * group_step + place * step), offsets)
                _store(target._replace(start=row), value, group * size + place, length)

    def _fold(self, windows: Block, offsets: Sequence[int]) -> Vector:
        code, combine = windows.start.code, Vector.maximum if self.takes_maximum else Vector.__add__
        slide, stride = max(zip(self.slides, windows.strides, strict=True), key=lambda pair: pair[0].size)
        gap = slide.dilation * stride

        def cell(shift: Index) -> Vector:
            # A shift that is known goes into the shuffles, so that neighbouring cells share their loads.
            start, shift = (windows.start + shift, 0) if isinstance(shift, Int) else (windows.start, shift)
            return _apply(self.before, _pick(start, [shift + offset for offset in offsets]))

        if slide.size <= _UNROLLED_CELLS:
            return _apply(self.after, reduce(combine, (cell(n * gap) for n in range(slide.size))))
        folded = code.variable(cell(0))
        with code.loop(1, slide.size) as n:
            folded.value = combine(folded.value, cell(n * gap))
        return _apply(self.after, folded.value)


@dataclass(frozen=True)
class Interleave(Stage):
    """Copies the responses of many kernels to the output, which has each channel's side by side."""

    def write(self, code: Code, source: Block, target: Block, table: Any) -> None:
        count, width = target.shape[KERNELS], min(target.shape[KERNELS], code.lanes)
        with (
            loops(code, target.shape[1:COLUMNS]) as index,
            code.loop(0, target.row_length, code.lanes) as at,
            code.loop(0, count, width) as first,
        ):
            start = [code.minimum(first, count - width), *index]
            cells, row = source.at(start) + at, target.at(start) + at * count
            square = [cells.load(min(kernel, width - 1) * source.strides[KERNELS]) for kernel in range(code.lanes)]
            for place, responses in enumerate(transpose(square)):
                with code.when(at + place < target.row_length):
                    row.store(responses, place * count, width)


def _store(row: Block, value: Vector, at: Index, length: Index) -> None:
    """A whole vector where that fits, since masks are slow on some processors. The next store overwrites its rest."""
    if row.is_scratch:
        row.start.store(value, at)
        return
    code, left = value.code, value.code.integer(length - at)
    row.start.prefetch(at + ROW_BYTES // row.start.dtype.itemsize)
    with code.when(left >= code.lanes):
        row.start.store(value, at)
    with code.when(left < code.lanes):
        row.start.store(value, at, left)


def _apply(functions: Functions, value: Vector) -> Vector:
    return reduce(lambda value, function: function(value), functions, value)


def _pick(start: Pointer, offsets: Sequence[int]) -> Vector:
    """The values at `offsets` in the first lanes, shuffled together from the vectors that hold them."""
    lanes = start.code.lanes
    if list(offsets) == list(range(offsets[0], offsets[0] + len(offsets))):
        return start.load(offsets[0])
    holders: dict[int, dict[int, int]] = defaultdict(dict)
    for lane, offset in enumerate(offsets):
        holders[offset - offset % lanes][lane] = offset % lanes
    (first, own), *others = holders.items()
    picked = start.load(first)
    picked = picked.shuffle(picked, [own.get(lane, 0) for lane in range(lanes)])
    for holder, own in others:
        picked = picked.shuffle(start.load(holder), [lanes + own[n] if n in own else n for n in range(lanes)])
    return picked
