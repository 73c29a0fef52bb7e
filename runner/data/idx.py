"""IDX files, the format of MNIST and its relatives."""

import math
import re
import struct
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from isal import igzip

from runner.config.input import InputSpec, spatial_axes
from runner.data.arrays import numeric
from runner.data.dataset import Dataset, Part
from runner.data.guards import naming, reading
from runner.data.layout import as_listed_examples
from runner.data.notes import Notes
from runner.data.splits import Group, choose_splits, labelled_dataset
from runner.data.targets import Hints, Targets
from runner.errors import ConfigError
from runner.memory import require_memory

_NAME = re.compile(r"([^.].*)[-_.](images|labels)[-_.]idx\d[-_.]\w+(?:\.gz)?", re.IGNORECASE)
_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}

IdxFiles = dict[tuple[str, str], Path]  # By split (train, t10k) and content (images, labels).


def find_idx_files(paths: Iterable[Path]) -> IdxFiles:
    found: IdxFiles = {}
    for path in sorted(paths):  # An unpacked copy sorts before its .gz, and wins.
        if match := _NAME.fullmatch(path.name):
            first = found.setdefault((match[1], match[2].lower()), path)
            if first.name != path.name.removesuffix(".gz") and first != path:
                raise ConfigError(f"it holds two datasets, {first.name} and {path.name}; keep one a folder")
    return found


def idx_dataset(files: IdxFiles, spec: InputSpec, hints: Hints, notes: Notes) -> Dataset:
    splits = [split for split, content in files if content == "images"]
    labelled = [split for split in splits if (split, "labels") in files]
    for (split, content), path in files.items():
        # Only a test split may come without its labels, and only beside another to test on.
        if split not in labelled and (content == "labels" or len(labelled) < 2):
            raise ConfigError(f"{path.name} has no file of {'labels' if content == 'images' else 'images'} beside it")
    # The layouts of images say nothing here, as the format has its own order of axes.
    layout = None if spatial_axes(spec.layout) == "hw" else spec.layout

    def part(split: str, targets: Targets | None) -> Part:
        with reading(files[split, "images"], "an IDX file"):
            examples = as_listed_examples(_read_idx(files[split, "images"]), layout, None)
        with naming(files[split, "labels"]):
            return Part.of_arrays(lambda: examples, targets)

    def group(split: str) -> Group:
        with reading(files[split, "labels"], "an IDX file"):
            labels = _read_idx(files[split, "labels"])
        return Group(files[split, "images"].name, len(labels), labels, partial(part, split))

    sizes = {split: files[split, "images"].stat().st_size if split in labelled else None for split in splits}
    chosen = choose_splits(sizes, spec, notes)
    dataset = labelled_dataset({role: group(split) for role, split in chosen.items()}, hints, notes)
    return replace(dataset, files=sorted(path for (split, _), path in files.items() if split in chosen.values()))


def _read_idx(path: Path) -> np.ndarray:
    with igzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        zeros, code, axes = struct.unpack(">HBB", file.read(4))
        if zeros or code not in _TYPES:
            raise ConfigError("it does not start as an IDX file does")
        shape = struct.unpack(f">{axes}I", file.read(4 * axes))
        size = math.prod(shape) * np.dtype(_TYPES[code]).itemsize
        require_memory(size, f"its shape {list(shape)}", "the file may be damaged")
        data = file.read(size + 1)
    if len(data) != size:
        raise ConfigError(f"it is {'truncated' if len(data) < size else 'too long'} for its shape {list(shape)}")
    return numeric(np.frombuffer(data, _TYPES[code]).reshape(shape))
