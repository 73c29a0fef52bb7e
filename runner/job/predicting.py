"""Jobs that take their model from a run folder: `predict`, and the run itself once more."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from runner.config.composition import Library
from runner.config.declaration import Declaration, declare, draft
from runner.config.interpolation import literal
from runner.config.overrides import Axis, Override
from runner.errors import ConfigError
from runner.job.preparation import Job, prepare, prepare_from
from runner.job.spec import own_spec, resolve_spec
from runner.record.record import Record
from runner.record.stored_model import Origin, StoredModel
from runner.record.trained_on import INHERITED
from runner.runtime.job_cache import JobCache

_NOT_FOR_PREDICT = ("experiment", "stack", "weights", "train", "sweep", "launcher", "workers", "ray", "slurm")


def prediction_job(model: StoredModel, overrides: Sequence[Override | Axis], cache: JobCache) -> Job:
    """`overrides` hold `input.source`. Where and how the model's run was computed and timed is not carried over."""
    fixed = [item for item in overrides if isinstance(item, Override)]
    for item in overrides:
        if item not in fixed or item.key.partition(".")[0] in _NOT_FOR_PREDICT:
            raise ConfigError(
                f"{item.key}: predict runs the run's own model, once; "
                "to train it further or to sweep, choose an experiment and add weights=RUN"
            )
    model.require_own_files()
    config = model.experiment.model_dump(
        mode="json", include={"layers", "weights", "weights_strict", "seed", "dtype", "precision"}
    )
    config["name"] = model.experiment.name.removesuffix("_predict") + "_predict"
    config |= {"input": model.origin.defaults, "timing": {"repeats": 0}}
    if (objective := model.origin.objective) and objective["levels"] and len(model.record["output"]["shape"]) == 4:
        config["save"] = {"images": objective["reading"] != "bce"}  # It was trained to give pictures.
    config |= {"weights": str(model.folder), "weights_strict": True} if model.is_trained else {}
    declaration = declare(draft(Library(), fixed, literal(config)), list(map(str, fixed)))
    origin = replace(model.origin, exact="weights_strict" not in declaration.typed)
    return prepare_from(origin, own_spec(declaration), cache)


def prepare_again(declaration: Declaration, folder: Path, record: Record, cache: JobCache) -> Job:
    """A recorded run's job. It knows of its weights what it knew then, wherever their own run is by now."""
    if "weights" in declaration.typed:
        return prepare(resolve_spec(declaration), cache)
    if not record["layers"]:  # It ended before it had recorded anything.
        return prepare(own_spec(declaration), cache)
    recorded = (record["model"] or {}).get("origin")
    origin = recorded and Origin(**recorded | {"trained_on": str(folder.absolute() / INHERITED)})
    job = prepare_from(origin, own_spec(declaration), cache)
    job.differences = (record["weights"] or {}).get("differences", [])
    return job
