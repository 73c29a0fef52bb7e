"""Pictures whose labels are in a table: one that is the source, or one that lies near them."""

import glob
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from runner.config.input import InputSpec
from runner.data.cells import read_lines
from runner.data.dataset import Dataset
from runner.data.file_rows import Entry, read_entries
from runner.data.folders import Folder, is_picture, pictures_matching
from runner.data.guards import reading
from runner.data.labels import has_labels
from runner.data.notes import Notes
from runner.data.picture_sets import Listing, labelled_pictures, plain_pictures
from runner.data.row_targets import row_targets
from runner.data.splits import choose_splits, role_of
from runner.data.tables import TABLE_SUFFIXES
from runner.data.targets import Hints
from runner.errors import ConfigError, brief

_LABELS_FILE = re.compile("label|class|metadata|annotation", re.IGNORECASE)
_SEARCHED_DEPTH = 3
_TABLE_BYTES_PER_PICTURE = 2**16  # A larger table in a folder of pictures is about something else.


def listed_pictures(path: Path, lines: Sequence[str], spec: InputSpec, hints: Hints, notes: Notes) -> Dataset | None:
    """The pictures that a table names. None if it is a table of numbers."""
    finder = _Finder(path)
    if not (entries := read_entries(lines, spec, hints, finder.candidates)):
        return None
    listings: dict[str, Listing] = {}
    seen: dict[Path, Entry] = {}
    for entry in entries:
        picture = finder.find(entry)
        if (first := seen.setdefault(picture, entry)) is entry:
            listing = listings.setdefault(entry.split, Listing(entry.split or "all", {}, path, entry.columns))
            listing.labels[picture] = entry.label or ""
        elif (first.label, first.split) == (entry.label, entry.split):
            notes.pass_over(f"row {entry.line}", "the same picture as an earlier row")
        else:
            raise ConfigError(f"rows {first.line} and {entry.line} both name {entry.file}; give each picture one row")
    for folder in dict.fromkeys(picture.parent for picture in seen):
        for picture in Folder(folder).pictures:
            if picture not in seen:
                notes.pass_over(picture.name, f"not in {path.name}")
    labelled = [name for name, listing in listings.items() if _has_labels(listing.labels)]
    if not labelled:
        dataset = plain_pictures(list(seen), spec, notes)
        return replace(dataset, files=[*dataset.files, path])
    if blank := next((entry for entry in entries if not entry.label and entry.split in labelled), None):
        raise ConfigError(f"the label in row {blank.line} is empty")
    sizes = {name: len(listing.labels) if name in labelled else None for name, listing in listings.items()}
    chosen = choose_splits(sizes, spec, notes)
    return labelled_pictures({role: listings[name] for role, name in chosen.items()}, spec, hints, notes)


def find_labels(
    folder: Folder, split: Folder | None, spec: InputSpec, hints: Hints, notes: Notes, *, in_any_table: bool
) -> Listing | None:
    """Labels for the folder's loose pictures, from a table in or above it that lists them all."""
    for table in _tables_near(folder, split):
        if in_any_table or _LABELS_FILE.search(table.stem):
            with suppress(ConfigError), reading(table, "a table"):  # Any kind of table may lie beside pictures.
                labels, columns = _labels_in(table, folder.pictures, split, spec, hints)
                if labels and (missing := next((path for path in folder.pictures if path not in labels), None)):
                    notes.pass_over(table.name, f"it has no single label for {missing.name}; it can be the source")
                elif _has_labels(labels):
                    [targets] = row_targets([np.array(list(labels.values()))], Hints(loss=hints.loss))
                    if in_any_table or targets.kind != "numbers":  # They may be scores that a model gave.
                        return Listing(f"{folder.shown or 'all'}, labelled by {table.name}", labels, table, columns)
    return None


def _has_labels(labels: dict[Path, Any]) -> bool:
    return any(has_labels(np.array(label)) for label in labels.values())


def _labels_in(
    table: Path, pictures: Sequence[Path], split: Folder | None, spec: InputSpec, hints: Hints
) -> tuple[dict[Path, Any], Sequence[str]]:
    """Of the pictures that the table gives one label, and the names of its columns of labels."""
    by_name: dict[str, set[Any]] = {}
    columns: Sequence[str] = ()
    if table.stat().st_size <= _TABLE_BYTES_PER_PICTURE * len(pictures):
        for entry in read_entries(read_lines(table), spec, hints, None):
            columns = entry.columns
            if entry.label and not (split and entry.split and role_of(entry.split) != role_of(split.name)):
                by_name.setdefault(entry.file.name, set()).add(entry.label)
    found = {path: by_name.get(path.name) or by_name.get(path.stem, set()) for path in pictures}
    return {path: min(labels) for path, labels in found.items() if len(labels) == 1}, columns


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
