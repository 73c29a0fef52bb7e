"""From `input.source` to the dataset that it names."""

import glob
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from runner.config.input import InputSpec, spatial_axes
from runner.config.matrix import parse_matrix
from runner.config.spec import normal_name
from runner.data import ASSETS, named
from runner.data.array_sources import archive_dataset, npy_dataset, plain_array, table_dataset, tables_dataset
from runner.data.arrays import ARRAY_SUFFIXES, map_npy, numeric, read_archive
from runner.data.cells import read_lines
from runner.data.dataset import Dataset, Part
from runner.data.examples import RandomExamples
from runner.data.file_tables import listed_pictures
from runner.data.folder_sources import FolderReader
from runner.data.folders import IMAGE_SUFFIXES, Folder, pictures_matching
from runner.data.generated import GENERATED
from runner.data.given_targets import target_pictures, with_given_targets
from runner.data.guards import naming, reading
from runner.data.idx import find_idx_files, idx_dataset
from runner.data.notes import Notes
from runner.data.paired_folders import PairedFolders
from runner.data.picture_sets import plain_pictures
from runner.data.row_targets import row_targets
from runner.data.splits import role_of
from runner.data.tables import TABLE_SUFFIXES, parse_table
from runner.data.targets import Hints
from runner.errors import ConfigError, brief, dims, offer
from runner.machine import user_path

SOURCE_NAMES = ("random", "sample", "digits", *GENERATED, *named.DOWNLOADS)


def open_source(spec: InputSpec, seed: int, hints: Hints, *, wants_labels: bool) -> Dataset:
    notes = Notes()
    if not isinstance(spec.source, str):
        matrix = spec.source if isinstance(spec.source, np.ndarray) else parse_matrix(spec.source)
        dataset = plain_array(partial(numeric, matrix, "input.source"), spec, notes)
    elif name := source_name(spec.source):
        dataset = _named(name, spec, seed, hints, notes)
    else:
        try:
            dataset = _on_disk(spec.source, spec, hints, notes, wants_labels)
        except OSError as error:  # A folder that may not be listed, or a name that is too long.
            raise ConfigError(f"input.source {brief(spec.source)} cannot be read: {error}") from None
    [(shape, _)] = dataset.evaluated.examples.runs(dataset.evaluated.indices[:1])
    if len(shape) - 1 != len(spatial_axes(spec.layout)):
        raise ConfigError(f"input.layout {spec.layout} does not fit this source, which holds images of {dims(shape)}")
    if spec.target is not None:
        dataset = with_given_targets(dataset, spec, hints, notes)
    if spec.ignore is not None and (targets := dataset.evaluated.targets) and targets.kind != "mask":
        raise ConfigError("input.ignore is for masks, and the targets are not masks; leave it out, or set train.loss")
    return replace(dataset, notes=notes.lines())


def source_name(source: str) -> str | None:
    """The built-in source that `source` names. A folder such as MNIST wins over a name that is not spelled exactly."""
    name = normal_name(source).replace("cifar_10", "cifar10").replace("fashionmnist", "fashion_mnist")
    return name if name in SOURCE_NAMES and (name == source or not Path(source).exists()) else None


def _named(name: str, spec: InputSpec, seed: int, hints: Hints, notes: Notes) -> Dataset:
    if spec.splits:
        raise ConfigError(f"input.splits chooses among the splits of a folder or file; those of {name} are fixed")
    if name == "random":
        return Dataset(Part.whole(RandomExamples(spec.shape or (), spec.layout, seed)))
    if name == "sample":
        return replace(plain_pictures([ASSETS / "sample.png"], spec, notes), files=())
    shipped = {"digits": named.digits, **GENERATED}
    dataset = shipped[name]() if name in shipped else named.downloaded(name)
    if hints.classes and len(hints.classes) < (count := len(dataset.classes or ())):
        raise ConfigError(f"input.classes has {len(hints.classes)} names, but labels go up to {count - 1}")
    if hints.wants_values and spec.target is None and dataset.evaluated.labels is not None:
        return dataset.with_targets(row_targets([np.asarray(part.labels) for part in dataset.parts()], hints))
    return dataset


def _on_disk(source: str, spec: InputSpec, hints: Hints, notes: Notes, wants_labels: bool) -> Dataset:
    path = user_path(source)
    if path.is_dir():
        with naming(path):
            root = Folder(path, hints.classes or ())
            return _data_files(root, spec, hints, notes) or _pictures(root, spec, hints, notes, wants_labels)
    if path.exists():
        with reading(path, "an input"):
            return _file(path, spec, hints, notes)
    if glob.escape(source) == source:
        names = f"; {offer(source, SOURCE_NAMES)}" if path.stem == source else ""
        raise ConfigError(f"input.source: there is no file or folder {path}{names}")
    if pictures := pictures_matching(str(path), notes):
        return plain_pictures(pictures, spec, notes)
    raise ConfigError(f"input.source: no image matches {source}")


def _pictures(root: Folder, spec: InputSpec, hints: Hints, notes: Notes, wants_labels: bool) -> Dataset:
    wants_labels = wants_labels or spec.splits is not None
    paired = PairedFolders(root, spec, hints, found := Notes(), wants_labels=wants_labels)
    try:
        dataset = paired.read() if spec.target is None else paired.read_inputs(target_pictures(spec, Notes()))
    except ConfigError as error:
        if wants_labels or spec.target is not None:
            raise
        dataset = paired.read_inputs(())  # A run without a loss can do without the targets.
        found.add(f"passed over the targets: {error}")
    for line in found.lines() if dataset else ():
        notes.add(line)
    return dataset or FolderReader(spec, hints, notes, wants_labels).read(root)


def _file(path: Path, spec: InputSpec, hints: Hints, notes: Notes) -> Dataset:
    suffix = path.suffix.lower()
    if suffix in IMAGE_SUFFIXES:
        return plain_pictures([path], spec, notes)
    if suffix == ".npy":
        dataset = plain_array(partial(map_npy, path), spec, notes)
    elif suffix == ".npz":
        dataset = archive_dataset(read_archive(path), spec, hints, notes)
    elif suffix in TABLE_SUFFIXES:
        lines = read_lines(path)
        if pictures := listed_pictures(path, lines, spec, hints, notes):
            return pictures
        dataset = table_dataset(parse_table(lines, spec, notes), spec, hints, notes)
    else:
        raise ConfigError(f"an input file should end in one of {', '.join(ARRAY_SUFFIXES + IMAGE_SUFFIXES)}")
    return replace(dataset, files=[path])


def _data_files(folder: Folder, spec: InputSpec, hints: Hints, notes: Notes) -> Dataset | None:
    """A dataset of IDX files, of npy files, or of a table for each split. Pictures beside the last two come first."""
    if idx_files := find_idx_files(folder.files):
        return idx_dataset(idx_files, spec, hints, notes)
    if folder.pictures or folder.subfolders:
        return None
    arrays = [path for path in folder.files if path.suffix.lower() == ".npy"]
    if dataset := npy_dataset(arrays, spec, hints, notes):
        return dataset
    if tables := [path for path in folder.files if path.suffix.lower() in TABLE_SUFFIXES and role_of(path.stem)]:
        return tables_dataset(tables, spec, hints, notes)
    inside = [child for child in folder.children if child.is_followed]
    return _data_files(inside[0], spec, hints, notes) if len(inside) == 1 else None
