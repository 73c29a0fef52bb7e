"""Small matrices worked by hand, for the report and the terminal: operands, a result, and the sum behind each cell."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from runner.layers.window import Window
from runner.record.wording import shown

MOST_STEPS = 24
MOST_TERMS = 10_000  # In all the sums of one equation.
TIMES = "\N{MULTIPLICATION SIGN}"
_MOST_SIDE, _MOST_PADDED_SIDE, _MOST_CHANNELS = 16, 24, 4

Place = tuple[int, ...]  # A cell and its channel.


class Working(NamedTuple):
    text: str
    sources: list[tuple[str, Place]]  # The cells in it, each with its operand's letter.


@dataclass(frozen=True)
class Operand:
    letter: str
    title: str
    values: np.ndarray  # [rows, columns, channels], or without rows.
    sign: str = ""  # Written before it.
    is_padding: np.ndarray | None = None
    blank_padding: bool = False
    work: Callable[[Place], Working] | None = None
    featured: Place | None = None  # The cell to explain first.

    def explain(self, place: Place) -> Working:
        assert self.work
        text, sources = self.work(place)
        return Working(f"{text} = {shown(float(self.values[place]))}", sources)


@dataclass(frozen=True)
class Equation:
    title: str
    subtitle: str
    operands: list[Operand]


def is_small(shape: Sequence[int]) -> bool:
    """A signal or an image that can be printed."""
    return len(shape) in (2, 3) and max(shape[:-1]) <= _MOST_SIDE and shape[-1] <= _MOST_CHANNELS


def has_small_margins(window: Window) -> bool:
    return all(n + sum(sides) <= _MOST_PADDED_SIDE for n, sides in zip(window.input, window.margins, strict=True))


def padding_of(shape: Sequence[int], window: Window) -> np.ndarray:
    """Which cells of the padded input are padding."""
    return np.pad(np.zeros(shape, bool), (*window.margins, (0, 0)), constant_values=True)


def covered(window: Window, place: Place) -> Iterator[tuple[Place, Place]]:
    """Each cell of the window that makes the output at `place`, and the padded input's cell under it."""
    for tap in np.ndindex(window.size):
        yield tap, tuple(place[axis] * window.stride[axis] + tap[axis] * window.dilation[axis] for axis in window.axes)


def term(value: float) -> str:
    return f"({shown(float(value))})" if value < 0 else shown(float(value))


def product(*factors: float) -> str:
    return TIMES.join(map(term, factors))
