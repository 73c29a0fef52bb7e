"""Reading a job's output as its task does: its metrics, and its predictions."""

from pathlib import Path
from typing import Any

import numpy as np

from runner.data.inputs import Batch
from runner.job.preparation import Job
from runner.record.outputs import Outputs
from runner.record.predictions import MASKS, write_masks, write_predictions
from runner.record.trained_on import INHERITED, read_trainings
from runner.tasks.base import Columns, Tally, Task
from runner.tasks.classification import Classification


class Scoring:
    """Examples that the weights were trained on count towards `train_` figures, never `test_` ones."""

    def __init__(self, job: Job, task: Task, folder: Path, outputs: Outputs) -> None:
        self._source, self._task, self._outputs = job.input, task, outputs
        self._folder = folder if job.saves_output else None
        self._seen = np.full(job.input.count, job.input.is_trained_on)
        self._tallies = {"test": Tally(task), "train": Tally(task)}
        self._first: dict[str, Any] = {}  # Of the first example, for a run that has no figures to show.
        for training in read_trainings(folder / INHERITED) if job.input.targets else ():
            self._seen |= training.has_seen(job.input.fingerprints())

    def add(self, batch: Batch, output: np.ndarray) -> None:
        task, seen = self._task, self._seen[batch.start : batch.start + len(output)]
        if task.is_scored and batch.targets is not None:
            targets = task.targets(batch.targets)
            for split, members in (("test", ~seen), ("train", seen)):
                if members.any():
                    self._tallies[split].add(output[members], targets[members])
        if not batch.start and isinstance(task, Classification) and not task.has_cells:
            self._first = {"top_classes": task.ranked(output[:1])[0]}
        if self._folder:
            self._write(self._folder, batch, output)

    def _write(self, folder: Path, batch: Batch, output: np.ndarray) -> None:
        task, span = self._task, slice(batch.start, batch.start + len(output))
        if (masks := task.masks(output)) is not None:
            self._outputs.save(MASKS, batch.start, masks)
            write_masks(folder, self._source, batch.start, masks, task)
        elif predicted := task.prediction_columns(output):
            columns: Columns = {"input": (self._source.names or range(self._source.count))[span]}
            columns |= task.target_columns(batch.targets) if task.is_scored and batch.targets is not None else {}
            columns |= {"trained_on": self._seen[span].tolist()} if self._seen.any() else {}
            write_predictions(folder, columns | predicted, is_first=not batch.start)

    def metrics(self) -> dict[str, Any]:
        metrics: dict[str, Any] = {}
        for split, tally in self._tallies.items():
            if tally.count:
                metrics |= tally.metrics(split) | {f"{split}_examples": tally.count}
        test = self._tallies["test"]
        return metrics | (test.details() if test.count else self._first)
