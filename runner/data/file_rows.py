"""The rows of a table that names picture files."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from runner.config.input import InputSpec
from runner.data.cells import Row, is_number, last_lines, split_rows, with_point
from runner.data.columns import LABEL_NAMES, column_key, find_label_columns, find_split_column, is_id_name
from runner.data.folders import is_picture
from runner.data.targets import Hints
from runner.errors import ConfigError, brief

_LABEL_NAMES = (*LABEL_NAMES, "classname", "classid", "category")
_FILE_NAME = re.compile(r"(file|image|img)?(name|path)?")
_MARKS = {"0", "0.0", "1", "1.0"}
_CAPTION_NAMES = ("text", "caption", "prompt", "description")


class Entry(NamedTuple):
    line: int
    file: PurePosixPath
    label: str | tuple[str, ...] | None  # A tuple if the table has several columns of targets.
    split: str
    columns: Sequence[str]  # Their names.


def read_entries(
    lines: Sequence[str], spec: InputSpec, hints: Hints, find: Callable[[PurePosixPath], list[Path]] | None
) -> list[Entry]:
    """Nothing unless a column names files. A table whose first file `find` lacks may be one of numbers."""
    sample = last_lines(lines)
    spaces = "," if all(is_picture(line.strip(' \t"')) for line in sample) else " "
    delimiter = max((*"\t;|,", spaces), key=lambda mark: _regularity(sample, mark))
    tail = list(split_rows(sample, delimiter))
    places = [[i for i, cell in enumerate(row.cells) if is_picture(cell.strip())] for row in tail]
    # The title or header of a table of numbers may name a picture too. The last row is first here.
    is_list = places and (places[0] or 2 * sum(map(bool, places)) > len(places))
    column = next(filter(None, places))[0] if is_list else None
    if not tail or (column is None and len(tail[0].cells) > 3):
        return []
    rows = (Row(row.line, list(map(str.strip, row.cells)), row.width) for row in split_rows(lines, delimiter))
    header, first = list[str](), next(rows)
    if has_bare_names := column is None:
        header, first = first.cells, next(rows, first)
        keys = map(column_key, header)
        column = next(
            (i for i, key in enumerate(keys) if key and (is_id_name(header[i]) or _FILE_NAME.fullmatch(key))), None
        )
    if column is None:
        return []
    while not has_bare_names and not is_picture(first.cell(column)):
        header, first = first.cells, next(rows)
    if find and (has_bare_names or len(first.cells) > 3) and not find(_as_path(first.cell(column))):
        return []
    body = [first, *rows]
    split = find_split_column(header, body)
    columns = _label_columns(header, body, {column, split}, spec, hints)
    names = [header[i] for i in columns] if header else []
    labels: list[Any] = [tuple(with_point(row.cell(i), delimiter) for i in columns) for row in body]
    if len(columns) > 1 and hints.loss in ("auto", "cross_entropy") and names and all(map(_is_one_hot, labels)):
        labels, names = [(names[list(map(float, label)).index(1)],) for label in labels], []  # A column for each class.
    return [
        Entry(
            row.line,
            _as_path(row.required(column)),
            None if not any(label) else label if len(label) > 1 else label[0],
            "" if split is None else row.required(split).casefold(),
            names,
        )
        for row, label in zip(body, labels, strict=True)
    ]


def _regularity(lines: Sequence[str], delimiter: str) -> tuple[bool, bool]:
    """Names may hold spaces, so any other delimiter that divides most lines wins."""
    divides = 2 * sum(delimiter in line for line in lines) > len(lines)
    return divides and delimiter != " ", divides


def _label_columns(
    header: list[str], body: list[Row], taken: set[int | None], spec: InputSpec, hints: Hints
) -> list[int]:
    width = max(len(header), *(len(row.cells) for row in body))
    if header and (long := next((row for row in body if len(row.cells) > len(header)), None)):
        raise ConfigError(f"row {long.line} has {len(long.cells)} columns, but the header has {len(header)}")
    if labels := find_label_columns(header, width, spec, _LABEL_NAMES):
        return labels
    taken = taken | {i for i, name in enumerate(header) if is_id_name(name) or column_key(name) in _CAPTION_NAMES}
    others = [i for i in range(width) if i not in taken]
    if len(others) < 2 or not header:
        return others[:1]
    # One spoilt cell does not hide a column of numbers: it is named when it is read.
    numeric = [i for i in others if 2 * sum(is_number(row.cell(i)) for row in body) > len(body)]
    filled = [i for i in others if any(row.cell(i) for row in body)]
    if numeric and hints.wants_values:
        return numeric
    if filled and {row.cell(i) for row in body for i in filled} - {""} <= _MARKS:
        return filled
    raise ConfigError(
        f"it names pictures, but which of {brief([header[i] for i in others])} holds the labels is not clear; "
        "name it in input.label_column, or list several there"
    )


def _is_one_hot(cells: Sequence[str]) -> bool:
    return set(cells) <= _MARKS and sum(map(float, cells)) == 1


def _as_path(cell: str) -> PurePosixPath:
    return PurePosixPath(cell.replace("\\", "/"))
