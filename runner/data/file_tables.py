"""Tables that name picture files, and give each a label."""

import glob
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

from runner.config.input import InputSpec
from runner.data.cells import Row, last_lines, read_lines, split_rows
from runner.data.columns import LABEL_NAMES, column_key, find_column, find_split_column, is_id_name
from runner.data.dataset import Dataset
from runner.data.folders import Folder, is_picture, pictures_matching
from runner.data.labels import Classes, has_labels
from runner.data.notes import Notes
from runner.data.picture_sets import Listing, labelled_pictures, plain_pictures
from runner.data.splits import choose_splits, role_of
from runner.data.tables import TABLE_SUFFIXES
from runner.errors import ConfigError, brief

_LABEL_NAMES = (*LABEL_NAMES, "classname", "classid", "category")
_FILE_NAME = re.compile(r"(file|image|img)?(name|path)?")
_SEARCHED_DEPTH = 3
_TABLE_BYTES_PER_PICTURE = 2**16  # A larger table in a folder of pictures is about something else.


class Entry(NamedTuple):
    line: int
    file: PurePosixPath
    label: str | None
    split: str


def listed_pictures(
    path: Path, lines: Sequence[str], spec: InputSpec, classes: Classes, notes: Notes
) -> Dataset | None:
    """The pictures that a table names. None if it is a table of numbers."""
    finder = _Finder(path)
    if not (entries := _read_entries(lines, spec, finder)):
        return None
    listings: dict[str, Listing] = {}
    seen: dict[Path, Entry] = {}
    for entry in entries:
        picture = finder.find(entry)
        if (first := seen.setdefault(picture, entry)) is entry:
            listing = listings.setdefault(entry.split, Listing(entry.split or "all", {}, path))
            listing.labels[picture] = entry.label or ""
        elif (first.label, first.split) == (entry.label, entry.split):
            notes.pass_over(f"row {entry.line}", "the same picture as an earlier row")
        else:
            raise ConfigError(f"rows {first.line} and {entry.line} both name {entry.file}; give each picture one row")
    for folder in dict.fromkeys(picture.parent for picture in seen):
        for picture in Folder(folder).pictures:
            if picture not in seen:
                notes.pass_over(picture.name, f"not in {path.name}")
    labelled = [name for name, listing in listings.items() if has_labels(np.array(list(listing.labels.values())))]
    if not labelled:
        dataset = plain_pictures(list(seen), spec, notes)
        return replace(dataset, files=[*dataset.files, path])
    if blank := next((entry for entry in entries if not entry.label and entry.split in labelled), None):
        raise ConfigError(f"the label in row {blank.line} is empty")
    sizes = {name: len(listing.labels) if name in labelled else None for name, listing in listings.items()}
    chosen = choose_splits(sizes, spec, notes)
    return labelled_pictures({role: listings[name] for role, name in chosen.items()}, spec, classes, notes)


def find_labels(folder: Folder, split: Folder | None, spec: InputSpec, notes: Notes) -> Listing | None:
    """Labels for the folder's loose pictures, from a table in or above it that lists them all."""
    for table in _tables_near(folder, split):
        by_name: dict[str, set[str | None]] = {}
        with suppress(ConfigError, OSError):  # Any kind of table may lie beside pictures.
            if table.stat().st_size <= _TABLE_BYTES_PER_PICTURE * len(folder.pictures):
                for entry in _read_entries(read_lines(table), spec, None):
                    if not (split and entry.split and role_of(entry.split) != role_of(split.name)):
                        by_name.setdefault(entry.file.name, set()).add(entry.label)
        found = {path: by_name.get(path.name) or by_name.get(path.stem, set()) for path in folder.pictures}
        labels = {path: label for path, (*rest,) in found.items() if len(rest) == 1 and (label := rest[0])}
        if labels and len(labels) == len(found) and has_labels(np.array(list(labels.values()))):
            return Listing(f"{folder.shown or 'all'}, labelled by {table.name}", labels, table)
        if labels and (missing := next((path for path in found if path not in labels), None)):
            notes.pass_over(table.name, f"it has no single label for {missing.name}; it can be the source itself")
    return None


def _tables_near(folder: Folder, split: Folder | None) -> Iterator[Path]:
    """Above a split, only a table named for it: a competition's sample submission has made-up labels."""
    above: Folder | None = folder
    is_inside = True
    role = role_of((split or folder).name)
    while above:
        for path in above.files:
            is_meant = role_of(path.stem) == role or (role == "train" and not role_of(path.stem))
            is_guess = re.search("submission|prediction", path.name, re.IGNORECASE)
            if path.suffix.lower() in TABLE_SUFFIXES and (is_inside or is_meant) and not is_guess:
                yield path
        is_inside, above = is_inside and above is not split, above.parent


def _read_entries(lines: Sequence[str], spec: InputSpec, finder: "_Finder | None") -> list[Entry]:
    """Nothing unless a column names files. With a `finder`, a table whose files are not there may be of numbers."""
    sample = last_lines(lines)
    spaces = "," if all(is_picture(line.strip(' \t"')) for line in sample) else " "
    delimiter = max((*"\t;|,", spaces), key=lambda mark: _regularity(sample, mark))
    tail = list(split_rows(sample, delimiter))
    column = next((i for row in tail for i, cell in enumerate(row.cells) if is_picture(cell.strip())), None)
    if not tail or (column is None and len(tail[-1].cells) > 3):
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
    if finder and (has_bare_names or len(first.cells) > 3) and not finder.candidates(_as_path(first.cell(column))):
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
    others = [i for i in range(width) if i not in taken and not (header and is_id_name(header[i]))]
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


class _Finder:
    """Tables often leave out a picture's folder or suffix, or give its path on another machine."""

    def __init__(self, table: Path) -> None:
        self._table = table

    def candidates(self, file: PurePosixPath) -> list[Path]:
        if is_picture(file.name) and (direct := self._table.parent / file).is_file():
            return [direct]
        return self._by_name.get(file.name, [])

    def find(self, entry: Entry) -> Path:
        role = role_of(entry.split or self._table.stem)

        def likeness(path: Path) -> tuple[int, bool]:
            folders = path.relative_to(self._table.parent).parts[:-1]
            return len(set(folders) & set(entry.file.parts)), role is not None and role in map(role_of, folders)

        found = self.candidates(entry.file)
        if not found:
            raise ConfigError(f"row {entry.line} names {brief(str(entry.file))}, which is not in or below its folder")
        best, *others = sorted(found, key=likeness, reverse=True) if len(found) > 1 else found
        if others and likeness(others[0]) == likeness(best):
            raise ConfigError(
                f"row {entry.line} may mean {best} or {others[0]}; write its folder and suffix in the table"
            )
        return best

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        found: dict[str, list[Path]] = {}
        for depth in range(1, _SEARCHED_DEPTH + 1):
            for path in pictures_matching(glob.escape(str(self._table.parent)) + "/*" * depth, Notes()):
                for name in (path.name, path.stem):
                    found.setdefault(name, []).append(path)
        return found
