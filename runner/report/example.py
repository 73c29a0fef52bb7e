"""One of a run's examples, taken through its layers again: a run keeps no feature maps, and a sweep no outputs."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath

import numpy as np

from runner.config.composition import Library
from runner.config.compute import Compute
from runner.data.inputs import Input
from runner.errors import ConfigError, brief, dims, offer
from runner.graph.nodes import Node, declared_weights, infer_shapes, reference_outputs
from runner.jax_setup import host_device
from runner.job.preparation import Job
from runner.job.stored import stored_job
from runner.layers.base import Arrays
from runner.phrases import some
from runner.record.record import Record
from runner.record.saved_output import is_intact, output_files
from runner.record.stored_stack import StoredStack, recorded_shape
from runner.runtime.job_cache import JobCache

# What the float64 reference may be given: a few seconds' work, and a few hundred MB for one layer's output.
_MOST_WORK = 300_000_000
_MOST_VALUES = 2**24


class NoSuchExampleError(ConfigError):
    """Unlike a file that is gone, this stops the report."""


@dataclass
class Example:
    """As much as could be recovered. `note` says what is missing or cropped, and why."""

    index: int = 0
    nodes: Sequence[Node] = ()
    weights: Arrays = field(default_factory=dict)
    job: Job | None = None
    input: np.ndarray | None = None  # [*spatial, channels]
    name: str = ""
    note: str | None = None

    @property
    def compute(self) -> Compute:
        """The run's, on a device that every machine has."""
        assert self.job
        return self.job.experiment.model_copy(update={"device": host_device()})

    def outputs(self) -> Iterator[tuple[Node, np.ndarray]]:
        if self.input is not None:
            for node, batch in reference_outputs(self.nodes, self.weights, self.input[None]):
                yield node, batch[0]


def recover(folder: Path, record: Record, cache: JobCache, choice: str = "0") -> Example:
    """`choice` is an example's position from 0, or its name."""
    if record["output"] is None:
        return Example(note="The run ended before it had an output, so there are no feature maps.")
    example = Example(_position(choice, record["output"]["shape"][0], None) if choice.isdecimal() else 0)
    example.name = f"example {example.index}"
    try:
        stored = StoredStack(folder, record)
        if shape := recorded_shape(record):
            nodes = stored.nodes(shape)
            example.nodes, example.weights = nodes, stored.weights(nodes)
        job = stored_job(folder, record, cache, Library())
        index = _position(choice, job.input.count, job.input.names)
        x = job.input.take_pairs(np.array([index]), job.experiment.storage_dtype)[0][0]
        weights = example.weights or stored.weights(job.nodes)
        example = Example(index, job.graphs[x.shape], weights, job, name=example_name(job.input, index))
        example.nodes, example.input = _affordable(example.nodes, x)
        if example.input.shape != x.shape:
            part = f"{dims(example.input.shape[:-1])} {'pixels' if x.ndim == 3 else 'cells'}"
            example.note = f"The example is large, so these are of its central {part}."
    except NoSuchExampleError:
        raise
    except (ConfigError, OSError) as error:
        example.note = f"Feature maps cannot be recomputed: {error}."
    return example


def example_name(source: Input, index: int) -> str:
    return source.names[index] if source.names else f"example {index}"


def _position(choice: str, count: int, names: Sequence[str] | None) -> int:
    if choice.isdecimal() and int(choice) < count:
        return int(choice)
    if choice.isdecimal() or not names:
        raise NoSuchExampleError(
            f"--example: {brief(choice)} is not valid; the positions run from 0 to {count - 1}"
            + ("; give a file that is named by a number with its extension" if choice.isdecimal() else "")
        )
    # A name is a path below the source, without its extension. Either may be the longer.
    for path in (PurePath(choice), PurePath(choice.rpartition(".")[0])):
        ends = {name: list(zip(path.parts[::-1], PurePath(name).parts[::-1], strict=False)) for name in names}
        found = [name for name, pairs in ends.items() if pairs and all(ours == theirs for ours, theirs in pairs)]
        if len(found := [name for name in found if name == path.as_posix()] or found) == 1:
            return names.index(found[0])
        if found:
            raise NoSuchExampleError(f"--example: {brief(choice)} could be {some(found)}")
    raise NoSuchExampleError(f"--example: the run evaluated no {brief(choice)}; {offer(choice, names)}")


def saved_outputs(folder: Path, record: Record) -> np.ndarray | None:
    """As the run saved them, if it did so in one file and that is unchanged."""
    files = output_files(folder)
    if len(files) != 1 or record["output"] is None or not is_intact(files, record):
        return None
    return np.asarray(np.load(files[0], mmap_mode="r"))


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
