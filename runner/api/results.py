"""What a run or a sweep gives back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from runner.data.inputs import Batch
from runner.job.preparation import Job
from runner.job.single import Run
from runner.record.record import Record
from runner.record.results import Row, load_results
from runner.record.saved_output import output_files
from runner.runtime.job_cache import JobCache
from runner.tasks.base import Task


@dataclass
class _Shown:
    dir: Path

    def _repr_html_(self) -> str:
        from runner.report.notebook import notebook_html

        return notebook_html(self.dir)


@dataclass(repr=False)
class Result(_Shown):
    record: Record
    _names: Sequence[str] | None  # Of inputs whose sizes differ.
    _unsaved: list[np.ndarray]
    _task: Task | None

    @cached_property
    def output(self) -> Any:
        """A NumPy array; for inputs of different sizes, a dict of them by name."""
        parts = self._unsaved or [np.load(path) for path in output_files(self.dir, self._names)]
        if self._names:
            return dict(zip(self._names, parts, strict=True))
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    @property
    def predictions(self) -> Any:
        """In the form of the targets: class numbers, masks, rows of 0 and 1, or values."""
        return self._read(self._require_task().predictions)

    @property
    def probabilities(self) -> Any:
        """Of each class or label, along the last axis."""
        if not (task := self._require_task()).has_classes:
            raise AttributeError("the output is values, not class scores; see .predictions")
        return self._read(task.probabilities)

    @property
    def classes(self) -> list[Any]:
        """Each example's likeliest class, or its list of labels: names, or else numbers. None for an output of NaN."""
        task = self._require_task()
        if task.has_cells or not task.has_classes:
            raise AttributeError("the output does not classify whole examples; see .predictions")
        return task.names_of(self.predictions)

    def _require_task(self) -> Task:
        if self._task is None:
            raise AttributeError("the output is not class scores or other predictions; see .output")
        return self._task

    def _read(self, reading: Callable[[np.ndarray], np.ndarray]) -> Any:
        """Like `output`, a dict where sizes differ."""
        if not self._names:
            return reading(self.output)
        found = {name: reading(output) for name, output in self.output.items()}
        return found if self._require_task().has_cells else np.concatenate(list(found.values()))

    def __repr__(self) -> str:
        return f"Result(dir={str(self.dir)!r}, output shape {self.record['output']['shape']})"


@dataclass(repr=False)
class SweepResult(_Shown):
    summary: list[Row]  # As in summary.csv.

    @cached_property
    def rows(self) -> list[Row]:
        return load_results(self.dir)

    def __repr__(self) -> str:
        return f"SweepResult(dir={str(self.dir)!r})"


class _Collector(list[np.ndarray]):
    def add(self, batch: Batch, output: np.ndarray) -> None:
        self.append(np.array(output))


def carry_out(job: Job, cache: JobCache) -> Result:
    unsaved = _Collector()
    folder, record = Run(job, cache).start(watchers=[] if job.saves_output else [unsaved])
    return Result(folder, record, job.input.names if len(job.graphs) > 1 else None, unsaved, job.task)
