"""One class for each example: its loss, its metrics, and how a stack's output is read as classes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from runner.errors import ConfigError, ShapeError, dims
from runner.graph.nodes import Node
from runner.layers.activation import Softmax
from runner.layers.base import Array
from runner.layers.registry import is_import_path
from runner.tasks.base import Metric
from runner.tasks.class_names import Classes

_MOST_CLASSES_IN_MATRIX = 100


def one_hot(labels: Array, classes: int, dtype: Any, smoothing: Any = 0) -> Array:
    """This and `cross_entropy` work on NumPy and JAX arrays alike."""
    hits = labels[:, None] == labels.__array_namespace__().arange(classes, dtype=labels.dtype)[None]
    return hits.astype(dtype) * (1 - smoothing) + smoothing / classes


def cross_entropy(log_probabilities: Array, targets: Array) -> Array:
    """For each example. A class that the target gives no weight may have a probability of 0."""
    return -(targets * targets.__array_namespace__().where(targets > 0, log_probabilities, 0)).sum(1)


def training_loss(scores: Array, targets: Array) -> Array:
    import jax

    return cross_entropy(jax.nn.log_softmax(scores.reshape(targets.shape)), targets)


@dataclass(frozen=True)
class Classification:
    classes: Classes
    gives_probabilities: bool  # Whether the stack has applied a softmax itself.

    metrics: ClassVar[tuple[Metric, ...]] = (Metric("accuracy", "accuracy", True), Metric("loss", "loss", False))

    def targets(self, labels: np.ndarray) -> np.ndarray:
        """The output that stands for each label, or -1."""
        return self.classes.outputs[labels]

    def tally(self) -> "ClassTally":
        return ClassTally(self)

    def log_probabilities(self, outputs: np.ndarray) -> np.ndarray:
        rows = outputs.reshape(len(outputs), -1).astype(np.float64)
        with np.errstate(all="ignore"):
            return np.log(rows) if self.gives_probabilities else rows - np.logaddexp.reduce(rows, 1, keepdims=True)

    def ranked(self, outputs: np.ndarray, count: int) -> list[list[list[Any]]]:
        """For each example, its likeliest classes as [name, probability]. An output of NaN has no names."""
        logs, names = self.log_probabilities(outputs), self.classes.of_outputs
        top = np.argsort(-logs, axis=1, kind="stable")[:, :count]
        probabilities = np.exp(np.take_along_axis(logs, top, 1)).round(6)
        return [
            [[None if math.isnan(chance) else names[output], chance] for output, chance in zip(*row, strict=True)]
            for row in zip(top.tolist(), probabilities.tolist(), strict=True)
        ]


class ClassTally:
    def __init__(self, task: Classification) -> None:
        self._task, self._units = task, task.classes.units
        self._loss, self._right, self.count = 0.0, 0, 0
        self._matrix = np.zeros((self._units,) * 2, np.int64) if self._units <= _MOST_CLASSES_IN_MATRIX else None

    def add(self, outputs: np.ndarray, targets: np.ndarray) -> None:
        logs = self._task.log_probabilities(outputs)
        self.count += len(targets)
        self._loss += float(cross_entropy(logs, one_hot(targets, self._units, logs.dtype)).sum())
        answered = ~np.isnan(logs).any(1)  # An output of NaN names no class, so it is never right.
        predicted, targets = logs.argmax(1)[answered], targets[answered]
        self._right += int((predicted == targets).sum())
        if self._matrix is not None:
            np.add.at(self._matrix, (targets, predicted), 1)

    def metrics(self) -> dict[str, float]:
        return {"accuracy": self._right / self.count, "loss": self._loss / self.count}

    def details(self) -> dict[str, Any]:
        if self._matrix is None:
            return {}
        return {"classes": list(map(str, self._task.classes.of_outputs)), "confusion_matrix": self._matrix.tolist()}


def gives_scores(node: Node) -> bool:
    """Whether its output can be one score per class."""
    return math.prod(node.output_shape) == node.output_shape[-1]


def gives_probabilities(nodes: Sequence[Node]) -> bool:
    """Whether the stack ends in a softmax, or in layers behind one that leave its values summing to 1."""
    if not (tail := _from_softmax(nodes)):
        return False
    values = np.random.default_rng(0).normal(size=(1, *tail[0].input_shape))
    for node in tail:
        values = node.layer.reference(values, {})
    return bool(values.min() >= 0 and math.isclose(values.sum(), 1))


def _from_softmax(nodes: Sequence[Node]) -> list[Node]:
    """The last softmax and the layers behind it, if they are built in, learn nothing and merge nothing."""
    by_name, tail = {node.name: node for node in nodes}, [nodes[-1]]
    while not isinstance((node := tail[0]).layer, Softmax):
        if node.weights or is_import_path(node.type) or len(node.sources) > 1 or node.sources[0] not in by_name:
            return []
        tail.insert(0, by_name[node.sources[0]])
    return tail


def require_trainable_scores(nodes: Sequence[Node]) -> None:
    if tail := _from_softmax(nodes):
        raise ConfigError(f"{tail[0].where}: remove the final softmax for training; the loss applies its own")
    if not gives_scores(last := nodes[-1]):
        raise ShapeError(
            f"{last.where}: training needs one score per class, but it gives {dims(last.output_shape)}; "
            "end with dense or global_pool"
        )
