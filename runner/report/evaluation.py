"""A run's outputs beside its targets, for the examples that a report can afford to look through."""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from runner.jax_setup import host_device
from runner.job.preparation import Job
from runner.layers.base import Arrays
from runner.runtime.job_cache import JobCache
from runner.runtime.stacks import Stacks
from runner.tasks.base import Task

# A few seconds' work: reading saved outputs, computing them again, and compiling for inputs of different sizes.
_MOST_VALUES, _MOST_FLOPS, _MOST_OF_MIXED_SIZES = 2**25, 10**11, 6
_MOST_DECODED, _BATCH_VALUES = 2**26, 2**21


class Evaluation:
    """Outputs are read from `saved` if the run kept them. The jobs of a sweep do not, so theirs are computed again."""

    def __init__(self, job: Job, task: Task, weights: Arrays, saved: np.ndarray | None) -> None:
        self.job, self.task, self._saved = job, task, saved
        self._stacks = Stacks({**job.spec.config, "device": host_device()}, job.graphs, weights, JobCache())
        first, last = math.prod(job.nodes[0].input_shape), math.prod(job.nodes[-1].output_shape)
        most = [_MOST_VALUES // last]
        if saved is None:
            most += [_MOST_FLOPS // (sum(node.flops for node in job.nodes) or 1), _MOST_DECODED // first]
            most += [_MOST_OF_MIXED_SIZES] * (len(job.graphs) > 1)
        self.count = min(job.input.count, max(min(most), 1))  # The first so many examples are looked through.
        self._batch = min(job.batch, self.count, max(_BATCH_VALUES // max(first, last), 1))

    def input(self, index: int) -> np.ndarray:
        return self.job.input.take_pairs(np.array([index]), self.job.experiment.storage_dtype)[0][0]

    def outputs(self, indices: np.ndarray) -> np.ndarray:
        if self._saved is not None:
            return np.asarray(self._saved[indices])
        x = self.job.input.take_pairs(indices, self.job.experiment.storage_dtype)[0]
        return self._stacks.outputs(x, self._batch)[self.job.nodes[-1].name]

    def targets(self, indices: np.ndarray) -> np.ndarray:
        return self.task.targets(self.job.input.take_targets(indices, self.job.experiment.storage_dtype))

    def batches(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Outputs and targets."""
        for start in range(0, self.count if self.task.is_scored else 0, self._batch):
            indices = np.arange(start, min(start + self._batch, self.count))
            yield self.outputs(indices), self.targets(indices)

    @cached_property
    def by_loss(self) -> list[int]:
        """The examples that are scored, the worst first. An output of NaN is worst of all."""
        ranks: list[tuple[float, int]] = []
        start = 0
        for outputs, targets in self.batches():
            weights = np.asarray(self.task.weights(targets))
            losses = np.nan_to_num(np.asarray(self.task.losses(outputs.astype(float), targets)) / weights, nan=np.inf)
            ranks += [(-losses[index], start + int(index)) for index in np.flatnonzero(weights)]
            start += len(outputs)
        return [index for _, index in sorted(ranks)]

    def is_wrong(self) -> np.ndarray:
        """For each example of a task whose predictions are right or wrong."""
        differs = (
            (self.task.predictions(outputs) != targets).reshape(len(targets), -1) for outputs, targets in self.batches()
        )
        return np.concatenate([np.zeros(0, bool), *(cells.any(1) for cells in differs)])
