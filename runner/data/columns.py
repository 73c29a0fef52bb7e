"""What each column of a table holds: values, labels, splits, or nothing that a stack should see."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from runner.config.input import InputSpec, spatial_axes
from runner.data.cells import Row, is_number, is_spoilt_number, parse_cell
from runner.data.notes import Notes
from runner.data.splits import role_of
from runner.errors import ConfigError, brief, offer

LABEL_NAMES = ("label", "labels", "class", "target")
_SPLIT_NAMES = ("split", "set", "subset", "usage", "partition", "dataset", "phase")
_ROW_NAMES = ("", "unnamed0")  # pandas and R write row names under an empty header cell.
_COUNTER_NAMES = ("index", "idx", "row", "no", "nr")
_TIME_NAME = re.compile(r"(t|time|timestamp|date|datetime|seconds)(\W*(s|ms|sec)\W*)?", re.IGNORECASE)


class Columns(NamedTuple):
    values: list[int]
    labels: list[int]
    split: int | None


def column_key(name: str) -> str:
    """Class ID, class_id and ClassId are one name."""
    return re.sub(r"[\W_]", "", name.lower()) or name.strip()


def is_id_name(name: str) -> bool:
    words = re.split(r"[\W_]+|(?<=[a-z])(?=I[Dd])", name.strip())
    return column_key(name) in (*_ROW_NAMES, "imageid", "rowid") or "id" in (words[0].lower(), words[-1].lower())


def find_column(
    header: Sequence[str], width: int, wanted: str | int | None, usual: Sequence[str], key: str = "label_column"
) -> int | None:
    """The column that `wanted` names or numbers, or else the first with one of the `usual` names."""
    if isinstance(wanted, int):
        if not -width <= wanted < width:
            raise ConfigError(f"input.{key} is {wanted}, but its columns are 0 to {width - 1}")
        return wanted % width
    keys = list(map(column_key, header))
    found = next((keys.index(name) for name in ([column_key(wanted)] if wanted else usual) if name in keys), None)
    if wanted and found is None:
        raise ConfigError(f"it has no column {brief(wanted)}; {offer(wanted, map(str.lower, header))}")
    return found


def find_label_columns(header: Sequence[str], width: int, spec: InputSpec | None, usual: Sequence[str]) -> list[int]:
    found = (find_column(header, width, name, usual) for name in (spec and spec.label_columns) or [None])
    return list(dict.fromkeys(column for column in found if column is not None))


def find_split_column(header: Sequence[str], rows: Sequence[Row]) -> int | None:
    for column, key in enumerate(map(column_key, header)):
        if key == "split" or (key in _SPLIT_NAMES and any(role_of(row.cell(column)) for row in rows)):
            return column
    return None


def choose_columns(header: list[str], rows: Sequence[Row], spec: InputSpec | None, notes: Notes) -> Columns:
    """`rows` are the first few, and `header` names every column or is empty. A kernel file has no `spec`."""
    width = len(header) or len(rows[0].cells)
    labels = find_label_columns(header, width, spec, LABEL_NAMES)
    split = find_split_column(header, rows) if labels else None
    first = int(bool(header) and column_key(header[0]) in _ROW_NAMES)
    values = [column for column in range(first, width) if column not in (*labels, split)]
    if spec and spec.skip_columns is not None:
        skipped = {find_column(header, width, name, (), "skip_columns") for name in spec.skip_columns}
        values = [column for column in values if column not in skipped]
    elif spec:
        named = values if header else []
        reasons = {i: _why_not_data(header[i], [row.cell(i) for row in rows], spec, bool(labels)) for i in named}
        values = [column for column in values if not reasons.get(column)]
        if labels and values and _is_spare_counter(values, rows, spec):
            reasons[values.pop(0)] = "it numbers the rows"
        for column, reason in reasons.items():
            if reason:
                notes.pass_over(f"column {brief(header[column]) if header else column + 1}", reason)
    return Columns(values, labels, split)


def _why_not_data(name: str, cells: Sequence[str], spec: InputSpec, is_labelled: bool) -> str | None:
    is_counter = column_key(name) in _COUNTER_NAMES and all(map(str.isdigit, cells)) and len(set(cells)) == len(cells)
    if is_counter or (name and is_id_name(name)):
        return "not data; input.skip_columns chooses the columns to leave out"
    has_numbers = any(map(is_number, cells))
    if _TIME_NAME.fullmatch(name) and (not has_numbers or (spatial_axes(spec.layout) == "w" and _rises(cells))):
        return "not data; input.skip_columns chooses the columns to leave out"
    if not has_numbers and all(len(words := cell.split()) > 3 and all(map(is_number, words)) for cell in cells):
        raise ConfigError(f"column {brief(name)} holds many numbers in each cell; give each number a column of its own")
    if not has_numbers and len(cells) > 1 and not all(map(is_spoilt_number, cells)):
        return "text" if is_labelled else "text; if it holds labels, name it in input.label_column"
    return None


def _rises(cells: Sequence[str]) -> bool:
    numbers = [parse_cell(cell) for cell in cells if is_number(cell)]
    return numbers == sorted(set(numbers))


def _is_spare_counter(values: Sequence[int], rows: Sequence[Row], spec: InputSpec) -> bool:
    """Whether the first column counts the rows, whatever its name, and an example is whole without it."""
    cells, length = [row.cell(values[0]) for row in rows], len(values) - 1
    counts = len(cells) > 2 and any(cells == [str(start + i) for i in range(len(cells))] for start in (0, 1))
    if spec.shape:
        return counts and length == math.prod(spec.shape)
    return counts and spatial_axes(spec.layout) == "hw" and length == math.isqrt(length) ** 2 > 0
