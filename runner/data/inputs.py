"""An experiment's input: its shapes from headers alone, and its values in batches."""

import copy
import hashlib
import itertools
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from runner.config.input import ROLES, InputSpec, spatial_axes
from runner.config.training import Train
from runner.data.dataset import Dataset, Part
from runner.data.examples import ExampleShape, RandomExamples
from runner.data.labels import given_classes
from runner.data.sources import open_source
from runner.data.summary import DataSummary, summarise
from runner.data.threads import map_ahead
from runner.data.transforms import transform, transformed_shape
from runner.errors import ShapeError, dims
from runner.memory import free_memory

_PIECE_VALUES = 2**22  # A thread reads and transforms about this many values at a time.
_KEPT_VALUES = 2**24  # An input of one batch up to this size is read once for all the jobs of a sweep.
_KEPT_SHARE = 0.25  # Of free memory, for decoded training images.


class Batch(NamedTuple):
    start: int
    values: np.ndarray  # [n, ..., C]


def open_input(spec: InputSpec, seed: int, training: bool = False) -> "Input":
    """With `training`, labelled data that has no test split gets one. Without, all of it is evaluated."""
    classes, class_files = given_classes(spec.classes)
    dataset = open_source(spec, seed, classes, wants_labels=training)
    dataset = replace(dataset, files=[*dataset.files, *class_files], classes=classes or dataset.classes)
    return Input(dataset.with_held_out() if training else dataset, spec)


class _Reader:
    """The transformed examples of one part of a dataset."""

    def __init__(self, part: Part, spec: InputSpec) -> None:
        self._part, self._spec = part.limited(spec.limit), spec
        self.count = len(self._part.indices)
        stored_runs = self._part.examples.runs(self._part.indices)
        becomes = {shape: transformed_shape(shape, spec) for shape in dict(stored_runs)}
        # Examples in a row that end up with one shape, as (shape, count).
        self.runs = [
            (shape, sum(count for _, count in runs))
            for shape, runs in itertools.groupby(stored_runs, lambda run: becomes[run[0]])
        ]
        self.shapes: list[ExampleShape] = list(dict(self.runs))
        self.stored_shapes, self.stored_dtype = list(becomes), self._part.examples.stored_dtype
        self._fingerprints: np.ndarray | None = None
        self.largest_stored = max(map(math.prod, becomes))  # Values in one example, before any transform.

    def fingerprints(self) -> np.ndarray:
        """A uint64 for each example as it is stored, by which a later run knows it again."""
        if self._fingerprints is None:
            digests = (hashlib.sha256(self._part.examples.contents(index)).digest() for index in self._part.indices)
            self._fingerprints = np.array([int.from_bytes(digest[:8]) for digest in digests], np.uint64)
        return self._fingerprints

    def _read(self, places: np.ndarray, dtype: DTypeLike) -> np.ndarray:
        """The examples at `places`, which end up with one shape."""
        indices, examples = self._part.indices, self._part.examples
        wanted = places if isinstance(indices, range) else indices[places]
        exact = np.promote_types(dtype, np.float32)

        def read_piece(piece: np.ndarray) -> np.ndarray:
            return transform(examples.read(piece, exact), self._spec).astype(dtype, copy=False)

        # Pieces keep memory low where a transform shrinks large examples.
        size = 1 if examples.slow else max(1, _PIECE_VALUES // self.largest_stored)
        if len(wanted) <= size:
            return read_piece(wanted)
        pieces = [wanted[start : start + size] for start in range(0, len(wanted), size)]
        values = None
        for i, piece in enumerate(map_ahead(read_piece, pieces, size * self.largest_stored * exact.itemsize)):
            values = np.empty((len(wanted), *piece.shape[1:]), dtype) if values is None else values
            values[i * size : i * size + len(piece)] = piece
        assert values is not None
        return values


class Split(_Reader):
    """The examples to train on, or to validate on."""

    def __init__(self, part: Part, spec: InputSpec) -> None:
        super().__init__(part, spec.model_copy(update={"shift": None}))
        assert self._part.labels is not None
        self.labels = self._part.labels
        self._decoded: dict[np.dtype, np.ndarray | None] = {}

    def take(self, indices: np.ndarray, dtype: DTypeLike) -> np.ndarray:
        """Image files are decoded once and kept, if there is room."""
        dtype = np.dtype(dtype)
        if dtype not in self._decoded:
            size = self.count * math.prod(self.shapes[0]) * dtype.itemsize
            keep = self._part.examples.slow and size < _KEPT_SHARE * free_memory()
            self._decoded[dtype] = self._read(np.arange(self.count), dtype) if keep else None
        decoded = self._decoded[dtype]
        return self._read(np.asarray(indices), dtype) if decoded is None else decoded[indices]


class Input(_Reader):
    """The examples to evaluate. It never changes, so the jobs of a sweep can share one."""

    def __init__(self, dataset: Dataset, spec: InputSpec) -> None:
        super().__init__(dataset.evaluated, spec)
        self._dataset = dataset
        self._kept: dict[np.dtype, Batch] = {}
        self._splits: dict[float, tuple[Split, Split | None]] = {}
        self._summaries: dict[float | None, DataSummary] = {}
        self.names = self._part.examples.names(self._part.indices)
        self.files = list(dataset.files)
        self.labels = self._part.labels
        self.classes = list(dataset.classes or ()) or None
        self.seeded = isinstance(self._part.examples, RandomExamples)

    @property
    def counts(self) -> Counter[ExampleShape]:
        """How many examples have each shape."""
        counts = Counter[ExampleShape]()
        for shape, count in self.runs:
            counts[shape] += count
        return counts

    @property
    def value_range(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Black and white after `mean` and `std`, as one value or one for each channel. None if no scale is agreed."""
        if not self._part.examples.is_scaled:
            return None
        mean, std = np.array(self._spec.mean or [0.0]), np.array(self._spec.std or [1.0])
        return (0 - mean) / std, (1 - mean) / std

    def batches(self, size: int, dtype: DTypeLike) -> Iterator[Batch]:
        """Up to `size` examples of one shape at a time, in order, read ahead of the consumer."""

        def read(span: range) -> Batch:
            return Batch(span.start, self._read(np.arange(span.start, span.stop), dtype))

        values = max(min(size, count) * math.prod(shape) for shape, count in self.runs)
        if len(self.runs) == 1 and size >= self.count and values <= _KEPT_VALUES:
            if (key := np.dtype(dtype)) not in self._kept:
                self._kept[key] = read(range(self.count))
                self._kept[key].values.flags.writeable = False
            return iter([self._kept[key]])
        return map_ahead(read, self._spans(size), max(values, self.largest_stored) * np.dtype(dtype).itemsize)

    def training_splits(self, train: Train) -> tuple[Split, Split | None]:
        """The examples to train on and to validate on. Refuses data that cannot be trained on."""
        if train.validation not in self._splits:
            to_train, to_validate = self._dataset.training_parts(train, self._spec)
            training, validation = Split(to_train, self._spec), Split(to_validate, self._spec) if to_validate else None
            shapes = list(dict.fromkeys([*training.shapes, *(validation or training).shapes, *self.shapes]))
            if len(shapes) > 1:
                raise ShapeError(
                    f"training needs examples of one size, not {dims(shapes[0])} and {dims(shapes[1])}; "
                    f"set input.resize to [{', '.join(spatial_axes(self._spec.layout))}], "
                    "or input.resize and input.crop"
                )
            self._splits[train.validation] = training, validation
        return self._splits[train.validation]

    def describe(self, train: Train | None) -> DataSummary:
        """The classes and splits that a run uses, and what it passes over. `train` is None unless it trains."""
        if (key := train.validation if train else None) not in self._summaries:
            splits = dict(zip(ROLES, (*(self.training_splits(train) if train else (None, None)), self), strict=True))
            self._summaries[key] = summarise(self._dataset, {role: s._part for role, s in splits.items() if s})
        return copy.deepcopy(self._summaries[key])

    def _spans(self, size: int) -> Iterator[range]:
        end = 0
        for _, count in self.runs:
            first, end = end, end + count
            for start in range(first, end, size):
                yield range(start, min(start + size, end))
