"""`predictions.csv`: a row for each example, with its likeliest classes."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from runner.record.spreadsheet import csv_text

PREDICTIONS = "predictions.csv"
TOP = 5


def write_predictions(
    folder: Path, start: int, ranked: Sequence[Sequence[Sequence[Any]]], columns: Mapping[str, Sequence[Any]]
) -> None:
    """Adds the rows from `start` on. `columns` come first, and have a value for every example of the input."""
    ranks = [f"{column}_{rank + 1}" for rank in range(len(ranked[0])) for column in ("class", "probability")]
    rows: list[list[Any]] = [] if start else [[*columns, *ranks]]
    for index, pairs in enumerate(ranked, start):
        rows.append([*(values[index] for values in columns.values()), *(cell for pair in pairs for cell in pair)])
    mode = "a" if start else "w"
    with (folder / PREDICTIONS).open(mode, encoding="utf-8", newline="", errors="backslashreplace") as file:
        file.write(csv_text(rows))
