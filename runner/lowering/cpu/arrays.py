"""Arrays in generated code: offsets of their cells, nested loops, copying, transposing and prefetching."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from runner.lowering.cpu.code import CACHE_LINE, Code, ceil_div
from runner.lowering.cpu.values import Index, Pointer, Vector

_PIECE_LINES = 8  # Cache lines that are prefetched together.


def strides(shape: Sequence[int], unit: int = 1) -> list[int]:
    return [unit * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def dot(indices: Sequence[Any], steps: Sequence[int]) -> Any:
    return sum(index * step for index, step in zip(indices, steps, strict=True))


def unravel(index: Index, shape: Sequence[int]) -> list[Any]:
    return [index // step % length if length > 1 else 0 for step, length in zip(strides(shape), shape, strict=True)]


def grid(shape: Sequence[int], steps: Sequence[int]) -> list[int]:
    """The offset of every cell of a box, in row order."""
    return [dot(cell, steps) for cell in np.ndindex(*shape)]


@contextmanager
def loops(code: Code, counts: Sequence[Index]) -> Iterator[list[Any]]:
    with ExitStack() as nest:
        yield [nest.enter_context(code.loop(count)) for count in counts]


def fill(to: Pointer, count: Index, value: Vector) -> None:
    """It may write up to a vector too much, so `to` must be in scratch, and be filled from left to right."""
    with to.code.loop(0, count, to.code.lanes) as at:
        to.store(value, at)


def copy(to: Pointer, count: Index, load: Callable[[Index, Any], Vector]) -> None:
    """It reads just `count` values by `load(offset, lanes)`, but writes whole vectors, as `fill` does."""
    code = to.code
    whole = count // code.lanes * code.lanes
    with code.loop(0, whole, code.lanes) as at:
        to.store(load(at, None), at)
    with code.when(whole < count):
        to.store(load(whole, count - whole), whole)


def transpose(rows: Sequence[Vector]) -> list[Vector]:
    """Transpose a square of vectors, by interleaving its halves again and again."""
    count, half = len(rows), len(rows) // 2
    zips = [[lane // 2 + start + lane % 2 * count for lane in range(count)] for start in (0, half)]
    for _ in range(count.bit_length() - 1):
        rows = [rows[row].shuffle(rows[row + half], lanes) for row in range(half) for lanes in zips]
    return list(rows)


def prefetch_box(
    array: Pointer, steps: Sequence[int], corner: Sequence[Index], shape: Sequence[Any], turn: Index, turns: int
) -> None:
    """One turn's share of a box of pixels. Over all the turns, memory is then busy beside the sums."""
    code, line = array.code, CACHE_LINE // array.dtype.itemsize
    lines = ceil_div(shape[-1] * steps[-1], line)
    pieces = (*shape[:-1], ceil_div(lines, _PIECE_LINES))
    first, each = array + dot(corner, steps), ceil_div(math.prod(pieces), turns)
    with code.loop(turn * each, code.minimum((turn + 1) * each, math.prod(pieces))) as piece:
        start = first + dot(unravel(piece, pieces), [*steps[:-1], _PIECE_LINES * line])
        for number in range(min(lines, _PIECE_LINES)):
            start.prefetch(number * line)
