"""CSV, TSV and TXT files, as people and spreadsheets write them."""

import array
import itertools
import re
import statistics
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from runner.data.cells import NumberReader, Row, find_delimiter, is_number, split_rows
from runner.data.guards import reading
from runner.errors import ConfigError, brief, offer
from runner.memory import require_memory

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
_LABEL_NAMES = ("label", "labels", "class", "target")
_SAMPLED_LINES = 20
_BYTES_PER_CHARACTER = 6  # The text, and a float64 for each "0,".
_TOTAL_NAMES = ("total", "totals", "grand total", "sum")
# (2), 1O, n/a, #DIV/0! and the like, in lower case.
_SPOILT_NUMBER = re.compile(r"\W*\d[\W\d]*|[-+.]?\d\S*|n/?a|null|none|#\S+|[-?]?")


class Table(NamedTuple):
    values: np.ndarray
    labels: np.ndarray | None  # As text, one per row.


def read_table(path: Path, label_column: str | int | None = None) -> Table:
    """The numbers below any title and header. Labels come from `label_column`, or a column named like `label`."""
    with reading(path, "a table"):
        lines = read_lines(path)
        last_lines = list(itertools.islice((line for line in reversed(lines) if line.strip()), _SAMPLED_LINES))
        delimiter = find_delimiter(last_lines)
        width = statistics.mode([len(row.cells) for row in split_rows(last_lines, delimiter)] or [0])
        rows = split_rows(lines, delimiter)
        header, first = _skip_headings(rows, width, label_column)
        if delimiter == "," and width == 2:
            _require_two_columns(lines[first.line - 1 :], header, first)
        label = _find_label(header, first, label_column)
        # pandas and R write row names under an empty header cell.
        has_row_names = len(header) == len(first.cells) and header[0] in ("", "unnamed: 0")
        columns = [column for column in range(has_row_names, len(first.cells)) if column != label]
        return _read_body(itertools.chain([first], rows), first, columns, label, NumberReader(delimiter))


def read_lines(path: Path) -> list[str]:
    require_memory(path.stat().st_size * _BYTES_PER_CHARACTER, "reading it", "npy files stream at any size")
    text = path.read_text(encoding="utf-8-sig", errors="backslashreplace")
    if "\0" in text:
        raise ConfigError("it is not UTF-8 text; from a spreadsheet, save it as CSV UTF-8")
    return text.split("\n")


def _skip_headings(rows: Iterator[Row], width: int, label_column: str | int | None) -> tuple[list[str], Row]:
    """The names of the columns, if there are any, and the first row of numbers."""
    header: list[str] = []
    for row in rows:
        cells = [cell.strip().lower() for cell in row.cells]
        if not _is_heading(cells, width, label_column):
            return header, row
        if len(cells) >= len(header) or len(cells) == width:
            header = cells
    raise ConfigError("it holds no row of numbers" + (f", only text such as {brief(header[0])}" if header else ""))


def _is_heading(cells: list[str], width: int, label_column: str | int | None) -> bool:
    """A row of data with a mistake in it must not pass for a heading, or it would be dropped in silence."""
    if not set(cells).isdisjoint(_label_names(label_column)):
        return True
    if not any(map(is_number, cells)):
        return not all(map(_SPOILT_NUMBER.fullmatch, cells))
    if cells[0] == "" and len(cells) > 2 and _counts_up(cells[1:]):
        return True
    starts_with_word = not is_number(cells[0]) and not _SPOILT_NUMBER.fullmatch(cells[0])
    return starts_with_word and len(cells) != width and label_column is None


def _require_two_columns(body: Sequence[str], header: list[str], first: Row) -> None:
    """One column with decimal commas looks like two of whole numbers. A lone name above it, or 0,05, gives it away."""
    if all(re.fullmatch(r"(-?\d+,\d+)?", line.strip()) for line in body):
        is_named = len(header) == 1 and " " not in header[0]
        if is_named or any(re.search(r",0\d", line) for line in body):
            raise ConfigError(
                f"row {first.line} may be one number with a decimal comma, or two; "
                "write a decimal point, or a space after each comma"
            )


def _label_names(label_column: str | int | None) -> Sequence[str]:
    return [label_column.strip().lower()] if isinstance(label_column, str) else _LABEL_NAMES


def _counts_up(cells: Sequence[str]) -> bool:
    """Whether these are the names that pandas gives to unnamed columns."""
    return all(cell == str(column) for column, cell in enumerate(cells))


def _find_label(header: list[str], first: Row, label_column: str | int | None) -> int | None:
    width = len(first.cells)
    if isinstance(label_column, int):
        if not -width <= label_column < width:
            raise ConfigError(f"input.label_column is {label_column}, but its columns are 0 to {width - 1}")
        return label_column % width
    named = [header.index(name) for name in _label_names(label_column) if name in header]
    if label_column is not None and not named:
        raise ConfigError(f"it has no column {brief(label_column)}; {offer(label_column, header)}")
    if named and len(header) != width:
        raise ConfigError(f"row {first.line} has {width} columns, but the header has {len(header)}")
    return named[0] if named else None


def _read_body(rows: Iterable[Row], first: Row, columns: list[int], label: int | None, numbers: NumberReader) -> Table:
    if not columns:
        raise ConfigError("it has no column of values")
    values, labels = array.array("d"), []
    # Above a matrix of floats, a bare 0,1,2 is more likely a header than a row.
    header_in_doubt = len(columns) > 1 and _counts_up(first.cells)
    for row in rows:
        _require_width(row, first)
        values.extend(numbers.read(row, columns))
        header_in_doubt = header_in_doubt and (row is first or all("." in cell for cell in row.cells))
        if label is not None:
            labels.append(row.cells[label].strip())
            if not labels[-1]:
                raise ConfigError(f"the label at {row.at(label)} is empty")
    numbers.finish()
    name = row.cells[label or 0].strip()
    if name.lower() in _TOTAL_NAMES and name not in labels[:-1]:
        raise ConfigError(f"row {row.line} is called {brief(name)}, so it is not data; delete it")
    if header_in_doubt and len(values) > len(columns):
        raise ConfigError(f"row {first.line} may be a header of column numbers; delete it, or write 0.0 if it is data")
    return Table(np.frombuffer(values).reshape(-1, len(columns)), None if label is None else np.array(labels))


def _require_width(row: Row, first: Row) -> None:
    if len(row.cells) != len(first.cells):
        short, full = sorted((row, first), key=lambda each: len(each.cells))
        raise ConfigError(
            f"{short.at(len(short.cells))} is empty or missing: "
            f"row {full.line} has {len(full.cells)} columns, and row {short.line} has {len(short.cells)}"
        )
