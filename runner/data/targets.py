"""What a stack should give for each example: a class, numbers, several labels, a mask or an image."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from runner.data.examples import ArrayExamples, Examples
from runner.data.labels import Classes

Kind = Literal["classes", "numbers", "multilabel", "mask", "image"]
IGNORE = -1  # In a mask, a cell that no loss or metric counts.


class Hints(NamedTuple):
    """What the config says about the targets."""

    classes: Classes = None
    loss: str = "auto"
    ignore: int | Literal[False] | None = None

    @property
    def wants_values(self) -> bool:
        return self.loss in ("mse", "l1")


@dataclass(frozen=True)
class Targets:
    """One for each example of a split: those of `stored` at `indices`."""

    kind: Kind
    stored: Examples
    indices: Any  # A range or an array.
    names: Classes = None  # Of the classes, or of the columns.
    classes: int | None = None  # How many there are.
    is_input: bool = False  # Whether each is its own example, and so goes through all of its transforms.

    @classmethod
    def of_rows(cls, kind: Kind, rows: np.ndarray, names: Classes = None, classes: int | None = None) -> Self:
        return cls(kind, ArrayExamples(lambda: rows), range(len(rows)), names, classes)

    @property
    def are_class_numbers(self) -> bool:
        return self.kind in ("classes", "mask")

    @property
    def are_spatial(self) -> bool:
        return self.kind in ("mask", "image")

    @cached_property
    def labels(self) -> np.ndarray | None:
        """Each example's class, if that is what the targets are."""
        return self.read(np.arange(len(self.indices)), np.dtype(np.int32)) if self.kind == "classes" else None

    def select(self, places: np.ndarray) -> Self:
        return replace(self, indices=self._at(places))

    def named(self, names: Sequence[str]) -> Self:
        return replace(self, names=names, classes=len(names)) if self.are_class_numbers else self

    def read(self, places: np.ndarray, dtype: np.dtype) -> np.ndarray:
        """As they are stored, so a mask has an axis of one channel."""
        return self.stored.read(self._at(places), np.dtype(np.int32) if self.are_class_numbers else dtype)

    def counts(self) -> np.ndarray:
        """For each class: its examples, its cells in masks, or the rows that are marked with it."""
        assert self.classes
        everything, exact = np.arange(len(self.indices)), np.dtype(np.float64)
        if self.kind == "multilabel":
            return np.asarray(self.read(everything, exact).sum(0), np.int64)
        counts = np.zeros(self.classes, np.int64)
        for places in everything[:, None] if self.are_spatial else [everything]:
            numbers = self.read(places, exact)
            counts += np.bincount(numbers[numbers != IGNORE], minlength=self.classes)
        return counts

    def _at(self, places: np.ndarray) -> np.ndarray:
        return places if isinstance(self.indices, range) else np.asarray(self.indices[places])
