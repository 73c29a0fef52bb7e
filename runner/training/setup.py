"""What a job hands to training."""

from collections.abc import Set
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from runner.config.experiment import Experiment
from runner.data.inputs import Input
from runner.progress import Progress
from runner.runtime.job_cache import JobCache
from runner.runtime.stacks import Stacks
from runner.tasks.base import Task


@dataclass(frozen=True)
class Setup:
    experiment: Experiment
    source: Input
    input_key: str  # Equal for jobs whose inputs hold the same values.
    task: Task
    class_weights: np.ndarray | None
    stacks: Stacks
    loaded: Set[str]  # The tensors that came from `weights`, and not from the seed.
    batch: int  # For inference.
    folder: Path
    cache: JobCache
    progress: Progress

    @property
    def stack_key(self) -> str:
        return self.stacks.key(self.source.shapes[0])
