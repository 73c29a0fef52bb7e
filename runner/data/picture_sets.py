"""Lists of picture files as datasets."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from runner.config.input import InputSpec, Role, spatial_axes
from runner.data.dataset import Dataset, Part
from runner.data.folders import UNREAD_SUFFIXES
from runner.data.notes import Notes
from runner.data.splits import Group, labelled_dataset
from runner.data.targets import Hints
from runner.errors import ConfigError

if TYPE_CHECKING:
    from runner.data.image_files import ImageExamples


class Listing(NamedTuple):
    origin: str
    labels: dict[Path, Any]  # A text, or a tuple of them for several columns.
    table: Path | None = None  # Where the labels are from, if not from the names of folders.
    columns: Sequence[str] = ()


def plain_pictures(paths: Sequence[Path], spec: InputSpec, notes: Notes) -> Dataset:
    if spatial_axes(spec.layout) != "dhw" and spec.target is None:  # Volumes and pairs need all the files.
        paths = paths[: spec.limit]
    examples = picture_examples(paths, spec, notes, "convert it, or choose the others with a glob like '*.jpg'")
    return Dataset(Part.whole(examples), paths)


def labelled_pictures(listings: Mapping[Role, Listing], spec: InputSpec, hints: Hints, notes: Notes) -> Dataset:
    """All the splits are read as one list, so that they have the same channels."""
    order: tuple[Role, ...] = ("test", "train", "validation")
    in_order = {role: listings[role] for role in order if role in listings}
    paths = list(dict.fromkeys(path for listing in in_order.values() for path in listing.labels))
    examples = picture_examples(paths, spec, notes)

    def group(listing: Listing) -> Group:
        labels = {}
        for place, stack in enumerate(examples.stacks):
            label, *others = {listing.labels.get(picture.path) for picture in stack}
            if others:
                raise ConfigError(f"the slices in {stack[0].path.parent} make one volume, but differ in label or split")
            if label is not None:
                labels[place] = label
        targets = np.array(list(labels.values())) if spec.target is None else None
        return Group(listing.origin, len(labels), targets, partial(Part, examples, np.array(list(labels))))

    tables = [listing.table for listing in in_order.values()]
    groups = {role: group(listing) for role, listing in in_order.items()}
    columns = next(iter(in_order.values())).columns
    dataset = labelled_dataset(groups, hints, notes, columns, are_names=not all(tables))
    return replace(dataset, files=[*paths, *dict.fromkeys(filter(None, tables))])


def picture_examples(
    paths: Sequence[Path], spec: InputSpec, notes: Notes, advice: str = "convert it to PNG or JPEG, or remove it"
) -> "ImageExamples":
    from runner.data.image_files import ImageExamples

    for path in paths:
        if path.suffix.lower() in UNREAD_SUFFIXES:
            raise ConfigError(f"{path}: {path.suffix} images are not read; {advice}")
    return ImageExamples(paths, spec, notes)
