"""A run's first example, taken through its layers again: a run keeps no feature maps, and a sweep no outputs."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from runner.config.composition import Library
from runner.errors import ConfigError, dims
from runner.graph.nodes import Node, declared_weights, infer_shapes, reference_outputs
from runner.job.stored import stored_job
from runner.layers.base import Arrays
from runner.record.record import Record
from runner.record.saved_output import is_intact, output_files
from runner.record.stored_stack import StoredStack, recorded_shape
from runner.runtime.job_cache import JobCache

# What the float64 reference may be given: a few seconds' work, and a few hundred MB for one layer's output.
_MOST_WORK = 300_000_000
_MOST_VALUES = 2**24


@dataclass
class Example:
    """As much as could be recovered. `note` says what is missing or cropped, and why."""

    nodes: Sequence[Node] = ()
    weights: Arrays = field(default_factory=dict)
    input: np.ndarray | None = None  # [*spatial, channels]
    name: str | None = None
    note: str | None = None

    def outputs(self) -> Iterator[tuple[Node, np.ndarray]]:
        if self.input is not None:
            for node, batch in reference_outputs(self.nodes, self.weights, self.input[None]):
                yield node, batch[0]


def recover(folder: Path, record: Record, cache: JobCache) -> Example:
    if record["output"] is None:
        return Example(note="The run ended before it had an output, so there are no feature maps.")
    example = Example()
    try:
        stored = StoredStack(folder, record)
        if shape := recorded_shape(record):
            nodes = stored.nodes(shape)
            example = Example(nodes, stored.weights(nodes))
        job = stored_job(folder, record, cache, Library())
        x = next(iter(job.input.batches(1, job.experiment.storage_dtype))).values[0]
        weights = example.weights or stored.weights(job.nodes)
        example = Example(job.nodes, weights, name=job.input.names[0] if job.input.names else None)
        example.nodes, example.input = _affordable(job.nodes, x)
        if example.input.shape != x.shape:
            part = f"{dims(example.input.shape[:-1])} {'pixels' if x.ndim == 3 else 'cells'}"
            example.note = f"The example is large, so these are of its central {part}."
    except (ConfigError, OSError) as error:
        example.note = f"Feature maps cannot be recomputed: {error}."
    return example


def saved_output(folder: Path, record: Record) -> np.ndarray | None:
    """The first example's output as the run saved it, if it did and the file is unchanged."""
    files = output_files(folder)
    if len(files) != 1 or record["output"] is None or not is_intact(files, record):
        return None
    return np.asarray(np.load(files[0], mmap_mode="r")[0])


def _affordable(nodes: Sequence[Node], x: np.ndarray) -> tuple[Sequence[Node], np.ndarray]:
    """The stack and its input, cropped about the centre until the reference is quick."""
    weights = _weight_shapes(nodes)
    while sum(map(_work, nodes)) > _MOST_WORK or max(math.prod(node.output_shape) for node in nodes) > _MOST_VALUES:
        uncut, x = x, x[tuple(map(_centre, x.shape[:-1]))]
        try:
            nodes = infer_shapes(nodes, x.shape)
        except ConfigError:
            x = uncut
        if x.shape == uncut.shape or _weight_shapes(nodes) != weights:
            raise ConfigError("the stack is too large to work through in float64")
    return nodes, x


def _centre(length: int) -> slice:
    """About three quarters of an axis. A multiple of 32 suits stacks that halve their input and double it again."""
    cut = length // 8
    kept = length - 2 * cut
    return slice(cut, cut + (kept // 32 * 32 or kept))


def _work(node: Node) -> int:
    """The reference passes over its output once for each cell of a window; matrix products are far quicker."""
    window = node.layer.window(node.input_shape)
    return math.prod(node.output_shape) * (math.prod(window.size) if window else 1) + node.flops // 100


def _weight_shapes(nodes: Sequence[Node]) -> list[tuple[int, ...]]:
    return [weight.shape for weight in declared_weights(nodes).values()]
