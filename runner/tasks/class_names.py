"""Which class each output of a stack stands for, and which output each label of a source belongs to."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from runner.data.labels import name_key
from runner.errors import ShapeError
from runner.phrases import some

Names = Sequence[str] | None


@dataclass(frozen=True)
class Classes:
    units: int
    names: Names  # Of the first outputs. None if nothing says what the outputs mean.
    outputs: np.ndarray  # By the source's number for a label: its output, or -1 if it has none.
    note: str | None = None
    source_names: Names = None

    @cached_property
    def of_outputs(self) -> list[str | int]:
        """An output without a name goes by its number."""
        names = self.names or ()
        return [*names[: self.units], *range(len(names), self.units)]

    def of_label(self, label: int) -> str | int:
        """As the model calls it, or else as the source does."""
        if self.outputs[label] >= 0:
            return self.of_outputs[self.outputs[label]]
        return self.source_names[label] if self.source_names else label


def source_classes(units: int, labels: np.ndarray, names: Names) -> Classes:
    """The outputs are numbered as the source numbers its classes. `labels` are those that occur, in order."""
    return Classes(units, (names or _numbers(units))[:units], np.arange(labels[-1] + 1, dtype=np.int32))


def foreign_classes(units: int, labels: np.ndarray, names: Names, *, names_given: bool) -> Classes:
    """For weights that do not say what they were trained on. Another dataset's labels say nothing about them."""
    if len(labels) and labels[-1] == units - 1:
        return source_classes(units, labels, names)
    note = f"the labels are not scored: nothing says which of the {units} outputs each belongs to"
    return Classes(units, names if names_given else None, _no_outputs(labels), note if len(labels) else None)


def model_classes(units: int, labels: np.ndarray, names: Names, known: Sequence[str], *, names_given: bool) -> Classes:
    """For a model whose outputs are called `known`. Labels are matched to them by name."""
    if names and names_given and len(names) == len(known) and _keys(names).keys().isdisjoint(_keys(known)):
        known = names
    note, source_names = None, names
    if not names and len(labels) and not all(map(str.isdecimal, known)):
        names, note = known, f"the labels are numbers, taken to count the model's classes from 0: {some(known)}"
    called = {label: names[label] if names and label < len(names) else str(label) for label in labels.tolist()}
    outputs, places, exact = _no_outputs(labels), _keys(known), {name: place for place, name in enumerate(known)}
    outputs[labels] = [exact.get(name, places.get(name_key(name), -1)) for name in called.values()]
    if unknown := [name for label, name in called.items() if outputs[label] < 0]:
        note = f"not scored, as the model has no such class: {some(unknown)}; its classes are {some(known)}"
    return Classes(units, known, outputs, note, source_names)


def column_classes(units: int, names: Names, known: Names, *, learns: bool) -> Classes:
    """For targets that have a column for each output. A model's columns are found by name, in any order."""
    in_order = np.arange(units)
    if not names or not known or len(known) != units or all(map(str.isdecimal, known)):
        return Classes(units, names or (known if len(known or ()) == units else None), in_order)
    if _keys(names).keys() == _keys(known).keys() and len(_keys(known)) == units:
        return model_classes(units, in_order, names, known, names_given=False)
    if not learns and list(names) != list(known):
        raise ShapeError(f"the model gives {some(known)}, but the targets are {some(names)}")
    return Classes(units, names, in_order)


def _numbers(count: int) -> list[str]:
    return list(map(str, range(count)))


def _keys(names: Sequence[str]) -> dict[str, int]:
    return {name_key(name): place for place, name in enumerate(names)}


def _no_outputs(labels: np.ndarray) -> np.ndarray:
    return np.full(labels.max(initial=-1) + 1, -1, np.int32)
