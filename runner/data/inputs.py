"""An experiment's input: its shapes from headers alone, and its values and targets in batches."""

import copy
import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
from numpy.typing import DTypeLike

from runner.config.input import ROLES, InputSpec, spatial_axes
from runner.config.training import Train
from runner.data.dataset import Dataset, Part
from runner.data.examples import ExampleShape, RandomExamples
from runner.data.kept import Kept
from runner.data.labels import given_classes
from runner.data.reader import Batch, Reader
from runner.data.sources import open_source
from runner.data.summary import DataSummary, summarise
from runner.data.targets import Hints
from runner.data.threads import map_ahead
from runner.errors import ShapeError, dims

__all__ = ["Batch", "Input", "Split", "open_input"]

_KEPT_VALUES = 2**24  # An input of one batch up to this size is read once for all the jobs of a sweep.
_SAMPLED_TARGETS = 256


def open_input(spec: InputSpec, seed: int, training: bool = False, loss: str = "auto") -> "Input":
    """With `training`, data that has targets but no test split gets one. `loss` may settle what the targets are."""
    classes, class_files = given_classes(spec.classes)
    dataset = open_source(spec, seed, Hints(classes, loss, spec.ignore), wants_labels=training or loss != "auto")
    dataset = replace(dataset, files=[*dataset.files, *class_files])
    dataset = dataset.named(classes) if classes else dataset
    return Input(dataset.with_held_out() if training else dataset, spec, seed)


class Split(Reader):
    """The examples to train on, or to validate on. Image files are decoded once."""

    noise_stream = 2

    def __init__(self, part: Part, spec: InputSpec, seed: int) -> None:
        super().__init__(part, spec.model_copy(update={"shift": None}), seed)
        self._kept: dict[tuple[str, np.dtype], Kept] | None = {}

    def for_one_pass(self) -> "Split":
        """The same examples, without the cost of keeping them."""
        twin = copy.copy(self)
        twin._kept = None
        return twin

    def _gather(
        self, read: Callable[[np.ndarray], np.ndarray], places: np.ndarray, what: tuple[str, np.dtype], *, slow: bool
    ) -> np.ndarray:
        if not slow or self._kept is None:
            return super()._gather(read, places, what, slow=slow)
        kept = self._kept.get(what) or self._kept.setdefault(what, Kept())
        shape = self.shapes[0] if what[0] == "examples" else self.target_shapes[self.shapes[0]]
        values = np.empty((len(places), *shape), what[1])

        def fill(i: int) -> None:
            kept.fill(values[i : i + 1], int(places[i]), partial(read, places[i : i + 1]))

        # Threads pay only for decoding.
        are_kept = all(place in kept for place in places.tolist())
        list(
            map(fill, range(len(places))) if are_kept else map_ahead(fill, range(len(places)), self.largest_stored * 4)
        )
        return values


class Input(Reader):
    """The examples to evaluate. It never changes, so the jobs of a sweep can share one."""

    def __init__(self, dataset: Dataset, spec: InputSpec, seed: int) -> None:
        super().__init__(dataset.evaluated, spec, seed)
        self._dataset = dataset
        self._kept: dict[np.dtype, Batch] = {}
        self._splits: dict[float, tuple[Split, Split | None]] = {}
        self._summaries: dict[float | None, DataSummary] = {}
        self.names = self.part.examples.names(self.part.indices)
        self.files = list(dataset.files)
        self.target_files = list(dataset.target_files)
        self.classes = list(dataset.classes or ()) or None
        self.seeded = isinstance(self.part.examples, RandomExamples) or spec.noise > 0
        self.is_trained_on = dataset.is_trained_on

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
        if not self.part.examples.is_scaled:
            return None
        mean, std = np.array(self.spec.mean or [0.0]), np.array(self.spec.std or [1.0])
        return (0 - mean) / std, (1 - mean) / std

    @property
    def target_range(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Like `value_range`, for targets that are images."""
        if not (self.targets and self.targets.kind == "image" and self.targets.stored.is_scaled):
            return None
        return self.value_range if self.targets.is_input else (np.zeros(1), np.ones(1))

    @cached_property
    def white(self) -> np.ndarray:
        """How far white is from black in image targets, as one value or one for each channel."""
        targets = self.targets
        assert targets
        distance = 1.0
        if not targets.stored.is_scaled:
            places = np.arange(0, self.count, -(-self.count // _SAMPLED_TARGETS))
            sample = (targets.read(place, np.dtype(np.float64)) for place in places[:, None])
            ends = np.array([(np.nanmin(values), np.nanmax(values)) for values in sample])
            distance = 1.0 if ends.min() >= 0 and ends.max() <= 1 else float(np.ptp(ends)) or 1.0
        return distance / np.array((targets.is_input and self.spec.std) or [1.0])

    def batches(self, size: int, dtype: DTypeLike) -> Iterator[Batch]:
        if len(self.runs) > 1 or size < self.count or self.count * math.prod(self.shapes[0]) > _KEPT_VALUES:
            return super().batches(size, dtype)
        if (key := np.dtype(dtype)) not in self._kept:
            self._kept[key] = Batch(0, *self.take_pairs(np.arange(self.count), dtype))
            self._kept[key].values.flags.writeable = False
        return iter([self._kept[key]])

    def training_splits(self, train: Train) -> tuple[Split, Split | None]:
        """The examples to train on and to validate on. Refuses data that cannot be trained on."""
        if train.validation not in self._splits:
            to_train, to_validate = self._dataset.training_parts(train, self.spec)
            training = Split(to_train, self.spec, self._seed)
            validation = Split(to_validate, self.spec, self._seed) if to_validate else None
            self._require_one_size([training, validation or training, self])
            self._splits[train.validation] = training, validation
        return self._splits[train.validation]

    def describe(self, train: Train | None) -> DataSummary:
        """The classes and splits that a run uses, and what it passes over. `train` is None unless it trains."""
        if (key := train.validation if train else None) not in self._summaries:
            splits = dict(zip(ROLES, (*(self.training_splits(train) if train else (None, None)), self), strict=True))
            parts: dict[str, Part] = {role: split.part for role, split in splits.items() if split}
            self._summaries[key] = summarise(self._dataset, {"train": self.part} if self.is_trained_on else parts)
        return copy.deepcopy(self._summaries[key])

    def _require_one_size(self, splits: list[Reader]) -> None:
        shapes = list(dict.fromkeys(shape for split in splits for shape in split.shapes))
        if len(shapes) > 1:
            raise ShapeError(
                f"training needs examples of one size, not {dims(shapes[0])} and {dims(shapes[1])}; "
                f"set input.resize to [{', '.join(spatial_axes(self.spec.layout))}], or input.resize and input.crop"
            )
        first, *others = dict.fromkeys(split.target_shapes[shapes[0]] for split in splits)
        if others:
            raise ShapeError(
                f"training needs targets of one shape in all splits, not {dims(first)} and {dims(others[0])}"
            )
