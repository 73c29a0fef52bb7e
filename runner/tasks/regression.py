"""Targets that are values: numbers for each example, or a whole image, signal or volume."""

from collections.abc import Callable

import numpy as np

from runner.layers.base import Array
from runner.tasks.base import Columns, Emphasis, Metric, Sums, Task

_LEAST_ERROR = 1e-20  # So that one perfect picture, at 200 dB, leaves the mean finite.

MAE = Metric("mae", "MAE", False, lambda sums: sums["absolute"] / sums["values"])
RMSE = Metric("rmse", "RMSE", False, lambda sums: np.sqrt(sums["squared"] / sums["values"]))
PSNR = Metric("psnr", "PSNR", True, lambda sums: sums["decibels"] / sums["examples"], unit="dB", needs_cells=True)

_OF_ERROR: dict[str, Callable[[Array], Array]] = {
    "mse": lambda error: error * error,
    "l1": lambda error: error * error.__array_namespace__().sign(error),  # Its slope at 0 is 0, as in PyTorch.
}


class Regression(Task):
    loss_names = tuple(_OF_ERROR)
    kinds = ("numbers", "image", "multilabel")
    all_metrics = (PSNR, RMSE, MAE)

    @property
    def metrics(self) -> tuple[Metric, ...]:
        found = super().metrics
        return (MAE, RMSE, *found[2:]) if self.loss_name == "l1" and not self.has_cells else found

    def _losses(self, outputs: Array, targets: Array, emphasis: Emphasis) -> Array:
        return _OF_ERROR[self.loss_name](outputs.reshape(targets.shape) - targets)

    def sums(self, outputs: Array, targets: Array) -> Sums:
        xp, errors = outputs.__array_namespace__(), outputs.reshape(targets.shape) - targets
        relative = xp.square(errors / xp.broadcast_to(self.peak, errors.shape)).reshape(len(errors), -1).mean(1)
        return {
            "absolute": xp.abs(errors).sum(),
            "squared": xp.square(errors).sum(),
            "values": errors.size,
            "decibels": -10 * xp.log10(xp.maximum(relative, _LEAST_ERROR)).sum(),
            "examples": len(errors),
        }

    def predictions(self, outputs: np.ndarray) -> np.ndarray:
        return outputs if self.kind == "image" else outputs.reshape(len(outputs), -1)

    def _columns(self, title: str, rows: np.ndarray) -> Columns:
        if self.kind == "image":
            return {}
        names = [f"{title}_{name}" for name in self.classes.of_outputs] if rows.shape[1] > 1 else [title]
        # By way of text, a float32 keeps its few digits.
        return dict(zip(names, rows.T.astype(str).astype(float).tolist(), strict=True))

    def target_columns(self, stored: np.ndarray) -> Columns:
        return self._columns("target", self.targets(stored))

    def prediction_columns(self, outputs: np.ndarray) -> Columns:
        return self._columns("prediction", self.predictions(outputs))
