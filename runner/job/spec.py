"""An order: everything needed to run one experiment, as plain data that can be stored or sent to a worker."""

import json
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from runner.graph.expansion import expand
from runner.job.paths import absolute, map_paths

if TYPE_CHECKING:  # It imports Hydra, which workers do not need.
    from runner.config.declaration import Declaration


@dataclass(frozen=True)
class JobSpec:
    config: dict[str, Any]  # As in config.yaml: every default filled in, `set` applied, paths absolute.
    overrides: list[str] = field(default_factory=list)
    changes: dict[str, list[str]] = field(default_factory=dict)  # The layers that each `set` entry changed.
    swept: dict[str, Any] | None = None  # In a sweep, this job's value of each swept key.

    def to_json(self) -> str:
        """On one line, as the job list stores it."""
        return json.dumps(vars(self), separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str) -> "JobSpec":
        return cls(**json.loads(text))


def resolve_spec(declaration: "Declaration", swept: dict[str, Any] | None = None) -> JobSpec:
    """Validates every setting. Shapes, and the files that give them, are `prepare`'s."""
    experiment = declaration.experiment
    expansion = expand(experiment.layers, declaration.sets)
    other_launchers = {"ray", "slurm"} - {experiment.launcher}
    config = experiment.model_dump(mode="json", exclude={"layers", *other_launchers})
    config |= {"layers": expansion.resolved, "set": {}, "out": absolute(experiment.out)}
    config = {key: config[key] for key in type(experiment).model_fields if key in config}
    return JobSpec(map_paths(config, absolute), list(declaration.overrides), expansion.changes, swept)
