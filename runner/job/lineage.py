"""What a run records so that it can be the model of later ones."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from runner.job.preparation import Job
from runner.record.record import Record
from runner.record.stored_model import ModelFacts, Origin, recorded_peak
from runner.record.trained_on import (
    INHERITED,
    OWN,
    Training,
    has_fingerprints,
    read_trainings,
    trainings_behind,
    write_trainings,
)


def model_section(job: Job, record: Record) -> dict[str, Any]:
    source, settings, stored = job.input, job.experiment.input, job.input.stored_shapes
    facts = ModelFacts(
        classes=list(job.task.classes.names) if job.task and job.task.has_classes and job.task.classes.names else None,
        input_shape=list(job.nodes[0].input_shape),
        stored_shape=list(stored[0]) if len(stored) == 1 else None,
        pixels=None,
        peak=None,
        outputs=job.nodes[-1].output_shape[-1],
        objective=job.task.as_recorded() if job.task else None,
    )
    if job.origin and not job.experiment.train.epochs and job.origin.has_settings(settings, "mean", "std"):
        facts["pixels"], facts["peak"] = job.origin.facts["pixels"], job.origin.facts["peak"]
    elif source.value_range and (job.experiment.weights or job.experiment.train.epochs):
        facts["pixels"], facts["peak"] = True, 1.0
    elif job.experiment.train.epochs:
        facts["pixels"], facts["peak"] = False, recorded_peak(record, settings)
    return {"facts": facts, "origin": job.origin and asdict(job.origin)}


def store_trainings(job: Job, folder: Path) -> None:
    """The fingerprints of the examples that the job's weights were trained on before, and will be now."""
    if job.experiment.train.epochs:
        write_trainings(folder / OWN, [Training.on(job.input, job.experiment.train)])
    if job.origin and not (folder / INHERITED).exists() and (earlier := _earlier_trainings(job, job.origin)):
        write_trainings(folder / INHERITED, earlier)


def _earlier_trainings(job: Job, origin: Origin) -> list[Training]:
    if origin.trained_on and (kept := read_trainings(Path(origin.trained_on))):
        return kept
    # Working them out for an older run reads its dataset, which only a job with targets has a use for.
    if not job.input.targets and not has_fingerprints(Path(origin.run)):
        return []
    return trainings_behind(Path(origin.run), job.spec.config["input"]["source"])
