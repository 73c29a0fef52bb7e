"""What training, validation and testing ask of an objective."""

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np


class Metric(NamedTuple):
    name: str  # Recorded behind its split's prefix: val_accuracy, test_accuracy.
    label: str
    higher_is_better: bool


class Tally(Protocol):
    """Adds up a task's metrics over the batches of one split."""

    count: int

    def add(self, outputs: np.ndarray, targets: np.ndarray) -> None: ...

    def metrics(self) -> dict[str, float]:
        """By name. Needs at least one example."""

    def details(self) -> dict[str, Any]:
        """What else a record keeps of the test split."""


class Task(Protocol):
    metrics: ClassVar[tuple[Metric, ...]]  # Early stopping watches the first.

    def targets(self, labels: np.ndarray) -> np.ndarray:
        """A source's labels, as the loss and the tally take them."""

    def tally(self) -> Tally: ...


def validation_keys(metrics: Sequence[Metric]) -> list[str]:
    return [f"val_{metric.name}" for metric in metrics]


def split_metrics(split: str, tally: Tally) -> dict[str, float]:
    return {f"{split}_{name}": value for name, value in tally.metrics().items()}
