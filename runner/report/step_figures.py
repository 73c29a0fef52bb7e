"""A step-by-step equation as a figure that can be saved, with one cell's sum written out."""

import math
import textwrap
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from runner.report.equations import Equation, Operand
from runner.report.figures import Gallery, Picture
from runner.report.grids import Cell, grids

# In pixels.
_CELL, _LETTER, _LINE, _GAP, _SIGN, _MARGIN, _TOP = 32, 8, 18, 10, 40, 16, 44
_NARROWEST_OPERAND = 120
_MOST_SUM_LINES = 4


class _Placed(NamedTuple):
    """An operand, with each cell's place from its top left corner."""

    sign: str
    title: list[str]
    cells: list[tuple[float, int, Cell]]
    cell_width: int
    width: float
    height: float


def saved_steps(gallery: Gallery, name: str, equations: Sequence[Equation]) -> Iterator[tuple[Equation, Picture]]:
    for number, equation in enumerate(equations, start=1):
        yield equation, _figure(gallery, f"{name}-{number}-{equation.title}", equation)


def _figure(gallery: Gallery, name: str, equation: Equation) -> Picture:
    operands, lefts = list(map(_place, equation.operands)), [float(_MARGIN)]
    for operand in operands:
        lefts.append(lefts[-1] + operand.width + _SIGN)
    heading = f"{equation.title}: {equation.subtitle}"
    width = max(lefts[-1] - _SIGN, _LETTER * len(heading)) + _MARGIN
    worked = [cell for operand in operands for *_, cell in operand.cells if cell.working]
    featured = next((cell for cell in worked if cell.is_featured), worked[0])
    tallest = max(operand.height for operand in operands)
    sum_top = _TOP + tallest + _LINE * (max(len(operand.title) for operand in operands) + 1.5)
    lines = _wrapped_sum(featured, int((width - 2 * _MARGIN) / _LETTER))
    content = {"heading": heading, "operands": list(zip(lefts, operands, strict=False)), "middle": _TOP + tallest / 2}
    content |= {"lit": {featured.id, *featured.sources.split()}, "sum_lines": lines, "sum_top": sum_top}
    content |= {"cell": _CELL, "line": _LINE, "margin": _MARGIN, "sign": _SIGN}
    return gallery.add_drawing("step.svg", content, (width, sum_top + _LINE * len(lines)), name, heading)


def _place(operand: Operand) -> _Placed:
    planes = grids(operand)
    cell_width = max(_CELL, _GAP + _LETTER * max(len(cell.text) for plane in planes for row in plane for cell in row))
    across, down = cell_width * len(planes[0][0]) + _GAP, _CELL * len(planes[0]) + _GAP
    per_row = math.isqrt(len(planes))
    width = max(per_row * across - _GAP, _NARROWEST_OPERAND)
    left = (width - per_row * across + _GAP) / 2
    cells = [
        (left + index % per_row * across + column * cell_width, index // per_row * down + row * _CELL, cell)
        for index, plane in enumerate(planes)
        for row, line in enumerate(plane)
        for column, cell in enumerate(line)
    ]
    title = textwrap.wrap(operand.title, (width + _SIGN) // _LETTER)
    return _Placed(operand.sign, title, cells, cell_width, width, math.ceil(len(planes) / per_row) * down - _GAP)


def _wrapped_sum(cell: Cell, letters: int) -> list[str]:
    """A long one loses its last terms, never its result."""
    ending = f" … = {cell.text}"
    return textwrap.wrap(str(cell.working), max(letters, 24), max_lines=_MOST_SUM_LINES, placeholder=ending)
