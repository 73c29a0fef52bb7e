"""One class for each example, or for each cell of a mask, learnt with cross-entropy."""

import math
from typing import Any

import numpy as np

from runner.data.targets import IGNORE
from runner.errors import ShapeError, dims
from runner.layers.base import Array, Shape
from runner.tasks.base import Columns, Emphasis, Sums, Task, advice, without_ones
from runner.tasks.overlap import ACCURACY, F1, MIOU, overlap_sums

TOP = 5
_MOST_CLASSES_IN_MATRIX = 100


def one_hot(labels: Array, classes: int, dtype: Any) -> Array:
    """All zero for a label that is ignored."""
    numbers = labels.__array_namespace__().arange(classes, dtype=labels.dtype)
    return (labels[..., None] == numbers.reshape(*[1] * labels.ndim, -1)).astype(dtype)


def cross_entropy(log_probabilities: Array, targets: Array) -> Array:
    """For each class. One that the target gives no weight may have a probability of 0."""
    return -targets * targets.__array_namespace__().where(targets > 0, log_probabilities, 0)


def _count(labels: Array, classes: int) -> Array:
    """How often each class occurs. Counting by scatter, as `bincount` does, is slow on a GPU."""
    if isinstance(labels, np.ndarray):
        return np.bincount(labels[labels != IGNORE], minlength=classes)
    return one_hot(labels.reshape(-1), classes, np.int32).sum(0)


def _log_softmax(scores: Array) -> Array:
    if not isinstance(scores, np.ndarray):
        import jax

        return jax.nn.log_softmax(scores)
    shifted = scores - scores.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


class Classification(Task):
    loss_names = ("cross_entropy",)
    kinds = ("classes", "mask")
    all_metrics = (MIOU, ACCURACY, F1)
    squash = "softmax"
    has_classes = True

    @classmethod
    def require_fit(cls, output: Shape, target: Shape) -> None:
        if without_ones(output[:-1]) == without_ones(target):
            return
        if not target:
            raise ShapeError(
                f"training needs one score per class, but it gives {dims(output)}; end with dense or global_pool"
            )
        raise ShapeError(
            f"masks of {dims(target)} need a score per class for each cell, but it gives {dims(output)}; "
            + advice(output, (*target, output[-1]))
        )

    def targets(self, stored: np.ndarray) -> np.ndarray:
        """The output that stands for each class number, or IGNORE."""
        return np.append(self.classes.outputs, np.int32(IGNORE))[stored]

    def _log_probabilities(self, outputs: Array) -> Array:
        return outputs.__array_namespace__().log(outputs) if self.gives_probabilities else _log_softmax(outputs)

    def _losses(self, outputs: Array, targets: Array, emphasis: Emphasis) -> Array:
        units, (smoothing, weights) = self.classes.units, emphasis
        shares = one_hot(targets, units, outputs.dtype) * (1 - smoothing) + smoothing / units
        shares = shares * (targets != IGNORE)[..., None]
        shares = shares if weights is None else shares * weights.reshape(*[1] * targets.ndim, -1)
        return cross_entropy(self._log_probabilities(outputs.reshape(shares.shape)), shares)

    def _weights(self, targets: Array, emphasis: Emphasis) -> Array:
        counted = targets != IGNORE
        return counted if emphasis.class_weights is None else counted * emphasis.class_weights[targets]

    def balancing_weights(self, counts: np.ndarray, examples: int) -> np.ndarray:
        return np.where(counts > 0, counts.sum() / (np.count_nonzero(counts) * np.maximum(counts, 1)), 1)

    def sums(self, outputs: Array, targets: Array) -> Sums:
        xp, units, counted = outputs.__array_namespace__(), self.classes.units, targets != IGNORE
        found = xp.where(counted, self.predictions(outputs).reshape(targets.shape), IGNORE)
        counts = [_count(labels, units) for labels in (targets, found, xp.where(found == targets, found, IGNORE))]
        # Of two classes that share one output, the first is only the absence of the second.
        sums = {**overlap_sums(*counts, background=units - outputs.shape[-1]), "right": counts[2].sum()}
        if units <= _MOST_CLASSES_IN_MATRIX and xp is np:  # Training has no use for it.
            pairs = np.where(found == IGNORE, IGNORE, targets * units + found)
            sums["matrix"] = _count(pairs, units**2).reshape(units, units)
        return sums | {"cells": counted.sum()}

    def details(self, sums: Sums) -> dict[str, Any]:
        if "matrix" not in sums:
            return {}
        return {"classes": list(map(str, self.classes.of_outputs)), "confusion_matrix": sums["matrix"].tolist()}

    def log_probabilities(self, outputs: np.ndarray) -> np.ndarray:
        scores = outputs.reshape(len(outputs), -1) if self.kind == "classes" else outputs
        with np.errstate(all="ignore"):
            return np.asarray(self._log_probabilities(scores.astype(np.float64, copy=False)))

    def probabilities(self, outputs: np.ndarray) -> np.ndarray:
        return np.exp(self.log_probabilities(outputs))

    def predictions(self, outputs: Array) -> Array:
        """An output of NaN names no class, so it is IGNORE, and never right."""
        scores = outputs.reshape(len(outputs), -1) if self.kind == "classes" else outputs
        xp = scores.__array_namespace__()
        return xp.where(xp.isnan(scores).any(-1), IGNORE, self._likeliest(scores))

    def _likeliest(self, scores: Array) -> Array:
        return scores.argmax(-1)

    def names_of(self, predictions: np.ndarray) -> list[Any]:
        return [None if output == IGNORE else self.classes.of_outputs[output] for output in predictions]

    def masks(self, outputs: np.ndarray) -> np.ndarray | None:
        return self.predictions(outputs).astype(np.int32) if self.kind == "mask" else None

    def ranked(self, outputs: np.ndarray, count: int = TOP) -> list[list[list[Any]]]:
        """For each example, its likeliest classes as [name, probability]. An output of NaN has no names."""
        logs, names = self.log_probabilities(outputs), self.classes.of_outputs
        top = np.argsort(-logs, axis=1, kind="stable")[:, :count]
        probabilities = np.exp(np.take_along_axis(logs, top, 1)).round(6)
        return [
            [[None if math.isnan(chance) else names[output], chance] for output, chance in zip(*row, strict=True)]
            for row in zip(top.tolist(), probabilities.tolist(), strict=True)
        ]

    def target_columns(self, stored: np.ndarray) -> Columns:
        return {"label": list(map(self.classes.of_label, stored.tolist()))} if self.kind == "classes" else {}

    def prediction_columns(self, outputs: np.ndarray) -> Columns:
        by_rank = zip(*self.ranked(outputs), strict=True) if self.kind == "classes" else ()
        return {
            f"{column}_{rank}": values
            for rank, pairs in enumerate(by_rank, 1)
            for column, values in zip(("class", "probability"), zip(*pairs, strict=True), strict=True)
        }
