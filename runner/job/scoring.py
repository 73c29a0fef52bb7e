"""Reading a job's output as its task does: its metrics, and `predictions.csv`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from runner.data.inputs import Batch
from runner.job.preparation import Job
from runner.record.predictions import TOP, write_predictions
from runner.record.trained_on import INHERITED, read_trainings
from runner.tasks.base import split_metrics
from runner.tasks.classification import Classification


class Scoring:
    """Examples that earlier runs trained the weights on count towards `train_` figures, never `test_` ones."""

    def __init__(self, job: Job, task: Classification, folder: Path) -> None:
        source = job.input
        self._task, self._folder = task, folder if job.saves_output else None
        self._columns: dict[str, Sequence[Any]] = {"input": source.names or range(source.count)}
        self._targets, self._seen = np.full(source.count, -1), np.zeros(source.count, bool)
        self._tallies = {"test": task.tally(), "train": task.tally()}
        self._top_classes: list[list[Any]] = []  # Of the first example.
        if source.labels is None:
            return
        self._targets = task.targets(source.labels)
        for training in read_trainings(folder / INHERITED):
            self._seen |= training.has_seen(source.fingerprints())
        if (self._targets >= 0).any():
            self._columns["label"] = [
                task.classes.of_outputs[target] if target >= 0 else source.classes[label] if source.classes else label
                for label, target in zip(source.labels.tolist(), self._targets.tolist(), strict=True)
            ]
        if self._seen.any():
            self._columns["trained_on"] = self._seen.tolist()

    def add(self, batch: Batch, output: np.ndarray) -> None:
        span = slice(batch.start, batch.start + len(output))
        targets, seen = self._targets[span], self._seen[span]
        for split, members in (("test", ~seen), ("train", seen)):
            if (scored := members & (targets >= 0)).any():
                self._tallies[split].add(output[scored], targets[scored])
        self._top_classes = self._top_classes or self._task.ranked(output[:1], TOP)[0]
        if self._folder:
            write_predictions(self._folder, batch.start, self._task.ranked(output, TOP), self._columns)

    def metrics(self) -> dict[str, Any]:
        metrics: dict[str, Any] = {}
        for split, tally in self._tallies.items():
            if tally.count:
                metrics |= split_metrics(split, tally) | {f"{split}_examples": tally.count}
        test = self._tallies["test"]
        return metrics | (test.details() if test.count else {"top_classes": self._top_classes})
