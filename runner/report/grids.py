"""An operand as tables of cells, for the page."""

from dataclasses import dataclass

import numpy as np

from runner.record.wording import shown
from runner.report.colours import tint
from runner.report.equations import Operand, Place


@dataclass(frozen=True)
class Cell:
    id: str
    text: str
    colour: str
    is_padding: bool
    working: str | None = None
    sources: str = ""  # The ids of the cells in `working`.
    is_featured: bool = False


def grids(operand: Operand) -> list[list[list[Cell]]]:
    """Rows of cells for each channel."""
    values = operand.values
    largest = float(np.abs(values[np.isfinite(values)]).max(initial=0))

    def cell(place: Place) -> Cell:
        value, outside = float(values[place]), operand.is_padding is not None and bool(operand.is_padding[place])
        text = "" if outside and operand.blank_padding else shown(value)
        look = (_id(operand.letter, place), text, tint(value, largest), outside)
        if operand.work is None:
            return Cell(*look)
        working, sources = operand.explain(place)
        return Cell(*look, working, " ".join(_id(*source) for source in sources), place == operand.featured)

    *rows, columns, channels = values.shape  # A signal is one row.
    return [
        [[cell((*row, column, channel)) for column in range(columns)] for row in np.ndindex(*rows)]
        for channel in range(channels)
    ]


def _id(letter: str, place: Place) -> str:
    return letter + "-".join(map(str, place))
