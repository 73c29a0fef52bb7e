"""Running one job in this process, in a folder of its own."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from runner.job.preparation import Job
from runner.progress import Progress, silent
from runner.record.folder import claim_folder, sole_use
from runner.record.record import Record
from runner.record.recording import recording
from runner.record.tracking.tracker import Tracker
from runner.runtime.job_cache import JobCache

if TYPE_CHECKING:
    from runner.job.forward import Watcher
    from runner.runtime.stacks import Stacks


@dataclass
class Run:
    """`folder` and `record` are there as soon as the run has started, also if it then raises."""

    job: Job
    cache: JobCache
    folder: Path | None = None
    record: Record | None = None
    stacks: "Stacks | None" = None

    def start(self, progress: Progress = silent, watchers: Sequence["Watcher"] = ()) -> tuple[Path, Record]:
        """Runs in a new folder, or continues in `folder`."""
        from runner.job.device_memory import require_device
        from runner.job.execution import execute

        experiment = self.job.experiment
        require_device(self.job)  # A config error here leaves no folder.
        self.folder = self.folder or claim_folder(experiment.out, experiment.name)
        tracker = Tracker(experiment.track, self.folder)
        with sole_use(self.folder), tracker, recording(self.job.spec, self.folder) as self.record:
            self.stacks = execute(self.job, self.folder, self.record, self.cache, tracker, progress, watchers)
        return self.folder, self.record
