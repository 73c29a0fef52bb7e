"""What a source holds: the examples to evaluate, and perhaps targets and others to train on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from runner.config.input import InputSpec
from runner.config.training import Train
from runner.data.examples import ArrayExamples, Examples, white_of
from runner.data.targets import Targets
from runner.errors import ConfigError
from runner.phrases import some

_HELD_OUT_EVERY = 5


@dataclass(frozen=True)
class Part:
    """Some of `examples`. A range stands for indices that are too many to list."""

    examples: Examples
    indices: Any  # A range or an array.
    targets: Targets | None = None  # One for each index.
    origin: str = "all"  # Where the examples come from, in a few words.

    @classmethod
    def whole(cls, examples: Examples, targets: Targets | None = None) -> Self:
        if targets and len(targets.indices) != examples.count:
            what = "labels" if targets.kind == "classes" else "targets"
            raise ConfigError(f"there are {examples.count:,} examples but {len(targets.indices):,} {what}")
        return cls(examples, range(examples.count), targets)

    @classmethod
    def of_arrays(cls, view: Callable[[], np.ndarray], targets: Targets | None = None) -> Self:
        """From a dataset's [N, ..., C], which is scaled by its bit depth."""
        return cls.whole(ArrayExamples(view, white_of(view().dtype)), targets)

    @property
    def labels(self) -> np.ndarray | None:
        return self.targets.labels if self.targets else None

    def select(self, places: np.ndarray, origin: str | None = None) -> Self:
        targets = self.targets and self.targets.select(places)
        return replace(self, indices=np.asarray(self.indices)[places], targets=targets, origin=origin or self.origin)

    def limited(self, limit: int | None) -> Self:
        """The first `limit` examples, or evenly spaced ones if they are grouped by class."""
        if limit is None or limit >= len(self.indices):
            return self
        if self.labels is None:
            targets = self.targets and replace(self.targets, indices=self.targets.indices[:limit])
            return replace(self, indices=self.indices[:limit], targets=targets)
        grouped = np.count_nonzero(np.diff(self.labels)) < np.count_nonzero(np.bincount(self.labels))
        return self.select(np.arange(limit) * len(self.labels) // limit if grouped else np.arange(limit))


class Unread(NamedTuple):
    """A split that only training needs, and reads."""

    size: int
    origin: str
    read: Callable[[], Part]

    @classmethod
    def of(cls, part: Part) -> "Unread":
        return cls(len(part.indices), part.origin, lambda: part)


@dataclass(frozen=True)
class Dataset:
    evaluated: Part
    files: Sequence[Path] = ()
    training: Unread | None = None
    classes: Sequence[str] | None = None
    validation: Unread | None = None
    notes: Sequence[str] = ()  # On what was passed over.
    target_files: Sequence[Path] = ()  # Those of `files` that `input.target` names.
    is_trained_on: bool = False  # Whether the example to evaluate is also the one to train on.

    def parts(self) -> list[Part]:
        return [self.evaluated, *(split.read() for split in (self.training, self.validation) if split)]

    def with_parts(self, change: Callable[[Part], Part]) -> Self:
        def changed(split: Unread | None) -> Unread | None:
            return split and split._replace(read=lambda: change(split.read()))

        training, validation = changed(self.training), changed(self.validation)
        return replace(self, evaluated=change(self.evaluated), training=training, validation=validation)

    def with_targets(self, targets: Sequence[Targets]) -> Self:
        """`targets` are in the order of `parts`."""
        evaluated, *others = (replace(part, targets=each) for part, each in zip(self.parts(), targets, strict=True))
        training, validation = (split and Unread.of(others.pop(0)) for split in (self.training, self.validation))
        classes = targets[0].names if targets[0].classes else None
        return replace(self, evaluated=evaluated, training=training, validation=validation, classes=classes)

    def named(self, classes: Sequence[str]) -> Self:
        named = self.with_parts(lambda part: replace(part, targets=part.targets and part.targets.named(classes)))
        return replace(named, classes=classes)

    def with_held_out(self) -> Self:
        """Splits data that has targets but no test split: one example in five of each class, by position alone."""
        whole = self.evaluated
        if self.training or not whole.targets:
            return self
        if len(whole.indices) == 1:
            return replace(self, training=Unread.of(whole), is_trained_on=True)
        labels = np.zeros(len(whole.indices), int) if whole.labels is None else whole.labels
        order = np.argsort(labels, kind="stable")
        rank = np.empty_like(order)
        rank[order] = np.arange(len(order)) - np.searchsorted(labels[order], labels[order])
        held = rank % _HELD_OUT_EVERY == 1  # Not 0: a class of one example is trained on.
        if not held.any():
            raise ConfigError(
                "no class has two examples, so none can be held out to test on; "
                "if the labels are numbers to predict, set train.loss=mse"
            )
        origin = f"1 in {_HELD_OUT_EVERY}" + " of each class" * (whole.labels is not None)
        test = whole.select(np.flatnonzero(held), origin if whole.origin == "all" else f"{origin} in {whole.origin}")
        return replace(self, evaluated=test, training=Unread.of(whole.select(np.flatnonzero(~held), "the rest")))

    def training_parts(self, train: Train, spec: InputSpec) -> tuple[Part, Part | None]:
        """To train on and to validate on: the source's own validation split, or else a share of the training one."""
        if self.training is None:
            raise ConfigError(
                "train.epochs: training needs labelled input, "
                "such as digits, a folder of class folders or an npz with x, y, or else input.target"
                + "".join(f"; {note}" for note in self.notes)
            )
        whole = self.training.read()
        own = self.validation.read() if self.validation and train.validation else None
        if whole.labels is not None:
            self._require_classes(whole, [] if spec.classes else [self.evaluated, *([own] if own else [])])
        whole = whole.limited(spec.limit)
        if own or not train.validation or len(whole.indices) == 1:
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
                    f"{part.origin} has examples of {some(unseen)}, and {training.origin} has none; "
                    "label both alike or, if that is meant, list all the classes in input.classes"
                    + ("" if self.classes else "; for numbers to predict, set train.loss=mse")
                )
