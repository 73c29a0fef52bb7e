"""What a run or a sweep gives back."""

from collections.abc import Sequence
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
from runner.tasks.classification import Classification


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
    _task: Classification | None

    @cached_property
    def output(self) -> Any:
        """A NumPy array; for inputs of different sizes, a dict of them by name."""
        parts = self._unsaved or [np.load(path) for path in output_files(self.dir, self._names)]
        if self._names:
            return dict(zip(self._names, parts, strict=True))
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    @property
    def probabilities(self) -> np.ndarray:
        """[examples, classes]."""
        task, scores = self._scores()
        return np.exp(task.log_probabilities(scores))

    @property
    def classes(self) -> list[str | int | None]:
        """Each example's likeliest class: its name, or its number if it has none. None for an output of NaN."""
        task, scores = self._scores()
        return [likeliest[0][0] for likeliest in task.ranked(scores, 1)]

    def _scores(self) -> tuple[Classification, np.ndarray]:
        if self._task is None:
            raise AttributeError("the output is not class scores; see .output")
        return self._task, np.concatenate(list(self.output.values())) if self._names else self.output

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
