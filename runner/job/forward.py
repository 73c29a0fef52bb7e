"""Running the whole input through the compiled stack, batch by batch."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from runner.data.inputs import Batch
from runner.data.threads import Behind
from runner.job.preparation import Job
from runner.job.resources import pictures_per_example
from runner.progress import Progress
from runner.record.outputs import Outputs
from runner.record.pictures import Pictures, choose_scale
from runner.record.summary import ArraySummary
from runner.runtime.stacks import Stacks


class Watcher(Protocol):
    """Sees every batch with its output, in order, but from any thread."""

    def add(self, batch: Batch, output: np.ndarray) -> None: ...


def run_forward(
    job: Job, stacks: Stacks, folder: Path, outputs: Outputs, watchers: Sequence[Watcher], progress: Progress
) -> tuple[dict[str, Any], np.ndarray]:
    """The record's `output` section, and the first batch, to time the stack on."""
    save, summary = job.experiment.save, ArraySummary()
    pictures = None
    if save.images:
        scale = choose_scale(save, job.input, job.nodes, stacks.weights, job.task)
        pictures = Pictures(job.input, folder, pictures_per_example(job), scale)
    watchers = [pictures, *watchers] if pictures else watchers
    first: np.ndarray | None = None

    def computed(label: str, count: int) -> Iterator[tuple[Batch, np.ndarray, bool]]:
        """The batches that hold the first `count` examples, each with its output and whether it is the last."""
        for batch in job.input.batches(job.batch, job.experiment.storage_dtype):
            done = batch.start + len(batch.values)
            yield batch, stacks.outputs(batch.values, job.batch)[job.nodes[-1].name], done >= count
            progress(label, done, count)
            if done >= count:
                return

    # While one batch is computed, the next ones are read, and the last one is stored and watched.
    with Behind() as behind:
        for batch, output, is_last in computed("input", job.input.count):
            layers = stacks.outputs(batch.values, job.batch, every_layer=True) if save.layers else {}
            storing = [partial(summary.add, output), partial(outputs.add, batch.start, output, layers)]
            watching = [partial(watcher.add, batch, output) for watcher in watchers]
            behind.run([*storing, *watching], last=is_last)
            first = batch.values if first is None else first
        if pictures and pictures.stale:
            for batch, output, is_last in computed("images", pictures.stale):
                behind.run([partial(pictures.add, batch, output)], last=is_last)
    assert first is not None
    return summary.result() | ({"images": pictures.result()} if pictures else {}), first
