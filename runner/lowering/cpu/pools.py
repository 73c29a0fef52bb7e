"""Sums and maxima over windows, and the gradient of a maximum. Their geometry is depthwise."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from runner.lowering.cpu.code import Code, Variable
from runner.lowering.cpu.epilogue import contest
from runner.lowering.cpu.sliding import Sliding
from runner.lowering.cpu.values import Index, Int, Pointer, Vector


@dataclass(frozen=True)
class _Fold(Sliding):
    """Folds the cells of each window into one running value for each result."""

    neutral = 0.0  # What padding holds, and the first result starts from.

    @property
    def rows(self) -> int:
        return min(max(6 // self.vectors, 1), self.blocks.pixels)

    @property
    def results(self) -> Any:
        return (self.array(*self.geometry.output_shape),)

    def fold(self, state: list[Variable], tap: Index, *cells: Vector) -> None:
        """Take in one cell of each argument."""
        raise NotImplementedError

    def finish(self, value: Vector) -> Vector:
        return value

    def write(self, code: Code, item: Int, arguments: Any, results: Any) -> None:
        part, starts = self.part(item), range(0, self.width, code.lanes)
        staged: list[Pointer] = [self.stage(self.blocks.scratch(code), part, x, self.neutral) for x in arguments]
        with self.each_phase(code, part) as (phase, pixels), pixels.in_groups(self.rows) as entries:
            places = [
                (entry, start, lanes) for entry in entries for start, lanes in zip(starts, part.lanes, strict=True)
            ]
            states = [[code.variable(first) for first in (self.neutral, 0.0)[: len(results)]] for _ in places]
            windows = [pixels.window(entry) + start for entry, start, _ in places]
            with self.each_tap(code, phase) as (tap, offset):
                for state, window in zip(states, windows, strict=True):
                    self.fold(state, tap, *((x + offset).load(window) for x in staged))
            for state, (entry, start, lanes) in zip(states, places, strict=True):
                at = pixels.pixel(entry) * self.geometry.outputs + part.channel + start
                for result, variable in zip(results, state, strict=True):
                    result.store(self.finish(variable.value), at, lanes)


@dataclass(frozen=True)
class WindowSum(_Fold):
    divisor: int = 1

    def fold(self, state: list[Variable], tap: Index, *cells: Vector) -> None:
        state[0].value += cells[0]

    def finish(self, value: Vector) -> Vector:
        return value if self.divisor == 1 else value / self.divisor


@dataclass(frozen=True)
class WindowMax(_Fold):
    """With `for_gradient`, it also gives the number of the cell that won each window."""

    for_gradient: bool = False
    neutral = -math.inf

    @property
    def results(self) -> Any:
        winners = self.array(*self.geometry.output_shape, dtype=np.min_scalar_type(self.geometry.taps - 1))
        return (*super().results, winners) if self.for_gradient else super().results

    def fold(self, state: list[Variable], tap: Index, *cells: Vector) -> None:
        code = cells[0].code
        if self.for_gradient:
            number = code.splat(code.integer(tap))
            state[0].value, state[1].value = contest(state[0].value, state[1].value, cells[0], number)
        else:
            state[0].value = state[0].value.maximum(cells[0])


@dataclass(frozen=True)
class Unpool(_Fold):
    """Takes a maximum's cotangent and winners, and gives each input what it won. Its geometry is the adjoint."""

    def fold(self, state: list[Variable], tap: Index, *cells: Vector) -> None:
        (dy, winner), code = cells, cells[0].code
        number = code.splat(code.integer(self.geometry.taps - 1 - tap))
        state[0].value += code.where(winner.equals(number), dy, 0)
