"""An experiment's input: its shapes from headers alone, and its values in batches."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from runner.config.input import InputSpec
from runner.config.training import Train
from runner.data.dataset import Dataset, Part
from runner.data.examples import ImageShape, RandomExamples
from runner.data.labels import given_classes
from runner.data.sources import open_source
from runner.data.summary import DataSummary, count_identical
from runner.data.threads import map_ahead
from runner.data.transforms import transform, transformed_shape
from runner.errors import ConfigError, ShapeError, dims
from runner.memory import free_memory

_PIECE_VALUES = 2**22  # A thread reads and transforms about this many values at a time.
_KEPT_VALUES = 2**24  # An input of one batch up to this size is read once for all the jobs of a sweep.
_KEPT_SHARE = 0.25  # Of free memory, for decoded training images.


class Batch(NamedTuple):
    start: int
    values: np.ndarray  # [n, H, W, C]


def open_input(spec: InputSpec, seed: int, training: bool = False) -> "Input":
    """With `training`, labelled data that has no test split gets one. Without, all of it is evaluated."""
    classes, class_files = given_classes(spec.classes)
    dataset = open_source(spec, seed, classes)
    return Input(dataset.with_held_out() if training else dataset, spec, classes, class_files)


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
        self.shapes: list[ImageShape] = list(dict(self.runs))
        self.largest_stored = max(map(math.prod, becomes))  # Values in one example, before any transform.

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

    def __init__(
        self, dataset: Dataset, spec: InputSpec, classes: Sequence[str] | None, class_files: Sequence[Path]
    ) -> None:
        super().__init__(dataset.evaluated, spec)
        self._dataset = dataset
        self._kept: dict[np.dtype, Batch] = {}
        self._splits: dict[float, tuple[Split, Split | None]] = {}
        self._identical: dict[float, int] = {}
        self.names = self._part.examples.names(self._part.indices)
        self.files = [*dataset.files, *class_files]
        self.labels = self._part.labels
        self.classes = list(classes or dataset.classes or ()) or None
        self.seeded = isinstance(self._part.examples, RandomExamples)
        if self.classes and self.labels is not None and self.labels.max() >= len(self.classes):
            raise ConfigError(f"input.classes has {len(self.classes)} names, but labels go up to {self.labels.max()}")

    @property
    def counts(self) -> Counter[ImageShape]:
        """How many examples have each shape."""
        counts = Counter[ImageShape]()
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
            training, validation = (
                part and Split(part, self._spec) for part in self._dataset.training_parts(train, self._spec.limit)
            )
            assert training
            if (
                len(shapes := list(dict.fromkeys([*training.shapes, *(validation or training).shapes, *self.shapes])))
                > 1
            ):
                raise ShapeError(
                    f"training needs images of one size, not {dims(shapes[0])} and {dims(shapes[1])}; "
                    "set input.resize to [h, w], or input.resize and input.crop"
                )
            self._splits[train.validation] = training, validation
        return self._splits[train.validation]

    def describe(self, train: Train | None) -> DataSummary:
        """The classes and splits that a run uses, and what it passes over. `train` is None unless it trains."""
        summary = DataSummary(notes=list(self._dataset.notes))
        if self.labels is None:
            return summary
        parts = {"test": self._part}
        if train:
            training, validation = self.training_splits(train)
            parts = {"train": training._part} | ({"validation": validation._part} if validation else {}) | parts
            if train.validation not in self._identical:
                self._identical[train.validation] = count_identical(self._part, training._part)
            summary["identical"] = self._identical[train.validation]
        found = np.unique(np.concatenate([np.asarray(part.labels) for part in parts.values()]))
        summary["classes"] = [self.classes[label] if self.classes else str(label) for label in found]
        summary["splits"] = {
            name: {"examples": len(part.indices), "origin": part.origin} for name, part in parts.items()
        }
        return summary

    def training(self) -> Split | None:
        return self._training

    @cached_property
    def _training(self) -> Split | None:
        if self._dataset.training is None:
            return None
        split = Split(self._dataset.training(), self._spec)
        if len(shapes := list(dict.fromkeys(split.shapes + self.shapes))) > 1:
            raise ShapeError(
                f"training needs images of one size, not {dims(shapes[0])} and {dims(shapes[1])}; "
                "set input.resize to [h, w], or input.resize and input.crop"
            )
        return split

    def _spans(self, size: int) -> Iterator[range]:
        end = 0
        for _, count in self.runs:
            first, end = end, end + count
            for start in range(first, end, size):
                yield range(start, min(start + size, end))
