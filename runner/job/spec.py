"""From a declared experiment to the spec of its job."""

from typing import TYPE_CHECKING, Any

from runner.config.job_spec import JobSpec
from runner.graph.expansion import expand
from runner.record.paths import absolute, map_paths

if TYPE_CHECKING:  # It imports Hydra, which workers do not need.
    from runner.config.declaration import Declaration


def resolve_spec(declaration: "Declaration", swept: dict[str, Any] | None = None) -> JobSpec:
    """Validates every setting. Shapes, and the files that give them, are `prepare`'s."""
    experiment = declaration.experiment
    expansion = expand(experiment.layers, declaration.sets)
    other_launchers = {"ray", "slurm"} - {experiment.launcher}
    config = experiment.model_dump(mode="json", exclude={"layers", *other_launchers})
    config |= {"layers": expansion.resolved, "set": {}, "out": absolute(experiment.out)}
    config = {key: config[key] for key in type(experiment).model_fields if key in config}
    return JobSpec(map_paths(config, absolute), list(declaration.overrides), expansion.changes, swept)
