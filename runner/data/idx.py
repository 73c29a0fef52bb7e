"""IDX files, the format of MNIST and its relatives."""

import math
import re
import struct
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from isal import igzip

from runner.data.arrays import numeric
from runner.data.dataset import Dataset, Part
from runner.data.guards import reading
from runner.data.labels import number_labels
from runner.data.layout import as_labelled_images
from runner.errors import ConfigError
from runner.memory import require_memory

_NAME = re.compile(r"(train|t10k|test)[-_.](images|labels)[-_.]idx\d[-_.]\w+(?:\.gz)?$", re.IGNORECASE)
_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}

IdxFiles = dict[tuple[str, str], Path]  # By split (train, test) and content (images, labels).


def find_idx_files(paths: Iterable[Path]) -> IdxFiles:
    found: IdxFiles = {}
    for path in sorted(paths):  # An unpacked copy sorts before its .gz, and wins.
        if match := _NAME.search(path.name):
            first = found.setdefault((match[1].lower().replace("t10k", "test"), match[2].lower()), path)
            if first.name != path.name.removesuffix(".gz") and first != path:
                raise ConfigError(f"{path.parent} holds two datasets, {first.name} and {path.name}; keep one a folder")
    return found


def idx_dataset(files: IdxFiles, classes: Sequence[str] | None) -> Dataset:
    splits = sorted({split for split, _ in files})
    for (split, content), path in files.items():
        other = "labels" if content == "images" else "images"
        if (split, other) not in files:
            raise ConfigError(f"{path} has no file of {other} beside it")

    def read(split: str) -> Part:
        with reading(files[split, "images"], "an IDX file"):
            images = as_labelled_images(_read_idx(files[split, "images"]), None, None)
        with reading(files[split, "labels"], "an IDX file"):
            return Part.of_images(images, number_labels(_read_idx(files[split, "labels"]), None)[0])

    training = (lambda: read("train")) if len(splits) == 2 else None
    return Dataset(read(splits[0]), sorted(files.values()), training, classes)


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
