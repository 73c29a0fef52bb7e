"""What a source holds: the examples to evaluate, and perhaps labels and others to train on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from runner.config.input import InputSpec
from runner.config.training import Train
from runner.data.examples import ArrayExamples, Examples, white_of
from runner.data.notes import some_of
from runner.errors import ConfigError

_HELD_OUT_EVERY = 5


@dataclass(frozen=True)
class Part:
    """Some of `examples`. A range stands for indices that are too many to list."""

    examples: Examples
    indices: Any  # A range or an array.
    labels: np.ndarray | None = None  # One for each index.
    origin: str = "all"  # Where the examples come from, in a few words.

    @classmethod
    def whole(cls, examples: Examples, labels: np.ndarray | None = None) -> Self:
        if labels is not None and len(labels) != examples.count:
            raise ConfigError(f"there are {examples.count:,} examples but {len(labels):,} labels")
        return cls(examples, range(examples.count), labels)

    @classmethod
    def of_arrays(cls, examples: np.ndarray, labels: np.ndarray) -> Self:
        """From a dataset's [N, ..., C], which is scaled by its bit depth."""
        return cls.whole(ArrayExamples(lambda: examples, white_of(examples.dtype)), labels)

    def select(self, places: np.ndarray, origin: str | None = None) -> Self:
        labels = None if self.labels is None else self.labels[places]
        return replace(self, indices=np.asarray(self.indices)[places], labels=labels, origin=origin or self.origin)

    def limited(self, limit: int | None) -> Self:
        """The first `limit` examples, or evenly spaced ones if they are grouped by class."""
        if limit is None or limit >= len(self.indices):
            return self
        if self.labels is None:
            return replace(self, indices=self.indices[:limit])
        grouped = np.count_nonzero(np.diff(self.labels)) < np.count_nonzero(np.bincount(self.labels))
        return self.select(np.arange(limit) * len(self.labels) // limit if grouped else np.arange(limit))


@dataclass(frozen=True)
class Dataset:
    evaluated: Part
    files: Sequence[Path] = ()
    training: Callable[[], Part] | None = None  # Called on first use: only training needs it.
    classes: Sequence[str] | None = None
    validation: Callable[[], Part] | None = None
    notes: Sequence[str] = ()  # On what was passed over.

    def with_held_out(self) -> Self:
        """Splits labelled data that has no test split: one example in five of each class, by position alone."""
        whole = self.evaluated
        if self.training or whole.labels is None:
            return self
        order = np.argsort(whole.labels, kind="stable")
        rank = np.empty_like(order)
        rank[order] = np.arange(len(order)) - np.searchsorted(whole.labels[order], whole.labels[order])
        held = rank % _HELD_OUT_EVERY == 1  # Not 0: a class of one example is trained on.
        if not held.any():
            raise ConfigError("no class has two examples, so none can be held out to test on")
        place = "" if whole.origin == "all" else f" in {whole.origin}"
        test = whole.select(held, f"1 in {_HELD_OUT_EVERY} of each class{place}")
        return replace(self, evaluated=test, training=lambda: whole.select(~held, "the rest"))

    def training_parts(self, train: Train, spec: InputSpec) -> tuple[Part, Part | None]:
        """To train on and to validate on: the source's own validation split, or else a share of the training one."""
        if self.training is None:
            raise ConfigError(
                "train.epochs: training needs labelled input, "
                "such as digits, a folder of class folders or an npz with x, y" + "".join(f"; {n}" for n in self.notes)
            )
        whole = self.training()
        own = self.validation() if self.validation and train.validation else None
        self._require_classes(whole, [] if spec.classes else [self.evaluated, *([own] if own else [])])
        whole = whole.limited(spec.limit)
        if own or not train.validation:
            return whole, own
        # The same examples validate under every seed, so that seeds compare.
        order = np.random.default_rng(0).permutation(count := len(whole.indices))
        held, rest = map(np.sort, np.split(order, [train.held_out(count)]))
        if not len(rest):
            raise ConfigError(f"train.validation: it leaves none of the {count} training examples to train on")
        return whole.select(rest), whole.select(held, f"{train.validation * 100:g}% of the training examples")

    def class_names(self, labels: np.ndarray) -> list[str]:
        return [self.classes[label] if self.classes else str(label) for label in labels]

    def _require_classes(self, training: Part, others: Sequence[Part]) -> None:
        trained = np.unique(np.asarray(training.labels))
        if len(trained) < 2:
            raise ConfigError(
                f"training needs two classes or more, but all examples are of class {self.class_names(trained)[0]}; "
                "the source should be the folder that holds a folder for each class, or have more labels"
            )
        for part in others:
            if unseen := self.class_names(np.setdiff1d(np.asarray(part.labels), trained)):
                raise ConfigError(
                    f"{part.origin} has examples of {some_of(unseen)}, and {training.origin} has none; "
                    "label both alike or, if that is meant, list all the classes in input.classes"
                )
