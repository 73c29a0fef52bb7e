"""The cells of a text table: how lines split into them, and how they spell numbers."""

import csv
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from runner.config.matrix import parse_number
from runner.errors import ConfigError, brief
from runner.memory import require_memory

_DELIMITERS = "\t;|, "  # In order of preference. A space stands for any run of white space.
_COMMENT = re.compile(r"\s*#(?!N/A|[A-Z/0]+[!?]|#+\s*(?:[,;\t]))")  # Not a spreadsheet's #DIV/0! or ####.
_DECIMAL_COMMA = re.compile(r"[-+\N{MINUS SIGN}]?\d*,\d+(?:[eE][-+]?\d+)?")
_MAYBE_THOUSANDS = re.compile(r"[-+\N{MINUS SIGN}]?[1-9]\d{0,2},\d{3}")
# (2), 1O, 5 kg, n/a, #DIV/0! and the like.
_SPOILT_NUMBER = re.compile(r"\W*\d[\W\d]*|[-+.]?\d\S*( \S{1,3})?|n/?a|null|none|true|false|#\S+|[-?]?", re.IGNORECASE)
_SAMPLED_LINES = 20
_BYTES_PER_CHARACTER = 6  # The text, and a float64 for each "0,".


class Row(NamedTuple):
    line: int
    cells: list[str]  # Without the empty ones at the end, which spreadsheets add.
    width: int  # With them.

    def cell(self, column: int) -> str:
        return self.cells[column].strip() if column < len(self.cells) else ""

    def required(self, column: int) -> str:
        if not (cell := self.cell(column)):
            raise ConfigError(f"{self.at(column)} is empty")
        return cell

    def at(self, column: int) -> str:
        return f"row {self.line}, column {column + 1}"


def read_lines(path: Path) -> list[str]:
    require_memory(path.stat().st_size * _BYTES_PER_CHARACTER, "reading it", "npy files stream at any size")
    text = path.read_text(encoding="utf-8-sig", errors="backslashreplace")
    if "\0" in text:
        raise ConfigError("it is not UTF-8 text; from a spreadsheet, save it as CSV UTF-8")
    return text.split("\n")


def last_lines(lines: Sequence[str]) -> list[str]:
    """A few lines that are sure to be below any title."""
    return list(itertools.islice((line for line in reversed(lines) if line.strip()), _SAMPLED_LINES))


def split_rows(lines: Sequence[str], delimiter: str) -> Iterator[Row]:
    """The rows that hold anything, numbered by their line in the file."""
    kept = ("" if _COMMENT.match(line) else line for line in lines)
    if delimiter == " ":
        kept = (" ".join(line.split()) for line in kept)
    reader = csv.reader(kept, delimiter=delimiter, skipinitialspace=True)
    for cells in reader:
        if cells == [""] and lines[reader.line_num - 1].strip():  # A lone "" is how pandas writes a missing value.
            yield Row(reader.line_num, cells, 1)
        elif any(map(str.strip, cells)):
            width = len(cells)
            while not cells[-1].strip():
                cells.pop()
            yield Row(reader.line_num, cells, width)


def find_delimiter(lines: Sequence[str]) -> str:
    """The delimiter under which most of `lines` reads as numbers."""

    def share_of_numbers(delimiter: str) -> float:
        divided = [line for line in lines if delimiter in line.strip()]
        rows = [list(filter(None, row.cells)) for row in split_rows(divided, delimiter)]
        return sum(sum(map(is_number, cells)) / len(cells) for cells in rows if cells)

    # Taking tabs for mere white space would close up empty cells, and split 1 250 in two.
    is_tabbed = all("\t" in line.strip() for line in lines)
    return max(_DELIMITERS.strip(" ") if is_tabbed else _DELIMITERS, key=share_of_numbers)


def with_point(cell: str, delimiter: str) -> str:
    """A target such as 0,25 is a number where the comma does not divide cells. One such as 1,250 stays as it is."""
    is_decimal = delimiter == ";" or (delimiter != "," and not _MAYBE_THOUSANDS.fullmatch(cell))
    return cell.replace(",", ".") if is_decimal and _DECIMAL_COMMA.fullmatch(cell) else cell


def is_number(cell: str) -> bool:
    try:
        parse_cell(cell.strip())
    except ValueError:
        return False
    return True


def is_spoilt_number(cell: str) -> bool:
    return bool(_SPOILT_NUMBER.fullmatch(cell))


def parse_cell(cell: str) -> float:
    if "_" in cell:  # Python alone reads 1_2 as twelve.
        raise ValueError(cell)
    return parse_number(cell.replace(",", ".") if _DECIMAL_COMMA.fullmatch(cell) else cell)


class NumberReader:
    """Reads the cells of one table, and refuses it if its commas could mean two things."""

    def __init__(self, delimiter: str) -> None:
        self.delimiter = delimiter
        self._comma_is_decimal = delimiter == ";"  # Spreadsheets write semicolons where the comma is taken.
        self._first: dict[str, str] = {}  # Where each of "." and "," first stands in a number.

    def read(self, row: Row, columns: Sequence[int]) -> list[float]:
        if columns:
            row.required(columns[-1])
        cells = [row.cells[column] for column in columns]
        text = "".join(cells)
        if "," not in text and "_" not in text and ("." in self._first or "." not in text):
            try:
                return list(map(float, cells))
            except ValueError:
                pass  # The careful way reads fractions, or names the cell at fault.
        return [self._read_cell(row, column) for column in columns]

    def finish(self) -> None:
        if len(self._first) == 2:
            raise ConfigError(f"{self._first[',']} has a comma, but {self._first['.']} has a point; use one of them")
        if "," in self._first and not self._comma_is_decimal:
            raise ConfigError(
                f"in {self._first[',']} the comma may mark decimals or thousands; write a decimal point, or no mark"
            )

    def _read_cell(self, row: Row, column: int) -> float:
        cell = row.required(column)
        try:
            value = parse_cell(cell)
        except ValueError:
            raise ConfigError(f"{brief(cell)} at {row.at(column)} is not a number") from None
        for mark in ".,":
            if mark in cell and mark not in self._first:
                self._first[mark] = f"{brief(cell)} at {row.at(column)}"
        self._comma_is_decimal |= "," in cell and not _MAYBE_THOUSANDS.fullmatch(cell)
        return value
