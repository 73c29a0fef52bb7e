"""`save.gradients`: one backward pass over the whole input, written batch by batch."""

import io
import itertools
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from runner.atomic import write_atomic
from runner.graph.nodes import Node, declared_weights
from runner.graph.wiring import INPUT, INPUT_NAME
from runner.job.gradient_costs import gradient_batch
from runner.job.preparation import Job
from runner.layers.base import Array, Arrays, Shape
from runner.progress import Progress
from runner.record.outputs import Outputs
from runner.record.record import finite
from runner.runtime.backward import Backward, has_fixed_kernel

GRADIENTS = "gradients"
_SIZES_KEPT = 8  # Compiled programs, where the inputs differ in size.


class Objective:
    """What is differentiated: the task's loss over the whole input, or without targets the sum of all outputs."""

    def __init__(self, job: Job) -> None:
        self._job, self.task = job, job.task if job.task and job.task.is_scored else None
        self.weight = 0.0  # How many examples or cells the loss is the mean of.
        if self.task:
            for start in range(0, job.input.count, job.batch):
                targets = self.targets(np.arange(start, min(start + job.batch, job.input.count)))
                self.weight += float(self.task.weights(targets).sum())
        self.task = self.task if self.weight else None
        self.name = f"the {self.task.loss_name} loss" if self.task else "the output's sum"

    def targets(self, indices: np.ndarray) -> Any:
        return self.task and self.task.targets(
            self._job.input.take_targets(indices, self._job.experiment.storage_dtype)
        )

    def loss(self, outputs: Array, targets: Any) -> Array:
        """A batch's part of it, so that the gradients of batches add up."""
        return self.task.losses(outputs, targets) / self.weight if self.task else outputs


def save_gradients(job: Job, weights: Arrays, folder: Path, progress: Progress) -> dict[str, Any]:
    """Returns the record's `gradients` section."""
    objective, dtype = Objective(job), job.experiment.storage_dtype
    of_outputs, of_weights = file_stems(job.nodes)
    value, totals = 0.0, dict.fromkeys(of_weights, np.zeros(()))

    @lru_cache(_SIZES_KEPT)
    def backward(shape: Shape) -> Backward:
        return Backward(job.graphs[shape], weights, job.experiment, objective.loss)

    with Outputs(job.input, folder, saves_output=False) as files:
        for batch in job.input.batches(gradient_batch(job), dtype):
            x, end = batch.values, batch.start + len(batch.values)
            found = backward(x.shape[1:])(x, objective.targets(np.arange(batch.start, end)))
            value += found.value
            for name, stem in of_outputs.items():
                files.save(f"{GRADIENTS}/{stem}", batch.start, found.of_outputs[name])
            with np.errstate(all="ignore"):
                totals = {key: np.add(total, found.of_weights[key], dtype=float) for key, total in totals.items()}
            progress("gradients", end, job.input.count)
    for key, stem in of_weights.items():
        np.save(content := io.BytesIO(), np.asarray(totals[key], dtype, order="C"))
        write_atomic(folder / GRADIENTS / f"{stem}.npy", content.getvalue())
    renamed = {stem: key for key, stem in of_weights.items() if stem != key}
    renamed |= {stem: f"{name}'s output" for name, stem in of_outputs.items() if name not in (stem, INPUT)}
    return {
        "of": objective.name,
        "value": finite(value),
        "files": len(of_outputs) + len(of_weights),
        "renamed": renamed,
    }


def file_stems(nodes: Sequence[Node]) -> tuple[dict[str, str], dict[str, str]]:
    """By layer (and INPUT), and by weight. A name that is taken, in any case of its letters, gets ~2, ~3 and so on."""
    taken = {INPUT_NAME}

    def stems(names: Iterable[str]) -> dict[str, str]:
        found = {}
        for name in names:
            choices = itertools.chain([name], (f"{name}~{number}" for number in itertools.count(2)))
            found[name] = next(stem for stem in choices if stem.casefold() not in taken)
            taken.add(found[name].casefold())
        return found

    learned = (key for key, weight in declared_weights(nodes).items() if weight.trainable)
    of_weights = stems([*learned, *(f"{node.name}.kernel" for node in nodes if has_fixed_kernel(node))])
    return {INPUT: INPUT_NAME} | stems(node.name for node in nodes), of_weights
