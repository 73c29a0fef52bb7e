"""`check: true`: comparing the compiled stack with the float64 reference."""

from collections import deque
from typing import Any

import numpy as np

from runner.data.inputs import Batch
from runner.graph.nodes import reference_outputs
from runner.job.preparation import Job
from runner.record.difference import Difference, tolerance
from runner.record.record import finite
from runner.runtime.stacks import Stacks

_EXAMPLES = 16  # At a time: float64 copies of a whole batch would multiply the run's memory.


class Check:
    def __init__(self, job: Job, stacks: Stacks) -> None:
        self._job, self._stacks = job, stacks
        self._difference = Difference()

    def add(self, batch: Batch, output: np.ndarray) -> None:
        nodes = self._job.graphs[batch.values.shape[1:]]
        for start in range(0, len(output), _EXAMPLES):
            part = slice(start, start + _EXAMPLES)
            _, expected = deque(reference_outputs(nodes, self._stacks.weights, batch.values[part]), maxlen=1).pop()
            self._difference.add(output[part], expected)

    def result(self) -> dict[str, Any]:
        experiment, error = self._job.experiment, self._difference.relative
        allowed = tolerance(experiment.dtype, experiment.precision, self._stacks.first.devices[0].platform)
        return {"passed": error <= allowed, "error": finite(error), "tolerance": allowed}
