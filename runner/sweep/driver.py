"""Starting a sweep, and resuming one. Both run whatever the folder's job list still lacks."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from runner.config.composition import SHIPPED, Library
from runner.config.declaration import declare, draft
from runner.config.experiment import Experiment
from runner.config.interpolation import literal
from runner.config.job_spec import JobSpec
from runner.config.overrides import Axis, Override
from runner.progress import Progress, silent
from runner.record.continuity import require_same_code, require_same_settings
from runner.record.damage import warn
from runner.record.folder import claim_folder, sole_use
from runner.record.integrity import damaged_files, is_done
from runner.record.provenance import require_unchanged
from runner.record.record import CHECKPOINT, now
from runner.record.sweep_folder import JOBS, SweepFolder
from runner.record.tables import Tables, write_tables
from runner.runtime.job_cache import JobCache
from runner.sweep.extension import Extension, original_working_dir, plan_extension
from runner.sweep.launcher import Launcher, local_launcher
from runner.sweep.process import discard_spare
from runner.sweep.request import Point, Request
from runner.sweep.search import Study
from runner.sweep.supervisor import Task
from runner.sweep.validation import Plan


@dataclass
class SweepRun:
    """`folder` is there as soon as the sweep has one, also if it then raises."""

    progress: Progress = silent
    folder: SweepFolder | None = None
    _done: int = 0

    def start(self, request: Request, plan: Plan) -> Tables:
        assert plan.first
        with closing(_launcher(plan.first, list(plan.devices))) as launcher:
            path = claim_folder(plan.first.out, plan.name)
            with sole_use(path):
                self.folder = SweepFolder.create(path, _header(plan, request), plan.specs)
                return self._run(self.folder, launcher, range(len(plan.specs)), plan.first.workers)

    def resume(
        self,
        path: Path,
        launch: Sequence[Override],
        additions: Sequence[Override | Axis] = (),
        config_dirs: Sequence[str] = (),
    ) -> Tables:
        """`launch` may change where and how the remaining jobs run. `additions` are new values of swept keys."""
        with sole_use(path):
            sweep = SweepFolder(path)
            # A job whose spec is lost cannot run. Its row says so.
            unfinished = [i for i, spec in enumerate(sweep.specs) if spec and not is_done(*sweep.job(i))]
            damage = [*sweep.damage, *(line for i in unfinished for line in damaged_files(*sweep.job(i)))]
            extension = plan_extension(sweep, additions, config_dirs) if additions else None
            plan = extension.plan if extension else Plan()
            if has_work := bool(unfinished or plan.specs or len(sweep.specs) < sweep.header["jobs"]):
                _check_again(sweep, unfinished, plan)
            for message in damage:
                warn(message)
            sweep.mend()
            if not has_work:
                self.folder = sweep
                return write_tables(sweep)
            assert plan.first
            settings = declare(draft(Library(), launch, literal(plan.first.model_dump(mode="json")))).experiment
            with closing(_launcher(settings, list(plan.devices))) as launcher:
                if extension and plan.specs:
                    unfinished += _extend(sweep, extension)
                self.folder = sweep
                return self._run(sweep, launcher, unfinished, plan.first.workers)

    def _run(self, sweep: SweepFolder, launcher: Launcher, indices: Sequence[int], trials_at_once: int) -> Tables:
        discard_spare()
        self._done = len(sweep.specs) - len(indices)
        try:
            self._run_jobs(sweep, launcher, indices)
            for new in _trials(sweep, trials_at_once):
                self._run_jobs(sweep, launcher, new)
        except BaseException:
            launcher.close()
            with suppress(OSError):
                write_tables(sweep)
            raise
        return write_tables(sweep)

    def _run_jobs(self, sweep: SweepFolder, launcher: Launcher, indices: Sequence[int]) -> None:
        self.progress("jobs", self._done, sweep.header["jobs"])
        tasks = [Task(str(sweep.job_folder(index)), sweep.specs[index]) for index in indices]
        for _ in launcher.run(tasks) if tasks else ():
            self._done += 1
            self.progress("jobs", self._done, sweep.header["jobs"])


def _launcher(experiment: Experiment, devices: list[str]) -> Launcher:
    if experiment.launcher == "ray":
        from runner.sweep.ray_cluster import RayLauncher

        return RayLauncher(experiment, devices)
    if experiment.launcher == "slurm":
        from runner.sweep.slurm import SlurmLauncher

        return SlurmLauncher(experiment, devices)
    return local_launcher(experiment.workers, devices)


def _header(plan: Plan, request: Request) -> dict[str, Any]:
    assert plan.first
    searches = [vars(point) | {"search": point.search.model_dump()} for point in plan.searches if point.search]
    return {
        "name": plan.name,
        "description": plan.first.description,
        "started": now(),
        **_as_requested(request),
        "jobs": plan.jobs,
        "files": list(plan.files.values()),
        "searches": searches,
        "working_dir": str(Path.cwd()),
    }


def _as_requested(request: Request) -> dict[str, Any]:
    folders = [str(folder) for folder in request.library.folders if folder != SHIPPED]
    return {"overrides": request.texts, "config_dirs": folders, "request": request.stored()}


def _extend(sweep: SweepFolder, extension: Extension) -> range:
    """Writes the new jobs into the folder, and returns their numbers."""
    plan, first = extension.plan, len(sweep.specs)
    files = plan.files | {(entry["source"], entry["name"]): entry for entry in sweep.header["files"]}
    changes = _as_requested(extension.request) | {"files": list(files.values())}
    sweep.widen(plan.specs, changes, order=extension.order, keys=extension.keys, implied=extension.implied)
    return range(first, len(sweep.specs))


def _studies(sweep: SweepFolder) -> Iterator[tuple[Study, range]]:
    for stored, search, jobs in sweep.searches():
        library = Library([folder for folder in sweep.header["config_dirs"] if Path(folder).is_dir()])
        yield Study(replace(Point(**stored), search=search), library), jobs


def _trials(sweep: SweepFolder, at_once: int) -> Iterator[range]:
    """Adds the searches' next trials to the job list, a round at a time. Run each round before asking for more."""
    for study, jobs in _studies(sweep):
        while (listed := len(sweep.specs)) < jobs.stop:
            earlier = [sweep.record(index) for index in range(jobs.start, listed)]
            with original_working_dir(sweep):
                points = study.propose(earlier, min(at_once, jobs.stop - listed))
                sweep.extend([point.spec().to_json() for point in points])
            yield range(listed, len(sweep.specs))


def _check_again(sweep: SweepFolder, unfinished: Sequence[int], plan: Plan) -> None:
    """Jobs that run now must have the settings, files and code that those before them had. They join `plan`."""
    cache = JobCache()
    with original_working_dir(sweep):
        trials = [point.spec() for study, _ in _studies(sweep) for point in study.extremes()]
    for spec in itertools.chain((JobSpec.from_json(sweep.specs[index]) for index in unfinished), trials):
        plan.check(spec, cache)
    require_unchanged(sweep.header["files"], list(plan.files.values()), {})
    for index in unfinished:
        require_same_settings(sweep.record(index), JobSpec.from_json(sweep.specs[index]).config, sweep.path / JOBS)
    for folder, record in sweep.records():
        if record["status"] == "completed" or (folder / CHECKPOINT).exists():
            require_same_code(record)
