"""Running the whole input through the compiled stack, batch by batch."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import jax
import numpy as np

from runner.data.inputs import Batch
from runner.data.threads import Behind
from runner.graph.tiling import Tiling, plan_tilings
from runner.job.outputs import Outputs
from runner.job.pictures import Pictures
from runner.job.preparation import Job
from runner.job.stacks import Stacks
from runner.layers.base import Shape
from runner.progress import Progress
from runner.record.summary import ArraySummary
from runner.runtime.stack import Stack


class Watcher(Protocol):
    """Sees every batch with its output, in order, but from any thread."""

    def add(self, batch: Batch, output: np.ndarray) -> None: ...


def infer(stack: Stack, x: np.ndarray, batch: int, *, every_layer: bool = False) -> Any:
    """The stack's output on the host. A short batch is filled up, so that one compiled program serves all."""
    filled = np.pad(x, [(0, batch - len(x)), (0, 0), (0, 0), (0, 0)], "edge") if len(x) < batch else x
    with stack.numerics():
        program = stack.program(batch, every_layer=every_layer)
        result = program(program.put(filled))
    return jax.tree.map(lambda y: np.asarray(y, stack.compute.storage_dtype)[: len(x)], result)


def run_forward(
    job: Job, stacks: Stacks, folder: Path, watchers: Sequence[Watcher], progress: Progress
) -> tuple[dict[str, Any], np.ndarray]:
    """The record's `output` section, and the first batch, to time the stack on."""
    save, summary, tilings = job.experiment.save, ArraySummary(), plan_tilings(job.graphs)
    pictures = Pictures(job, folder) if save.images else None
    watchers = [pictures, *watchers] if pictures else watchers
    first: np.ndarray | None = None

    def computed(label: str, count: int) -> Iterator[tuple[Batch, np.ndarray, bool]]:
        """The batches that hold the first `count` examples, each with its output and whether it is the last."""
        for batch in job.input.batches(job.batch, job.experiment.storage_dtype):
            done = batch.start + len(batch.values)
            yield batch, _compute(job, stacks, batch.values, tilings)[job.nodes[-1].name], done >= count
            progress(label, done, count)
            if done >= count:
                return

    # While one batch is computed, the next ones are read, and the last one is stored and watched.
    with Outputs(job, folder) as outputs, Behind() as behind:
        for batch, output, is_last in computed("input", job.input.count):
            layers = _compute(job, stacks, batch.values, tilings, every_layer=True) if save.layers else {}
            storing = [partial(summary.add, output), partial(outputs.add, batch.start, output, layers)]
            watching = [partial(watcher.add, batch, output) for watcher in watchers]
            behind.run([*storing, *watching], last=is_last)
            first = batch.values if first is None else first
        if pictures and pictures.stale:
            for batch, output, is_last in computed("images", pictures.stale):
                behind.run([partial(pictures.add, batch, output)], last=is_last)
    assert first is not None
    return summary.result() | ({"images": pictures.result()} if pictures else {}), first


def _compute(
    job: Job, stacks: Stacks, x: np.ndarray, tilings: Mapping[Shape, Tiling], *, every_layer: bool = False
) -> dict[str, np.ndarray]:
    """By name, the output of every layer or of the last alone."""
    nodes = job.graphs[x.shape[1:]] if every_layer else job.graphs[x.shape[1:]][-1:]

    def run(values: np.ndarray, batch: int) -> dict[str, np.ndarray]:
        result = infer(stacks[values.shape[1:]], values, batch, every_layer=every_layer)
        return result if every_layer else {nodes[-1].name: result}

    if x.shape[1:] not in tilings:
        return run(x, job.batch)
    outputs = {node.name: np.empty((1, *node.output_shape), x.dtype) for node in nodes}
    tiling = tilings[x.shape[1:]]
    cuts = tiling.cuts(x.shape[1:])
    for start in range(0, len(cuts), tiling.batch):
        group = cuts[start : start + tiling.batch]
        results = run(np.stack([x[0, rows.source, columns.source] for rows, columns in group]), tiling.batch)
        for name, output in outputs.items():
            for tile, (rows, columns) in zip(results[name], group, strict=True):
                output[0, rows.target[name], columns.target[name]] = tile[rows.kept[name], columns.kept[name]]
    return outputs
