"""A job's stacks, one for each size of input or tile and all with the same weights, run on batches from the host."""

import json
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from runner.config.compute import Compute
from runner.graph.nodes import Node, infer_shapes
from runner.graph.tiling import plan_tilings
from runner.layers.base import Shape
from runner.lowering.step import Tensors
from runner.runtime.job_cache import JobCache
from runner.runtime.stack import Stack


def filled(x: np.ndarray, batch: int) -> np.ndarray:
    """A short batch is filled up, so that one compiled program serves all."""
    return np.pad(x, [(0, batch - len(x))] + [(0, 0)] * (x.ndim - 1), "edge") if len(x) < batch else x


def infer(stack: Stack, x: np.ndarray, batch: int, *, every_layer: bool = False) -> Any:
    """The stack's output on the host."""
    with stack.numerics():
        program = stack.program(batch, every_layer=every_layer)
        result = program(program.put(filled(x, batch)))
    return jax.tree.map(lambda y: np.asarray(y, stack.compute.storage_dtype)[: len(x)], result)


class Stacks:
    def __init__(
        self, config: Mapping[str, Any], graphs: Mapping[Shape, tuple[Node, ...]], weights: Tensors, cache: JobCache
    ) -> None:
        """`config` is a job's resolved config, and `graphs` has its layers for each size of input."""
        self._layers, self._graphs, self._weights, self._cache = config["layers"], graphs, weights, cache
        self._compute = Compute.parse({key: config[key] for key in Compute.model_fields if key in config})
        self._first_shape = next(iter(graphs))
        self._tilings = plan_tilings(graphs)
        self._loaded: set[Shape] = set()

    def key(self, shape: Shape) -> str:
        """Equal for jobs that can share compiled code."""
        return json.dumps([self._layers, shape, self._compute.model_dump()])

    def __getitem__(self, shape: Shape) -> Stack:
        is_stale = self._cache.has("stack", self.key(shape)) and shape not in self._loaded
        nodes = self._graphs[self._first_shape]
        stack = self._cache.get(
            "stack", self.key(shape), lambda: Stack(infer_shapes(nodes, shape), self._weights, self._compute)
        )
        if is_stale and self._weights:
            stack.load(self._weights)
        self._loaded.add(shape)
        return stack

    @property
    def first(self) -> Stack:
        return self[self._first_shape]

    @property
    def weights(self) -> Tensors:
        return self._weights

    def load(self, weights: Tensors) -> None:
        self._weights = weights
        self._loaded.clear()

    def outputs(self, x: np.ndarray, batch: int, *, every_layer: bool = False) -> dict[str, np.ndarray]:
        """By name, the output of every layer or of the last alone."""
        nodes = self._graphs[x.shape[1:]] if every_layer else self._graphs[x.shape[1:]][-1:]

        def run(values: np.ndarray, batch: int) -> dict[str, np.ndarray]:
            result = infer(self[values.shape[1:]], values, batch, every_layer=every_layer)
            return result if every_layer else {nodes[-1].name: result}

        if (tiling := self._tilings.get(x.shape[1:])) is None:
            return run(x, batch)
        outputs = {node.name: np.empty((1, *node.output_shape), x.dtype) for node in nodes}
        cuts = tiling.cuts(x.shape[1:])
        for start in range(0, len(cuts), tiling.batch):
            group = cuts[start : start + tiling.batch]
            results = run(np.stack([x[0, rows.source, columns.source] for rows, columns in group]), tiling.batch)
            for name, output in outputs.items():
                for tile, (rows, columns) in zip(results[name], group, strict=True):
                    output[0, rows.target[name], columns.target[name]] = tile[rows.kept[name], columns.kept[name]]
        return outputs
