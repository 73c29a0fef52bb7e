"""From a spec to a job: its input opened, every shape inferred and its weights checked, without JAX."""

import json
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from runner.config.experiment import Experiment
from runner.config.job_spec import JobSpec
from runner.data.inputs import Input
from runner.data.summary import DataSummary
from runner.errors import ConfigError, ShapeError, dims
from runner.formats.weights import LoadReport, fitting_weights, locate_weights, read_weights
from runner.graph.expansion import expand
from runner.graph.nodes import Node, declared_weights, infer_shapes
from runner.job.differences import stack_differences
from runner.job.fitting import Fitted, open_fitted, size_note
from runner.job.objective import head_size, settle_objective
from runner.job.resources import choose_batch, require_room
from runner.job.signals import refuse_kernels_across_a_signal
from runner.layers.base import Shape
from runner.record.provenance import Entry, files_read
from runner.record.recording import layer_entries
from runner.record.stored_model import Origin, StoredModel
from runner.runtime.job_cache import JobCache
from runner.tasks.base import Task
from runner.tasks.choice import wanted_loss

_OF_THE_OUTPUT = dict.fromkeys(("classes", "outputs", "objective"))


@dataclass
class Job:
    spec: JobSpec
    experiment: Experiment
    input: Input
    input_key: str  # Equal for jobs whose inputs hold the same values.
    graphs: dict[Shape, tuple[Node, ...]]  # One for each size of input.
    origin: Origin | None = None
    weights_file: Path | None = None
    loaded_weights: dict[str, np.ndarray] = field(default_factory=dict)
    load_report: LoadReport | None = None
    differences: list[str] = field(default_factory=list)  # From the trained stack, which `weights_strict` let pass.
    task: Task | None = None
    class_weights: np.ndarray | None = None
    notes: list[str] = field(default_factory=list)  # On how the input was fitted to the model.
    batch: int = 1

    @property
    def nodes(self) -> tuple[Node, ...]:
        """For the first size of input."""
        return next(iter(self.graphs.values()))

    @property
    def train_batch(self) -> int:
        """The examples in a training step, or 0 if the job does not train."""
        train = self.experiment.train
        return min(train.batch_size, self.input.training_splits(train)[0].count) if train.epochs else 0

    def layer_entries(self) -> list[dict[str, Any]]:
        """Shapes and FLOPs are those of the whole input; of its first image if sizes differ."""
        return layer_entries(self.nodes, self.input.count if len(self.graphs) == 1 else 1)

    def describe_data(self) -> DataSummary:
        summary = self.input.describe(self.experiment.train if self.experiment.train.epochs else None)
        return summary | {"notes": [*summary["notes"], *self.notes]}

    def files(self, cache: JobCache) -> list[Entry]:
        return files_read(self.spec.config, self.nodes, self.input, self.weights_file, cache)

    @property
    def saves_output(self) -> bool:
        wanted = self.experiment.save.output
        return self.spec.swept is None if wanted == "auto" else bool(wanted)


def prepare(spec: JobSpec, cache: JobCache) -> Job:
    name = spec.config["weights"]
    model = cache.get("model", name, lambda: StoredModel.behind(name))
    job = prepare_from(model.origin if model else None, spec, cache)
    refuse_kernels_across_a_signal(job.experiment.input, job.input, job.nodes)
    if model and not job.experiment.weights_strict:
        with suppress(ConfigError):  # The stacks are too unlike to compare.
            job.differences = list(stack_differences(model, expand(job.experiment.layers)).values())
    return job


def prepare_from(origin: Origin | None, spec: JobSpec, cache: JobCache) -> Job:
    experiment = Experiment.parse(spec.config)
    expansion = expand(experiment.layers)
    fitted, input_key = _open(spec, experiment, origin, cache)
    source = fitted.input
    if expansion.unsized:  # The run stores the number, so that its folder is a whole model.
        expansion = expand(experiment.layers, classes=head_size(expansion.unsized[0], experiment, source, origin))
        spec = replace(spec, config=spec.config | {"layers": expansion.resolved})
        experiment = Experiment.parse(spec.config)
    links = expansion.links
    notes = [*fitted.notes, origin and size_note(links, source.shapes, origin, strict=origin.binds(experiment))]
    job = Job(
        spec, experiment, source, input_key, {shape: infer_shapes(links, shape) for shape in source.shapes}, origin
    )
    _require_one_set_of_weights(job)
    job.batch = choose_batch(job)
    require_room(job)
    if name := experiment.weights:
        job.weights_file, found = cache.get("weights", name, lambda: (p := locate_weights(name), read_weights(p)))
        job.loaded_weights, job.load_report = fitting_weights(found, job.nodes, strict=experiment.weights_strict)
    job.notes = [note for note in (*notes, settle_objective(job)) if note]
    return job


def _open(spec: JobSpec, experiment: Experiment, origin: Origin | None, cache: JobCache) -> tuple[Fitted, str]:
    # Models that need the same of their input share it.
    needs = origin and [origin.input, origin.facts | _OF_THE_OUTPUT, origin.binds(experiment)]
    loss = wanted_loss(experiment, origin.objective if origin else None)
    key = json.dumps([spec.config["input"], experiment.train.epochs > 0, loss, needs])
    if not (fitted := cache.get("input", key, lambda: open_fitted(experiment, origin, loss))).input.seeded:
        return fitted, key
    key += str(experiment.seed)
    return cache.get("input", key, lambda: open_fitted(experiment, origin, loss)), key


def _require_one_set_of_weights(job: Job) -> None:
    first = {key: weight.shape for key, weight in declared_weights(job.nodes).items()}
    for shape, nodes in job.graphs.items():
        for key, weight in declared_weights(nodes).items():
            if weight.shape != first[key]:
                raise ShapeError(
                    f"inputs of {dims(job.nodes[0].input_shape)} and {dims(shape)} need different shapes of {key}; "
                    "give them one size with input.resize=[h,w], and one depth with input.gray=true"
                )
