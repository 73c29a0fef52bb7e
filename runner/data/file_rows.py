"""The rows of a table that names picture files."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from runner.config.input import InputSpec
from runner.data.cells import Row, last_lines, split_rows
from runner.data.columns import LABEL_NAMES, column_key, find_column, find_split_column, is_id_name
from runner.data.folders import is_picture
from runner.errors import ConfigError, brief

_LABEL_NAMES = (*LABEL_NAMES, "classname", "classid", "category")
_FILE_NAME = re.compile(r"(file|image|img)?(name|path)?")
_CAPTION_NAMES = ("text", "caption", "prompt", "description")


class Entry(NamedTuple):
    line: int
    file: PurePosixPath
    label: str | None
    split: str


def read_entries(
    lines: Sequence[str], spec: InputSpec, find: Callable[[PurePosixPath], list[Path]] | None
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
    labels = _labels(header, body, {column, split}, spec)
    return [
        Entry(row.line, _as_path(row.required(column)), label, "" if split is None else row.required(split).casefold())
        for row, label in zip(body, labels, strict=True)
    ]


def _regularity(lines: Sequence[str], delimiter: str) -> tuple[bool, bool]:
    """Names may hold spaces, so any other delimiter that divides most lines wins."""
    divides = 2 * sum(delimiter in line for line in lines) > len(lines)
    return divides and delimiter != " ", divides


def _labels(header: list[str], body: list[Row], taken: set[int | None], spec: InputSpec) -> Sequence[str | None]:
    width = max(len(header), *(len(row.cells) for row in body))
    if header and (long := next((row for row in body if len(row.cells) > len(header)), None)):
        raise ConfigError(f"row {long.line} has {len(long.cells)} columns, but the header has {len(header)}")
    label = find_column(header, width, spec.label_column, _LABEL_NAMES)
    taken = taken | {i for i, name in enumerate(header) if is_id_name(name) or column_key(name) in _CAPTION_NAMES}
    others = [i for i in range(width) if i not in taken]
    if label is None and others and (len(others) == 1 or not header):
        label = others[0]
    if label is not None or not others:
        return [None if label is None else row.cell(label) for row in body]
    marked = [[i for i in others if row.cell(i) not in ("0", "0.0")] for row in body]
    if all(len(ones) == 1 and row.cell(ones[0]) in ("1", "1.0") for row, ones in zip(body, marked, strict=True)):
        return [header[ones[0]] for ones in marked]  # A column for each class.
    raise ConfigError(
        f"it names pictures, but which of {brief([header[i] for i in others])} holds the labels is not clear; "
        "name it in input.label_column"
    )


def _as_path(cell: str) -> PurePosixPath:
    return PurePosixPath(cell.replace("\\", "/"))
