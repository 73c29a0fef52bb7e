"""From a declared experiment to the spec of its job."""

from dataclasses import replace
from typing import Any

from runner.config.declaration import Declaration
from runner.config.job_spec import JobSpec
from runner.job.inheritance import expand_declared, inherit
from runner.record.finding import named_weights
from runner.record.paths import absolute, map_paths
from runner.record.stored_model import StoredModel
from runner.tasks.choice import loss_name


def resolve_spec(declaration: Declaration, swept: dict[str, Any] | None = None) -> JobSpec:
    """With what it takes over from the run that `weights` names, if it names one."""
    if weights := (experiment := declaration.experiment).weights:
        experiment = experiment.model_copy(update={"weights": named_weights(weights, experiment.out)})
        declaration = replace(declaration, experiment=experiment)
    model = StoredModel.behind(declaration.experiment.weights)
    return own_spec(inherit(declaration, model) if model else declaration, swept)


def own_spec(declaration: Declaration, swept: dict[str, Any] | None = None) -> JobSpec:
    """Validates every setting. Shapes, and the files that give them, are `prepare`'s."""
    experiment = declaration.experiment
    expansion = expand_declared(declaration)
    other_launchers = {"ray", "slurm"} - {experiment.launcher}
    config = experiment.model_dump(mode="json", exclude={"layers", *other_launchers})
    config |= {"layers": expansion.resolved, "set": {}, "blocks": {}, "out": absolute(experiment.out)}
    config["train"]["loss"] = loss_name(experiment.train.loss)
    config = {key: config[key] for key in type(experiment).model_fields if key in config}
    return JobSpec(map_paths(config, absolute), list(declaration.overrides), expansion.changes, swept)
