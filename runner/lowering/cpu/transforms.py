"""Winograd's transforms along one axis, and applying them to a box of vectors."""

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from runner.lowering.cpu.arrays import dot, loops, strides
from runner.lowering.cpu.values import Pointer, Vector

# By the cells of a tile. Short binary fractions keep two of the matrices exact, and these round least.
POINTS = {1: (), 4: (0, 1, -1), 6: (0, 0.75, -0.75, 1.5, -1.5), 8: (0, 1, -1, 0.5, -0.5, 2, -2)}


class Transforms(NamedTuple):
    """y = outputs @ ((weights @ w) * (inputs @ x)) correlates x with w."""

    inputs: np.ndarray
    weights: np.ndarray
    outputs: np.ndarray

    @property
    def gain(self) -> float:
        """How much rounding in the products is magnified, in the worst output and for typical values."""
        spread = (self.inputs**2).mean(1) * (self.weights**2).mean(1)
        return math.sqrt((self.outputs**2 @ spread).max())


@cache
def transforms(outputs: int, taps: int) -> Transforms:
    """Cook and Toom's: polynomials are multiplied by way of their values at some points, and at infinity."""
    points = np.array(POINTS[outputs + taps - 1], float)

    def values(terms: int) -> np.ndarray:
        return np.vstack([points[:, None] ** np.arange(terms), np.eye(terms)[-1]])

    scale = np.append(np.prod(points[:, None] - points + np.eye(len(points)), 1), 1)[:, None]
    interpolation = np.linalg.inv(values(len(points) + 1)).T
    return Transforms(np.round(interpolation * scale, 10), values(taps) / scale, values(outputs).T)


def _weighted_sum(terms: Sequence[tuple[float, Vector]]) -> Vector:
    (factor, total), *others = sorted(terms, key=lambda term: term[0] != 1)
    total = total if factor == 1 else total * factor
    for factor, x in others:
        total = total + x if factor == 1 else total - x if factor == -1 else x.fma(factor, total)
    return total


def _product(matrix: np.ndarray, xs: Sequence[Vector]) -> list[Vector]:
    """matrix @ xs. Points come in opposite pairs, so partial sums recur: over such a pair, or over every other cell."""
    columns = np.arange(len(xs))
    groups = (columns + 1) // 2 if len(matrix) < len(xs) else columns % 2

    @cache
    def partial_sum(terms: tuple[tuple[int, float], ...]) -> Vector:
        return _weighted_sum([(factor, xs[column]) for column, factor in terms])

    def shared_terms(row: np.ndarray) -> list[tuple[float, Vector]]:
        parts = [np.flatnonzero((groups == group) & (row != 0)) for group in np.unique(groups[row != 0])]
        return [
            (row[part[-1]], partial_sum(tuple(zip(part, row[part] / row[part[-1]], strict=True)))) for part in parts
        ]

    return [_weighted_sum(shared_terms(row)) for row in matrix]


def transform(matrices: Sequence[np.ndarray], source: Pointer, steps: Sequence[int], to: Pointer, to_step: int) -> None:
    """Multiply a box of vectors by a matrix along each axis. The result is in row order, `to_step` apart."""
    code, shape = source.code, [matrix.shape[1] for matrix in matrices]
    axes = [axis for axis, matrix in enumerate(matrices) if matrix.size > 1]
    for axis in axes:
        lines, shape[axis] = [*shape[:axis], 1, *shape[axis + 1 :]], len(matrices[axis])
        is_last = axis == axes[-1]
        written = to if is_last else code.scratch(math.prod(shape) * code.lanes)
        written_steps = strides(shape, to_step if is_last else code.lanes)
        with loops(code, lines) as line:
            start, end = source + dot(line, steps), written + dot(line, written_steps)
            xs = [start.load(cell * steps[axis]) for cell in range(matrices[axis].shape[1])]
            for cell, y in enumerate(_product(matrices[axis], xs)):
                end.store(y, cell * written_steps[axis])
        source, steps = written, written_steps
