"""CSV, TSV and TXT files of numbers, as people and spreadsheets write them."""

import array
import itertools
import re
import statistics
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from runner.config.input import InputSpec
from runner.data.cells import (
    NumberReader,
    Row,
    find_delimiter,
    is_number,
    is_spoilt_number,
    last_lines,
    split_rows,
    with_point,
)
from runner.data.columns import LABEL_NAMES, Columns, choose_columns, column_key, find_column, is_id_name
from runner.data.notes import Notes
from runner.errors import ConfigError, brief

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
_SAMPLED_ROWS = 50
_TOTAL_NAMES = ("total", "totals", "grand total", "sum")


class Table(NamedTuple):
    values: np.ndarray
    names: list[str]  # Of the columns of values, if there is a header.
    labels: np.ndarray | None  # As text, [rows, columns of labels].
    splits: np.ndarray | None  # As text, one per row.
    label_names: list[str]


def parse_table(lines: Sequence[str], spec: InputSpec | None, notes: Notes, *, may_lack_values: bool = False) -> Table:
    """The numbers below any title and header. A kernel file has no `spec`, and nothing in it is passed over."""
    label_column, has_header = (next(iter(spec.label_columns), None), spec.header) if spec else (None, None)
    tail = last_lines(lines)
    delimiter = find_delimiter(tail)
    width = statistics.mode([len(row.cells) for row in split_rows(tail, delimiter)] or [0])
    rows = split_rows(lines, delimiter)
    header, first = _skip_headings(rows, width, label_column, has_header)
    if delimiter == "," and width == 2:
        _require_two_columns(lines[first.line - 1 :], header, first)
    if len(header) + 1 == len(first.cells) and re.match(r'"[^"]*"\W[^"]', lines[first.line - 1]):
        header = ["", *header]  # R quotes row names, and writes no header cell above them.
    if not len(first.cells) <= len(header) <= first.width:
        if not isinstance(label_column, int) and find_column(header, 0, label_column, LABEL_NAMES) is not None:
            raise ConfigError(f"row {first.line} has {len(first.cells)} columns, but the header has {len(header)}")
        header = []  # It was a title.
    sample = [first, *itertools.islice(rows, _SAMPLED_ROWS)]
    columns = choose_columns(header, sample, spec, notes)
    if not columns.values and not (may_lack_values and columns.labels):
        raise ConfigError("it has no column of values")
    table = _read_body(itertools.chain(sample, rows), header, first, columns, NumberReader(delimiter))
    if has_header is None and not header:
        _require_no_numbered_header(sample, table, is_kernel=spec is None)
    return table


def _skip_headings(
    rows: Iterator[Row], width: int, label_column: str | int | None, has_header: bool | None
) -> tuple[list[str], Row]:
    """The names of the columns, if there are any, and the first row of numbers."""
    header: list[str] = []
    for row in rows:
        cells = [cell.strip() for cell in row.cells]
        is_heading = has_header is not False and _is_heading(cells, width, label_column)
        if not is_heading and not (has_header and len(header) < len(cells)):
            return header, row
        if len(cells) >= len(header) or len(cells) == width:
            header = cells
    raise ConfigError("it holds no row of numbers" + (f", only text such as {brief(header[0])}" if header else ""))


def _is_heading(cells: list[str], width: int, label_column: str | int | None) -> bool:
    """A row of data with a mistake in it must not pass for a heading, or it would be dropped in silence."""
    label_names = [column_key(label_column)] if isinstance(label_column, str) else LABEL_NAMES
    if not set(map(column_key, cells)).isdisjoint(label_names):
        return True
    if not any(map(is_number, cells)):
        return not all(map(is_spoilt_number, cells))
    if (is_id_name(cells[0]) or cells[0] == "index") and _counts_up(cells[1:]) and len(cells) > 1:
        return True
    starts_with_word = not is_number(cells[0]) and not is_spoilt_number(cells[0])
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


def _counts_up(cells: Sequence[str]) -> bool:
    """Whether these are the names that pandas gives to unnamed columns."""
    return all(cell.strip() == str(column) for column, cell in enumerate(cells))


def _require_no_numbered_header(sample: Sequence[Row], table: Table, *, is_kernel: bool) -> None:
    first, *others = sample
    if not others or not _counts_up(first.cells):
        return
    above_decimals = all(re.search("[.,]", cell) for row in others for cell in row.cells)
    is_square_kernel = is_kernel and len(table.values) == len(first.cells)
    if above_decimals or (len(first.cells) > 1 and not is_square_kernel):
        advice = "delete it, or write 0.0 if it is data"
        advice = advice if is_kernel else "set input.header=true if it is, or input.header=false if it is data"
        raise ConfigError(f"row {first.line} may be a header of column numbers; {advice}")


def _read_body(rows: Iterable[Row], header: list[str], first: Row, columns: Columns, numbers: NumberReader) -> Table:
    values, labels, splits = array.array("d"), [], []
    blank: dict[str, str] = {}  # Where each split first lacks a label.
    for row in rows:
        if not len(row.cells) <= (len(header) or len(first.cells)) <= (row.width if header else len(row.cells)):
            _refuse_width(row, first)
        values.extend(numbers.read(row, columns.values))
        if columns.labels:
            labels.append([with_point(row.cell(column), numbers.delimiter) for column in columns.labels])
            splits.append("" if columns.split is None else row.required(columns.split).casefold())
            if not all(labels[-1]):
                blank.setdefault(splits[-1], row.at(columns.labels[labels[-1].index("")]))
    numbers.finish()
    for split in {split for split, label in zip(splits, labels, strict=True) if any(label)} & blank.keys():
        raise ConfigError(f"the label at {blank[split]} is empty")
    for name in map(row.cell, (0, *columns.labels)):
        if name.lower() in _TOTAL_NAMES and [name] not in labels[:-1]:
            raise ConfigError(f"row {row.line} is called {brief(name)}, so it is not data; delete it")
    return Table(
        np.frombuffer(values).reshape(-1, len(columns.values)) if values else np.empty((len(labels), 0)),
        [header[column] for column in columns.values] if header else [],
        np.array(labels) if any(map(any, labels)) else None,
        None if columns.split is None else np.array(splits),
        [header[column] for column in columns.labels] if header else [],
    )


def _refuse_width(row: Row, first: Row) -> None:
    short, full = sorted((row, first), key=lambda each: len(each.cells))
    raise ConfigError(
        f"{short.at(len(short.cells))} is empty or missing: "
        f"row {full.line} has {len(full.cells)} columns, and row {short.line} has {len(short.cells)}"
    )
