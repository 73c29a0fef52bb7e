"""Checking every job of a sweep before the first one starts."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from runner.config.experiment import Experiment
from runner.config.job_spec import JobSpec
from runner.config.overrides import spell_overrides
from runner.errors import ConfigError, ShapeError, offer
from runner.job.preparation import prepare
from runner.job.remarks import Remark, remarks_on
from runner.record.provenance import Entry
from runner.record.results import measures
from runner.runtime.job_cache import JobCache
from runner.sweep.request import Point, Request
from runner.sweep.search import Study
from runner.tasks.base import Task
from runner.tasks.metrics import settled, validation_keys


@dataclass
class Plan:
    """A validated sweep that has no folder yet."""

    specs: list[str] = field(default_factory=list)
    searches: list[Point] = field(default_factory=list)
    misfits: dict[int, str] = field(default_factory=dict)  # By job: why its shapes do not fit.
    files: dict[tuple[str, str], Entry] = field(default_factory=dict)
    names: dict[str, None] = field(default_factory=dict)
    devices: dict[str, None] = field(default_factory=dict)
    changes: dict[str, list[str]] = field(default_factory=dict)
    remarks: dict[Remark, None] = field(default_factory=dict)  # Each once, however many jobs it is true of.
    first: Experiment | None = None
    task: Task | None = None  # Of the last job that fitted.

    @property
    def name(self) -> str:
        return "+".join(self.names)

    @property
    def jobs(self) -> int:
        return len(self.specs) + sum(point.search.trials for point in self.searches if point.search)

    def check(self, spec: JobSpec, cache: JobCache) -> str | None:
        """Raises ConfigError for a fault that must stop the sweep. Returns one that fails this job alone."""
        self.first = self.first or Experiment.parse(spec.config)
        self.names[spec.config["name"]] = self.devices[spec.config["device"]] = None
        self.changes = spec.changes | self.changes
        try:
            job = prepare(spec, cache)
        except ShapeError as error:
            return str(error)
        self.task = job.task
        self.remarks |= dict.fromkeys(remarks_on(job))
        self.files |= {(entry["source"], entry["name"]): entry for entry in job.files(cache)}
        return None


def validate(request: Request, points: Iterable[Point] | None = None) -> Plan:
    """Of all the request's points, or of those that a sweep gains."""
    plan, cache, misfits = Plan(), JobCache(), []
    for point in points or request.points():
        for sample in Study(point, request.library).extremes() if point.search else [point]:
            try:
                spec = sample.spec()
                misfits.append(misfit := plan.check(spec, cache))
            except ConfigError as error:
                values = spell_overrides(sample.swept or {})
                raise ConfigError(f"{error} (in the job with {values})" if values else str(error)) from error.__cause__
        if point.search:
            search = settled(point.search, plan.task)
            if not all(misfits):
                _require_metric(search.metric, spec, plan.task)
            plan.searches.append(replace(point, search=search))
            continue
        if misfit:
            plan.misfits[len(plan.specs)] = misfit
        plan.specs.append(spec.to_json())
    if all(misfits):
        raise ConfigError(f"no {'new ' if points else ''}job of this sweep can run: {misfits[0]}")
    return plan


def _require_metric(metric: str, spec: JobSpec, task: Task | None) -> None:
    known = [key for key in measures({}) if not key.endswith(("shape", "sha256", "hit"))]
    known += ["backward_ms"] if spec.config["timing"]["backward"] else []
    train = spec.config["train"]
    known += ["loss", "grad_ratio", "train_s", "epochs"] if train["epochs"] else []
    if task and train["epochs"] and train["validation"]:
        validated = validation_keys(task)
        known += [*validated, f"mean_{validated[0]}"]
    if metric not in known:
        wanted = "a validation figure" if metric == "auto" else metric
        raise ConfigError(f"sweep.search.metric: these jobs will not report {wanted}; {offer(metric, known)}")
