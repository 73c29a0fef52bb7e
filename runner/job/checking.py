"""`check: true`: comparing the compiled stack with the float64 reference."""

import numpy as np

from runner.data.inputs import Batch
from runner.job.preparation import Job
from runner.job.resources import examples_checked_at_once
from runner.record.difference import excess, rounding_of
from runner.record.fields import CheckResult
from runner.record.record import finite
from runner.record.rounding import reference_with_allowance
from runner.runtime.stacks import Stacks


class Check:
    def __init__(self, job: Job, stacks: Stacks) -> None:
        self._job, self._stacks = job, stacks
        self._rounding = rounding_of(job.experiment.dtype, job.experiment.precision, stacks.first.devices[0].platform)
        self._worst = 0.0  # As a multiple of the cell's allowance.

    def add(self, batch: Batch, output: np.ndarray) -> None:
        nodes = self._job.graphs[batch.values.shape[1:]]
        size = examples_checked_at_once(nodes)
        for start in range(0, len(output), size):
            x, actual = batch.values[start : start + size], output[start : start + size]
            expected, allowance = reference_with_allowance(nodes, self._stacks.weights, x, self._rounding)
            worst = excess(actual, expected, allowance).max() if actual.shape == expected.shape else np.inf
            self._worst = max(self._worst, float(worst))

    def result(self) -> CheckResult:
        tolerance = self._rounding.tolerance
        return CheckResult(passed=self._worst <= 1, error=finite(self._worst * tolerance), tolerance=tolerance)
