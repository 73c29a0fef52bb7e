"""The register tile: a few rows times a few vectors of sums, on which every product runs."""

from collections.abc import Sequence
from itertools import cycle

from runner.layers.base import Array
from runner.lowering.cpu.code import Code, ceil_div
from runner.lowering.cpu.processor import Cpu
from runner.lowering.cpu.values import Index, Pointer, Vector

_IN_FLIGHT = 8  # Independent sums that keep the multipliers busy.
_ADDRESSES = 12  # Rows whose addresses fit in the integer registers.
_NARROW_SUMS = 18  # A tile of one vector loads an input for each sum. LLVM does that early, and would spill with more.
_UNROLLED = 128  # Multiply-adds in a loop's body.
_LONG_SUM, _PIECE = 3000, 1024  # More terms than the first are added in pieces, or rounding could pass 1e-4.


def best_shape(cpu: Cpu, rows: int, columns: int, cells: int = 1, most_vectors: int = 6) -> tuple[int, int]:
    """(rows, vectors) of the tile that covers a product soonest. Each row is `cells` rows that must stay together."""
    shapes = [(tall, wide) for tall in range(1, _ADDRESSES + 1) for wide in range(1, most_vectors + 1)]

    def time(shape: tuple[int, int]) -> float:
        tall, wide = shape
        step = max(tall * cells * wide, _IN_FLIGHT / 2) + 0.2 * tall * cells + 0.4 * wide + 1
        return ceil_div(rows, tall) * ceil_div(columns, wide * cpu.lanes) * step

    return min((each for each in shapes if (each[0] * cells + 1) * each[1] < cpu.registers), key=time)


def best_rows(cpu: Cpu, rows: int, vectors: int, cells: int = 1) -> int:
    """The rows of the tile that covers a product soonest, for a given width."""
    most = min(most_rows(cpu, vectors, cells), _ADDRESSES)
    return min(
        range(1, most + 1), key=lambda tall: ceil_div(rows, tall) * (max(tall * cells * vectors, 8) + vectors + 1)
    )


def most_rows(cpu: Cpu, vectors: int, cells: int = 1) -> int:
    """The most rows that the registers hold, beside one row of weights and one input."""
    sums = cpu.registers - 1 - vectors
    return max((min(sums, _NARROW_SUMS) if vectors == 1 else sums) // (vectors * cells), 1)


class Tile:
    def __init__(self, code: Code, rows: int, vectors: int, terms: int = 0, split: int = 1) -> None:
        """Each sum will have so many `terms`. It is `split` over so many neighbouring lanes, which share them out."""
        self._code, self._vectors, self._split = code, vectors, split
        # A small tile would wait for each addition, so its terms take turns among copies of it.
        copies = ceil_div(_IN_FLIGHT, rows * vectors) if terms > 64 else 1
        self._copies = [[code.variable(0.0) for _ in range(rows * vectors)] for _ in range(copies)]
        self._turns = cycle(self._copies)
        self._totals = [code.variable(0.0) for _ in range(rows * vectors)] if terms > _LONG_SUM else None

    def add(
        self, rows: Sequence[Pointer], at: Index, right: Pointer, *, lanewise: bool = False, count: int = 1
    ) -> None:
        """sums[row, column] += rows[row][at] * right[column], or with `lanewise`, rows[row][at + column] * ..."""
        lanes, sums = self._code.lanes, iter(next(self._turns))
        factors = [right.load(vector * lanes) for vector in range(self._vectors)]
        for row in rows:
            shared = None if lanewise else row.broadcast(at, count)
            for vector, factor in enumerate(factors):
                left, total = (row + at).load(vector * lanes) if shared is None else shared, next(sums)
                total.value = left.fma(factor, total.value)

    def multiply(
        self, rows: Sequence[Pointer], right: Pointer, depth: int, ahead: tuple[Pointer, int] | None = None
    ) -> None:
        """sums += rows[:, :depth] @ right[:depth]. With `ahead`, each term prefetches so much more from there."""
        code, width, size = self._code, self._vectors * self._code.lanes, len(self._copies[0])
        steps, split = depth // self._split, self._split
        unroll = max(steps, 1) if steps * size <= _UNROLLED else max(len(self._copies), 2 if size > 12 else 4)
        whole, piece = steps // unroll * unroll, _PIECE // unroll * unroll if self._totals else depth

        def terms(first: Index, count: int) -> None:
            starts, factors = [row + first * split for row in rows], right + first * width
            for term in range(count):
                if ahead and term * ahead[1] % code.lanes < ahead[1]:
                    (ahead[0] + first * ahead[1]).prefetch(term * ahead[1])
                self.add(starts, term * split, factors + term * width, count=split)

        with code.loop(0, whole, piece) as start:
            with code.loop(start, code.minimum(start + piece, whole), unroll) as first:
                terms(first, unroll)
            self.settle()
        terms(whole, steps - whole)
        for extra in range(depth % split):
            self.add(rows, steps * split + extra, right + (steps + extra) * width)

    def settle(self) -> None:
        """End a piece of a long sum."""
        for place, total in enumerate(self._totals or ()):
            for copy in self._copies:
                total.value += copy[place].value
                copy[place].value = self._code.vector(0)

    def sums(self) -> list[list[Vector]]:
        """The finished sums, as [rows][vectors]."""
        first, *others = [[each.value for each in part] for part in filter(None, (*self._copies, self._totals))]
        flat = [sum(parts[1:], parts[0]) for parts in zip(first, *others, strict=True)]
        evens = [lane * 2 for lane in range(self._code.lanes)]
        for _ in range(self._split.bit_length() - 1):
            flat = [each.shuffle(each, evens) + each.shuffle(each, [lane + 1 for lane in evens]) for each in flat]
        return [flat[start : start + self._vectors] for start in range(0, len(flat), self._vectors)]


def split_weights(right: Array, split: int) -> Array:
    """Lay out [..., depth, lanes] for a tile with split sums. A term that is left over is spread over its lanes."""
    numpy, (*outer, depth, lanes) = right.__array_namespace__(), right.shape
    right, whole = right[..., : lanes // split], depth // split * split
    together = right[..., :whole, :].reshape(*outer, whole // split, split, lanes // split).swapaxes(-1, -2)
    alone = numpy.repeat(right[..., whole:, :] / split, split, axis=-1)
    return numpy.concatenate([together.reshape(*outer, whole // split, lanes), alone], axis=-2)
