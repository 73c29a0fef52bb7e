"""The `sweep` section, and the settings of the launchers."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from runner.config.spec import Count, MayBeOff, Spec, one_of
from runner.errors import brief

LABEL = "label"  # The key of a case's name.
Direction = Literal["auto", "maximize", "minimize"]


class Search(Spec):
    metric: str = "auto"  # The one that early stopping watches.
    direction: Annotated[Direction, one_of(Direction, max="maximize", min="minimize")] = "auto"
    trials: Count = 20
    space: dict[str, Any] = Field(default_factory=dict)

    @field_validator("metric")
    @classmethod
    def _spare_the_test_split(cls, metric: str) -> str:
        metric = metric.rpartition(".")[2]
        if metric.startswith("test_"):
            raise ValueError(
                f"searching on {metric} would tune on the test split; use val_{metric.removeprefix('test_')}"
            )
        return metric

    @property
    def maximize(self) -> bool:
        """Once `metric` and `direction` are settled: see `runner.tasks.metrics.settled`."""
        return self.direction == "maximize"


class Sweep(Spec):
    grid: dict[str, Any] = Field(default_factory=dict)
    cases: list[dict[str, Any]] = Field(default_factory=list)
    search: Search | None = None

    @field_validator("cases")
    @classmethod
    def _read_labels(cls, cases: list[dict[str, Any]]) -> list[dict[str, Any]]:
        seen = set()
        for label in (case[LABEL] for case in cases if LABEL in case):
            if type(label) not in (str, int, float) or not str(label).strip():
                raise ValueError(f"the label {brief(label)} is not valid; it should be text, in quotes if need be")
            if str(label) in seen:
                raise ValueError(f"two cases have the label {brief(label)}; give each its own")
            seen.add(str(label))
        return [case | {LABEL: str(case[LABEL])} if LABEL in case else case for case in cases]


class _Section(Spec):
    sweep: Annotated[Sweep | None, MayBeOff]


def sweep_of(tree: Mapping[str, Any]) -> Sweep | None:
    """The validated `sweep` of a config whose other keys may still be waiting for swept values."""
    return _Section.parse({"sweep": tree["sweep"]}).sweep if tree.get("sweep") else None


class Ray(Spec):
    address: str | None = None  # Of a running cluster. Without one, a cluster is started on this machine.
    cpus: Count | None = None  # For each worker.
    gpus: Annotated[int, Field(ge=0)] | None = None


class Slurm(Spec):
    cluster: Literal["slurm", "local"] = "slurm"  # `local` tries the same submission on this machine.
    partition: str | None = None
    account: str | None = None
    minutes: Count = 60  # For each pack of jobs.
    cpus: Count = 1
    gpus: Annotated[int, Field(ge=0)] | None = None
    memory_gb: Count | None = None
    pack: Count | None = None  # Jobs in each Slurm task.
    options: dict[str, Any] = Field(default_factory=dict)  # Further sbatch options, by their long names.
