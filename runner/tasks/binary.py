"""Binary cross-entropy: each output answers its own yes-or-no question, for an example or for each of its cells."""

from typing import Any

import numpy as np

from runner.data.targets import IGNORE
from runner.layers.base import Array
from runner.tasks.base import Columns, Emphasis, Sums, Task
from runner.tasks.classification import Classification, cross_entropy, one_hot
from runner.tasks.overlap import ACCURACY, F1, MIOU, overlap_sums


class _Binary(Task):
    loss_names = ("bce",)
    squash = "sigmoid"
    has_classes = True

    def _log_chances(self, outputs: Array) -> tuple[Array, Array]:
        """Of no, and of yes."""
        xp = outputs.__array_namespace__()
        if self.gives_probabilities:
            return xp.log1p(-outputs), xp.log(outputs)
        return -xp.logaddexp(0, outputs), -xp.logaddexp(0, -outputs)

    def _binary_losses(self, outputs: Array, truth: Array, emphasis: Emphasis) -> Array:
        """A class's weight counts where it is true, as PyTorch's `pos_weight` does."""
        (no, yes), (smoothing, weights) = self._log_chances(outputs.reshape(truth.shape)), emphasis
        truth = truth * (1 - smoothing) + smoothing / 2
        weighted = truth if weights is None else truth * weights.reshape(*[1] * (truth.ndim - 1), -1)
        return cross_entropy(yes, weighted) + cross_entropy(no, 1 - truth)

    def balancing_weights(self, counts: np.ndarray, examples: int) -> np.ndarray:
        return np.where((counts > 0) & (counts < examples), (examples - counts) / np.maximum(counts, 1), 1)

    def _says_yes(self, outputs: Array) -> Array:
        return outputs > (0.5 if self.gives_probabilities else 0)


class MultiLabel(_Binary):
    """Any number of labels can be true. A target between 0 and 1 counts as true in the metrics if above a half."""

    kinds = ("multilabel", "numbers", "image")
    all_metrics = (MIOU, F1, ACCURACY)

    def _losses(self, outputs: Array, targets: Array, emphasis: Emphasis) -> Array:
        return self._binary_losses(outputs, targets, emphasis)

    def sums(self, outputs: Array, targets: Array) -> Sums:
        wanted = targets.reshape(-1, targets.shape[-1]) > 0.5
        outputs = outputs.reshape(wanted.shape)
        found, answered = self._says_yes(outputs), ~outputs.__array_namespace__().isnan(outputs)
        right = ((found == wanted) & answered).all(1)
        counts = (hits.sum(0) for hits in (wanted, found, found & wanted))
        return {**overlap_sums(*counts), "right": right.sum(), "cells": len(wanted)}

    def probabilities(self, outputs: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return np.asarray(np.exp(self._log_chances(self._as_targets(outputs).astype(np.float64))[1]))

    def predictions(self, outputs: np.ndarray) -> np.ndarray:
        return self._says_yes(self._as_targets(outputs)).astype(np.uint8)

    def masks(self, outputs: np.ndarray) -> np.ndarray | None:
        return self.predictions(outputs) if self.kind == "image" else None

    def _as_targets(self, outputs: np.ndarray) -> np.ndarray:
        return outputs if self.kind == "image" else outputs.reshape(len(outputs), -1)

    def names_of(self, predictions: np.ndarray) -> list[Any]:
        """The names of those that are true in each row."""
        return [[self.classes.of_outputs[index] for index in np.flatnonzero(row > 0.5)] for row in predictions]

    def _joined(self, rows: np.ndarray) -> list[str]:
        return [";".join(map(str, names)) for names in self.names_of(rows)]

    def target_columns(self, stored: np.ndarray) -> Columns:
        return {} if self.kind == "image" else {"labels": self._joined(self.targets(stored))}

    def prediction_columns(self, outputs: np.ndarray) -> Columns:
        if self.kind == "image":
            return {}
        chances = zip(self.classes.of_outputs, self.probabilities(outputs).round(6).T.tolist(), strict=True)
        return {"predicted": self._joined(self.predictions(outputs))} | {f"probability_{n}": c for n, c in chances}


class OneAgainstRest(_Binary, Classification):
    """Class numbers, with an output for each class. Two classes may share one, which stands for the second."""

    def _log_probabilities(self, outputs: Array) -> Array:
        no, yes = self._log_chances(outputs)
        return yes if outputs.shape[-1] > 1 else outputs.__array_namespace__().concatenate([no, yes], -1)

    def _likeliest(self, scores: Array) -> Array:
        return super()._likeliest(scores) if scores.shape[-1] > 1 else self._says_yes(scores[..., 0]).astype(int)

    def _losses(self, outputs: Array, targets: Array, emphasis: Emphasis) -> Array:
        truth = one_hot(targets, self.classes.units, outputs.dtype)[..., -outputs.shape[-1] :]
        losses = self._binary_losses(outputs, truth, emphasis).mean(-1)
        return targets.__array_namespace__().where(targets != IGNORE, losses, 0)

    def _weights(self, targets: Array, emphasis: Emphasis) -> Array:
        return targets != IGNORE

    def balancing_weights(self, counts: np.ndarray, examples: int) -> np.ndarray:
        return super().balancing_weights(counts, counts.sum())
