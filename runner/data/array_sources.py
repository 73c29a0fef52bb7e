"""Arrays and tables of numbers as datasets."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from runner.config.input import InputSpec
from runner.data.array_targets import stored_targets
from runner.data.arrays import map_npy, numeric, pick_array
from runner.data.cells import read_lines
from runner.data.dataset import Dataset, Part
from runner.data.examples import ArrayExamples
from runner.data.guards import reading
from runner.data.labels import has_labels
from runner.data.layout import as_examples, as_listed_examples, has_flat_examples
from runner.data.notes import Notes
from runner.data.splits import Group, choose_splits, labelled_dataset, plain_role_of, role_of
from runner.data.tables import Table, parse_table
from runner.data.targets import Hints
from runner.errors import ConfigError

# Of two arrays for one split, the one whose word comes first here is taken.
_EXAMPLE_WORDS = ("x", "images", "image", "imgs", "img", "signals", "volumes", "inputs", "features", "data")
_LABEL_WORDS = ("y", "labels", "label", "targets", "target", "masks", "mask")
Load = Callable[[], np.ndarray]
_PIXEL_NAME = re.compile(r"pixel\W?_?\d+|\d+x\d+", re.IGNORECASE)


def plain_array(load: Load, spec: InputSpec, notes: Notes) -> Dataset:
    if spec.shape and (array := load()).ndim == 2 and not has_flat_examples(array, spec.shape):
        notes.pass_over("input.shape", f"it holds {math.prod(spec.shape)} values, but each row has {array.shape[1]}")

    def view() -> np.ndarray:
        return as_examples(load(), spec.layout, spec.shape)

    return Dataset(Part.whole(ArrayExamples(view)) if spec.target is None else Part.of_arrays(view))


def archive_dataset(arrays: dict[str, np.ndarray], spec: InputSpec, hints: Hints, notes: Notes) -> Dataset:
    loads = {name: partial(arrays.__getitem__, name) for name in arrays}
    paired = None if spec.key else _paired(loads, spec, hints, notes)
    return paired or plain_array(partial(pick_array, arrays, spec.key), spec, notes)


def npy_dataset(paths: Sequence[Path], spec: InputSpec, hints: Hints, notes: Notes) -> Dataset | None:
    """npy files that are named like the arrays of an npz file."""
    dataset = _paired({path.stem: partial(map_npy, path, any_type=True) for path in paths}, spec, hints, notes)
    return dataset and replace(dataset, files=paths)


def _paired(arrays: Mapping[str, Load], spec: InputSpec, hints: Hints, notes: Notes) -> Dataset | None:
    """Arrays of examples and of targets are paired by name: x_train with y_train, val_images with val_labels."""
    examples, labels = _by_split(arrays, _EXAMPLE_WORDS), _by_split(arrays, _LABEL_WORDS)
    examples = {name.lower(): name for name in arrays if plain_role_of(name)} | examples
    pairs = {x: labels.get(split) for split, x in examples.items() if split in labels or spec.target is not None}
    if not pairs or (len(arrays) == 1 and spec.target is not None):
        return None
    for name in arrays:
        if name not in pairs and name not in pairs.values():
            notes.pass_over(name, "not part of a pair of examples and labels")
    splits = {x: (arrays[x], arrays[y] if y else None) for x, y in pairs.items()}
    for name, (load, _) in splits.items():
        numeric(load(), name)
    if len(splits) > 1 and (plain := examples.get("")) in splits and "train" not in map(role_of, splits):
        splits[f"{plain}, to train on"] = splits.pop(plain)
    return _labelled(splits, spec, hints, notes)


def table_dataset(table: Table, spec: InputSpec, hints: Hints, notes: Notes) -> Dataset:
    if table.labels is not None:
        rows: dict[str, np.ndarray | slice] = {"all": slice(None)}
        if table.splits is not None and spec.splits is not False:
            rows = {name: table.splits == name for name in dict.fromkeys(table.splits.tolist())}
        splits = {name: (table.values[chosen].view, table.labels[chosen].view) for name, chosen in rows.items()}
        return _labelled(splits, spec, hints, notes, table.label_names)
    side = math.isqrt(len(table.names))
    are_pixels = 1 < side**2 == len(table.names) and all(map(_PIXEL_NAME.fullmatch, table.names))
    if are_pixels and not (spec.shape or spec.layout):
        spec = spec.model_copy(update={"shape": (side, side)})
    return plain_array(lambda: table.values, spec, notes)


def tables_dataset(paths: Sequence[Path], spec: InputSpec, hints: Hints, notes: Notes) -> Dataset:
    """A table for each split, such as train.csv and test.csv."""
    tables = {}
    for path in paths:
        with reading(path, "a table"):
            tables[path.name] = parse_table(read_lines(path), spec, notes)
    labelled = {name: table for name, table in tables.items() if table.labels is not None}
    if not labelled:
        raise ConfigError(f"its tables have no column of labels; make one of them the source, such as {paths[0]}")
    if len({(*map(str.lower, table.names), table.values.shape[1]) for table in labelled.values()}) > 1:
        raise ConfigError(f"{' and '.join(labelled)} differ in their columns")
    splits = {
        name: (table.values.view, None if table.labels is None else table.labels.view) for name, table in tables.items()
    }
    return replace(_labelled(splits, spec, hints, notes, next(iter(labelled.values())).label_names), files=paths)


def _labelled(
    splits: Mapping[str, tuple[Load, Load | None]],
    spec: InputSpec,
    hints: Hints,
    notes: Notes,
    columns: Sequence[str] = (),
) -> Dataset:
    def group(name: str) -> Group:
        examples, labels = splits[name]

        def view() -> np.ndarray:
            return as_listed_examples(examples(), spec.layout, spec.shape)

        shape, targets = view().shape, None
        if labels and spec.target is None:
            is_flat = (array := labels()).ndim < 2 or array.dtype.kind in "US"
            targets = array if is_flat else stored_targets(labels, shape, spec, hints)
        return Group(name, shape[0], targets, partial(Part.of_arrays, view))

    labelled = [name for name, (_, y) in splits.items() if y and has_labels(y())]
    usable = splits if spec.target is not None or not labelled else labelled
    chosen = choose_splits({name: len(x()) if name in usable else None for name, (x, _) in splits.items()}, spec, notes)
    return labelled_dataset({role: group(name) for role, name in chosen.items()}, hints, notes, columns)


def _by_split(arrays: Mapping[str, Load], words: Sequence[str]) -> dict[str, str]:
    """The names that have one of `words` at either end, by the rest of the name."""
    found: dict[str, str] = {}
    for word in words:
        for name in arrays:
            lower = name.lower()
            for rest in {lower.removeprefix(word), lower.removesuffix(word)} - {lower}:
                split = rest.strip("_-. ")
                if not rest or rest != split or role_of(split):
                    found.setdefault(split, name)
    return found
