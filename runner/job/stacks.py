"""A job's stacks: one for each size of input or tile, all with the same weights."""

import json

from runner.config.compute import Compute
from runner.graph.nodes import infer_shapes, initial_weights
from runner.job.cache import JobCache
from runner.job.preparation import Job
from runner.layers.base import Shape
from runner.lowering.step import Tensors
from runner.runtime.stack import Stack


class Stacks:
    def __init__(self, job: Job, cache: JobCache) -> None:
        self._job, self._cache = job, cache
        self._compute = Compute.parse({key: job.order.config[key] for key in Compute.model_fields})
        self._weights: Tensors = initial_weights(job.nodes, job.experiment.seed, job.loaded_weights)
        self._loaded: set[Shape] = set()

    def key(self, shape: Shape) -> str:
        """Equal for jobs that can share compiled code."""
        return json.dumps([self._job.order.config["layers"], shape, self._compute.model_dump()])

    def __getitem__(self, shape: Shape) -> Stack:
        is_stale = self._cache.has("stack", self.key(shape)) and shape not in self._loaded
        stack = self._cache.get(
            "stack", self.key(shape), lambda: Stack(infer_shapes(self._job.nodes, shape), self._weights, self._compute)
        )
        if is_stale and self._weights:
            stack.load(self._weights)
        self._loaded.add(shape)
        return stack

    @property
    def first(self) -> Stack:
        return self[self._job.nodes[0].input_shape]

    @property
    def weights(self) -> Tensors:
        return self._weights

    def load(self, weights: Tensors) -> None:
        self._weights = weights
        self._loaded.clear()
