"""What training, validation, testing and reports ask of an objective."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, TypedDict

import numpy as np

from runner.errors import ShapeError, dims
from runner.layers.base import Array, Shape
from runner.tasks.class_names import Classes

Sums = Mapping[str, Any]  # Numbers or arrays that add up over batches.
Columns = dict[str, Sequence[Any]]  # Of predictions.csv, with a value for each example.
_TALLIED_VALUES = 2**18  # At a time, as they are worked on in float64.


class Metric(NamedTuple):
    name: str  # Recorded behind its split's prefix, such as val_ or test_.
    label: str
    higher_is_better: bool
    formula: Callable[[Sums], Any]
    is_share: bool = False
    unit: str = ""
    needs_cells: bool = False  # Whether it is only for masks and images.

    @property
    def title(self) -> str:
        return f"{self.label} ({self.unit})" if self.unit else self.label

    def shown(self, value: float) -> str:
        return f"{value:.4f}" if self.is_share else f"{value:.4g} {self.unit}".rstrip()


LOSS = Metric("loss", "loss", False, lambda sums: sums["loss"] / sums["weight"])


class Emphasis(NamedTuple):
    """What training adds to a loss. Validation and testing go without, so that their figures compare."""

    smoothing: Any = 0
    class_weights: Array = None


PLAIN = Emphasis()


class Objective(TypedDict):
    """What a run records, so that a later one reads its model's output the same way."""

    loss: str  # A built-in one, or an import path that is never followed from here.
    reading: str | None  # The built-in loss whose metrics and predictions it has, if any fits.
    kind: str
    names: list[str] | None
    levels: list[list[float]] | None


@dataclass(frozen=True)
class Task:
    """Methods that take an `Array` work on NumPy and JAX arrays alike."""

    loss_name: str
    kind: str  # Of its targets: classes, mask, multilabel, numbers or image.
    classes: Classes  # What the channels of the output are called, and which target belongs to each.
    is_scored: bool = True  # Whether the input has targets for it.
    gives_probabilities: bool = False  # Whether the stack has applied `squash` itself.
    levels: tuple[np.ndarray, ...] | None = None  # Black and white of targets that are pictures.
    peak: Any = 1.0  # The distance between them, or else the range of the targets.
    own_loss: Callable[[Array, Array], Array] | None = None  # A user's: one value for each example.

    loss_names: ClassVar[tuple[str, ...]] = ()
    kinds: ClassVar[tuple[str, ...]] = ()
    all_metrics: ClassVar[tuple[Metric, ...]] = ()
    squash: ClassVar[str | None] = None  # What the loss applies to the output first.
    has_classes: ClassVar[bool] = False

    @property
    def metrics(self) -> tuple[Metric, ...]:
        """Early stopping and search watch the first."""
        fitting = [metric for metric in self.all_metrics if self.has_cells or not metric.needs_cells]
        return (LOSS, *fitting) if self.own_loss else (*fitting, LOSS) if self.has_loss else tuple(fitting)

    @property
    def has_loss(self) -> bool:
        """Not if it is a user's that only a run folder names: reading a folder must not run code."""
        return bool(self.own_loss) or self.loss_name in self.loss_names

    @property
    def has_cells(self) -> bool:
        return self.kind in ("mask", "image")

    def as_recorded(self) -> Objective:
        reading = self.loss_name if self.loss_name in self.loss_names else next(iter(self.loss_names), None)
        levels = [end.tolist() for end in self.levels] if self.levels else None
        names = list(self.classes.names) if self.classes.names else None
        return Objective(loss=self.loss_name, reading=reading, kind=self.kind, names=names, levels=levels)

    @classmethod
    def require_fit(cls, output: Shape, target: Shape) -> None:
        if without_ones(output) != without_ones(target):
            raise ShapeError(f"it gives {dims(output)}, but each target is {dims(target)}; {advice(output, target)}")

    def targets(self, stored: np.ndarray) -> np.ndarray:
        """A batch of the source's targets, as the other methods take them."""
        order = self.classes.outputs
        return stored[..., np.argsort(order)] if (np.diff(order) < 0).any() else stored

    def losses(self, outputs: Array, targets: Array, emphasis: Emphasis = PLAIN) -> Array:
        """For each example, the sum over its cells."""
        if self.own_loss:
            return self.own_loss(outputs, targets)
        return per_example(self._losses(outputs, targets, emphasis))

    def weights(self, targets: Array, emphasis: Emphasis = PLAIN) -> Array:
        """For each example, how much its cells count. A batch's loss is its `losses` over its `weights`."""
        if self.own_loss:
            return targets.__array_namespace__().ones(len(targets))
        return per_example(self._weights(targets, emphasis))

    def _losses(self, outputs: Array, targets: Array, emphasis: Emphasis) -> Array:
        raise NotImplementedError

    def _weights(self, targets: Array, emphasis: Emphasis) -> Array:
        return targets.__array_namespace__().ones(targets.shape, dtype=bool)

    def balancing_weights(self, counts: np.ndarray, examples: int) -> np.ndarray:
        """`class_weights: balanced`, from how often each class occurs in the training `examples`."""
        raise NotImplementedError

    def sums(self, outputs: Array, targets: Array) -> Sums:
        """What the formulas of its metrics read. The training step works them out too, on the device."""
        return {}

    def details(self, sums: Sums) -> dict[str, Any]:
        """What else a record keeps of the test split."""
        return {}

    def predictions(self, outputs: np.ndarray) -> np.ndarray:
        """In the form of the targets."""
        return outputs

    def probabilities(self, outputs: np.ndarray) -> np.ndarray:
        """Only if it `has_classes`, as is `names_of`."""
        raise NotImplementedError

    def names_of(self, predictions: np.ndarray) -> list[Any]:
        raise NotImplementedError

    def target_columns(self, stored: np.ndarray) -> Columns:
        return {}

    def prediction_columns(self, outputs: np.ndarray) -> Columns:
        """Empty if the outputs have spatial axes."""
        return {}

    def masks(self, outputs: np.ndarray) -> np.ndarray | None:
        """The predictions, if they are a class number or a set of labels for each cell."""
        return None


class Tally:
    """Adds up a task's metrics over the batches of one split."""

    def __init__(self, task: Task) -> None:
        self._task, self.count = task, 0
        self._sums: dict[str, Any] = {}

    def add(self, outputs: np.ndarray, targets: np.ndarray) -> None:
        task, size = self._task, max(_TALLIED_VALUES // outputs[0].size, 1)
        for start in range(0, len(outputs), size):
            found, wanted = outputs[start : start + size].astype(np.float64), targets[start : start + size]
            with np.errstate(all="ignore"):
                weights = task.weights(wanted)
                loss = np.asarray(task.losses(found, wanted), np.float64).sum() if task.has_loss else 0
                sums = {"loss": loss, "weight": weights.sum(), **task.sums(found, wanted)}
            self._sums = {key: self._sums.get(key, 0) + value for key, value in sums.items()}
            self.count += int(np.count_nonzero(weights))

    def metrics(self, split: str) -> dict[str, float]:
        """NaN where nothing was counted."""
        with np.errstate(all="ignore"):
            return {f"{split}_{metric.name}": float(metric.formula(self._sums)) for metric in self._task.metrics}

    def details(self) -> dict[str, Any]:
        return self._task.details(self._sums)


def per_example(values: Array) -> Array:
    return values.reshape(len(values), -1).sum(1)


def without_ones(shape: Shape) -> Shape:
    return tuple(length for length in shape if length != 1)


def advice(output: Shape, wanted: Shape) -> str:
    """How to get from one shape to the other."""
    if len(without_ones(wanted)) < 2 and len(wanted) < 3:
        return f"end with {{type: dense, units: {max(wanted)}}}"
    if len(output) != len(wanted):
        return "end with a conv or a reshape"
    if output[:-1] == wanted[:-1]:
        return f"end with {{type: conv, filters: {wanted[-1]}, size: 1}}"
    return "keep the size with mode: same, and undo each pool or stride with upsample"
