"""`input.target`, and targets that are files of their own."""

import glob
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from runner.config.input import InputSpec
from runner.config.matrix import parse_matrix
from runner.data.alignment import align
from runner.data.array_targets import stored_targets
from runner.data.arrays import ARRAY_SUFFIXES, map_npy, read_array
from runner.data.cells import read_lines
from runner.data.dataset import Dataset, Part
from runner.data.examples import Examples
from runner.data.file_rows import read_entries
from runner.data.folders import Folder, is_picture, pictures_matching
from runner.data.grid_targets import grid_targets
from runner.data.guards import naming, reading
from runner.data.notes import Notes
from runner.data.pairing import pair_files, words_of
from runner.data.picture_sets import picture_examples
from runner.data.splits import read_targets
from runner.data.tables import TABLE_SUFFIXES, parse_table
from runner.data.targets import Hints, Targets
from runner.errors import ConfigError, brief
from runner.machine import user_path

MASK_WORDS = {"mask", "masks", "label", "labels", "annotation", "annotations", "ann", "seg", "segs", "trimaps"}
MASK_WORDS |= {"segmentation", "segmentations"}


def target_pictures(spec: InputSpec, notes: Notes) -> list[Path]:
    """The picture files that `input.target` names, if it names any."""
    if not isinstance(spec.target, str) or spec.target == "input":
        return []
    if (path := user_path(spec.target)).is_file():
        if not is_picture(path.name) and path.suffix.lower() not in ARRAY_SUFFIXES:
            raise ConfigError(f"input.target: {path} should be a picture, or end in one of {', '.join(ARRAY_SUFFIXES)}")
        return [path] if is_picture(path.name) else []
    if not path.exists() and not glob.has_magic(spec.target):
        raise ConfigError(f"input.target: there is no file or folder {path}; the word input stands for the clean input")
    if pictures := Folder(path).pictures_below(notes) if path.is_dir() else pictures_matching(str(path), notes):
        return pictures
    raise ConfigError(f"input.target: there are no pictures in {path}")


def with_given_targets(dataset: Dataset, spec: InputSpec, hints: Hints, notes: Notes) -> Dataset:
    """They replace any labels that the source has. Its splits stay."""
    if isinstance(spec.target, str) and spec.target == "input":
        if hints.loss == "cross_entropy":
            raise ConfigError("input.target=input makes the targets images; set train.loss to mse, l1 or bce")
        return replace(dataset, classes=None).with_parts(
            lambda part: replace(part, targets=Targets("image", part.examples, part.indices, is_input=True))
        )
    if pictures := target_pictures(spec, notes):
        return with_target_pictures(replace(dataset, target_files=pictures), pictures, spec, hints, notes)
    if not isinstance(spec.target, str):
        matrix = spec.target if isinstance(spec.target, np.ndarray) else parse_matrix(spec.target)
        return _with_array(dataset, lambda: matrix, spec, hints, notes)
    path = user_path(spec.target)
    dataset = replace(dataset, files=[*dataset.files, path], target_files=[path])
    if path.suffix.lower() in TABLE_SUFFIXES:
        with reading(path, "a table"):
            return _with_table(dataset, read_lines(path), spec, hints, notes)
    with naming(path):
        load = partial(map_npy, path, any_type=True) if path.suffix.lower() == ".npy" else _held(read_array(path))
        return _with_array(dataset, load, spec, hints, notes)


def with_target_pictures(
    dataset: Dataset, paths: Sequence[Path], spec: InputSpec, hints: Hints, notes: Notes
) -> Dataset:
    # Of the input's settings, only those that say how a file is read apply.
    plain = InputSpec(source="sample", layout=spec.layout, nodata=spec.nodata)
    stored, examples = picture_examples(paths, plain, notes), dataset.evaluated.examples
    if examples.place(0) is None or len(set(_places(examples))) == len(set(_places(stored))) == 1:
        _require_in_order(dataset, stored.count)
        order = np.arange(stored.count)
    else:
        order = _pair_pages(_places(examples), _places(stored))
    names = words_of("/".join(paths[0].parts[-3:]))
    parts = [Part(stored, order[np.asarray(part.indices)]) for part in dataset.parts()]
    targets = grid_targets(parts, hints, notes, are_called_masks=not MASK_WORDS.isdisjoint(names))
    dataset = replace(dataset, files=list(dict.fromkeys([*dataset.files, *paths]))).with_targets(targets)
    align(dataset.parts())  # Names a misshapen target, in whichever split it is.
    return dataset


def _held(array: np.ndarray) -> Callable[[], np.ndarray]:
    return lambda: array


def _places(examples: Examples) -> list[Path]:
    return [Path(examples.place(index) or "") for index in range(examples.count)]


def _pair_pages(inputs: Sequence[Path], targets: Sequence[Path]) -> np.ndarray:
    """Files are paired by name, and the pages of a pair in order."""
    ours, theirs = dict[Path, list[int]](), dict[Path, list[int]]()
    for pages, paths in ((ours, inputs), (theirs, targets)):
        for index, path in enumerate(paths):
            pages.setdefault(path, []).append(index)
    order, files = np.empty(len(inputs), int), list(theirs)
    for path, place in zip(ours, pair_files(list(ours), files), strict=True):
        if len(ours[path]) != len(found := theirs[files[place]]):
            raise ConfigError(f"{path} holds {len(ours[path])} pictures, but its target {files[place]} {len(found)}")
        order[ours[path]] = found
    return order


def _require_in_order(dataset: Dataset, count: int) -> None:
    if dataset.training:
        raise ConfigError(
            "input.target cannot be paired in order with a source that has splits; "
            "name the targets' files as the inputs' are, or keep both in one npz file as x_train, y_train and so on"
        )
    if count != (inputs := dataset.evaluated.examples.count):
        raise ConfigError(f"input.target has {count:,} targets, but input.source has {inputs:,} examples")


def _with_table(dataset: Dataset, lines: Sequence[str], spec: InputSpec, hints: Hints, notes: Notes) -> Dataset:
    examples = dataset.evaluated.examples
    if examples.place(0) is not None and (entries := read_entries(lines, spec, hints, None)):
        if blank := next((entry for entry in entries if not entry.label), None):
            raise ConfigError(f"row {blank.line} has no target for {brief(str(blank.file))}")
        order = _pair_pages(_places(examples), [Path(entry.file) for entry in entries])
        labels = np.array([entry.label for entry in entries])[order]
        splits = [labels[np.asarray(part.indices)] for part in dataset.parts()]
        return dataset.with_targets(read_targets(splits, hints, notes, entries[0].columns))
    table = parse_table(lines, InputSpec(source="sample", header=spec.header), notes, may_lack_values=True)
    if table.labels is None:
        return _with_array(dataset, _held(table.values), spec, hints, notes, table.names)
    return _with_array(dataset, _held(table.labels), spec, hints, notes, table.label_names)


def _with_array(
    dataset: Dataset,
    load: Callable[[], np.ndarray],
    spec: InputSpec,
    hints: Hints,
    notes: Notes,
    columns: Sequence[str] = (),
) -> Dataset:
    part = dataset.evaluated
    [(shape, _)] = part.examples.runs(part.indices[:1])
    stored = stored_targets(load, (part.examples.count, *shape), spec, hints, has_columns=bool(columns))
    _require_in_order(dataset, len(stored.indices) if isinstance(stored, Part) else len(stored))
    return dataset.with_targets(read_targets([stored], hints, notes, columns))
