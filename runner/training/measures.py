"""What each step measures, added up over an epoch and over the stretches that `steps.jsonl` logs."""

import math
from collections.abc import Sequence

import numpy as np

from runner.tasks.base import LOSS, Sums, Task

_LINES_PER_RUN = 500
_LEAST_LINES_PER_EPOCH = 10


def log_interval(steps_per_epoch: int, epochs: int) -> int:
    """How many steps a line of `steps.jsonl` covers."""
    return math.ceil(steps_per_epoch / max(_LINES_PER_RUN // epochs, _LEAST_LINES_PER_EPOCH))


class Totals:
    """A step gives one vector: its loss, each layer's gradient norm, then the task's sums, shaped as in `template`."""

    def __init__(self, task: Task, layers: Sequence[str], template: Sums) -> None:
        self._task, self._layers, self._template = task, layers, template
        self._total, self.steps = np.zeros(1 + len(layers) + sum(one.size for one in template.values())), 0

    def add(self, measured: np.ndarray) -> None:
        self._total += measured
        self.steps += 1

    def clear(self) -> None:
        self._total[:], self.steps = 0, 0

    def scores(self) -> dict[str, float]:
        """The mean loss, then the task's other metrics over all the examples of these steps."""
        sums, start = {}, 1 + len(self._layers)
        for key, one in self._template.items():
            sums[key] = self._total[start : (start := start + one.size)].reshape(one.shape)
        with np.errstate(all="ignore"):
            found = {metric.name: float(metric.formula(sums)) for metric in self._task.metrics if metric is not LOSS}
        return {LOSS.name: float(self._total[0]) / self.steps, **found}

    def gradient_norms(self) -> dict[str, float]:
        return dict(zip(self._layers, (self._total[1 : 1 + len(self._layers)] / self.steps).tolist(), strict=True))
