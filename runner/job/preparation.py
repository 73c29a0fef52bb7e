"""From a spec to a job: its input opened, every shape inferred and its weights checked, without JAX."""

import json
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from runner.config.experiment import Experiment
from runner.config.job_spec import JobSpec
from runner.data.inputs import Input, open_input
from runner.errors import ConfigError, ShapeError, dims
from runner.formats.weights import fitting_weights, locate_weights, read_weights
from runner.graph.expansion import expand
from runner.graph.nodes import Node, declared_weights, infer_shapes
from runner.job.resources import choose_batch, require_room
from runner.layers.activation import Softmax
from runner.layers.base import Shape
from runner.record.provenance import Entry, files_read
from runner.record.recording import layer_entries
from runner.runtime.job_cache import JobCache


@dataclass
class Job:
    spec: JobSpec
    experiment: Experiment
    input: Input
    input_key: str  # Equal for jobs whose inputs hold the same values.
    graphs: dict[Shape, tuple[Node, ...]]  # One for each size of input.
    weights_file: Path | None = None
    loaded_weights: dict[str, np.ndarray] = field(default_factory=dict)
    batch: int = 1

    @property
    def nodes(self) -> tuple[Node, ...]:
        """For the first size of input."""
        return next(iter(self.graphs.values()))

    def layer_entries(self) -> list[dict[str, Any]]:
        """Shapes and FLOPs are those of the whole input; of its first image if sizes differ."""
        return layer_entries(self.nodes, self.input.count if len(self.graphs) == 1 else 1)

    def files(self, cache: JobCache) -> list[Entry]:
        return files_read(self.spec.config, self.nodes, self.input.files, self.weights_file, cache)

    @property
    def saves_output(self) -> bool:
        wanted = self.experiment.save.output
        return self.spec.swept is None if wanted == "auto" else bool(wanted)


def prepare(spec: JobSpec, cache: JobCache) -> Job:
    experiment = Experiment.parse(spec.config)
    links = expand(experiment.layers).links
    source, input_key = _open(spec, experiment, cache)
    job = Job(spec, experiment, source, input_key, {shape: infer_shapes(links, shape) for shape in source.shapes})
    _require_one_set_of_weights(job)
    job.batch = choose_batch(job)
    require_room(job)
    if experiment.train.epochs:
        _require_trainable(job)
    if name := experiment.weights:
        job.weights_file, found = cache.get("weights", name, lambda: (p := locate_weights(name), read_weights(p)))
        job.loaded_weights = fitting_weights(found, job.nodes, strict=experiment.weights_strict)
    return job


def _open(spec: JobSpec, experiment: Experiment, cache: JobCache) -> tuple[Input, str]:
    training = experiment.train.epochs > 0
    key = json.dumps([spec.config["input"], training])

    def open_with_seed() -> Input:
        return open_input(experiment.input, experiment.seed, training=training)

    if not (source := cache.get("input", key, open_with_seed)).seeded:
        return source, key
    key += str(experiment.seed)
    return cache.get("input", key, open_with_seed), key


def _require_one_set_of_weights(job: Job) -> None:
    first = {key: weight.shape for key, weight in declared_weights(job.nodes).items()}
    for shape, nodes in job.graphs.items():
        for key, weight in declared_weights(nodes).items():
            if weight.shape != first[key]:
                raise ShapeError(
                    f"inputs of {dims(job.nodes[0].input_shape)} and {dims(shape)} need different shapes of {key}; "
                    "give them one size with input.resize=[h,w], and one depth with input.gray=true"
                )


def _require_trainable(job: Job) -> None:
    split, last = job.input.training(), job.nodes[-1]
    if split is None or job.input.labels is None:
        raise ConfigError(
            "train.epochs: training needs labelled input, such as digits, a folder of class folders or an npz with x, y"
        )
    if isinstance(last.layer, Softmax):
        raise ConfigError(f"{last.where}: remove the final softmax for training; the loss applies its own")
    if not any(node.params for node in job.nodes):
        raise ConfigError("train.epochs: no layer has weights to learn; add a dense layer, or a conv with filters")
    if math.prod(last.output_shape) != last.output_shape[-1]:
        raise ShapeError(
            f"{last.where}: training needs one score per class, but it gives {dims(last.output_shape)}; "
            "end with dense or global_pool"
        )
    low = min(int(labels.min()) for labels in (split.labels, job.input.labels))
    high = max(int(labels.max()) for labels in (split.labels, job.input.labels))
    if low < 0 or high >= (units := last.output_shape[-1]):
        raise ShapeError(
            f"{last.where}: its {units} outputs stand for labels 0 to {units - 1}, but the labels run from {low} to "
            f"{high}; give it {high + 1} outputs, or number the labels from 0"
        )
    held_out = job.experiment.train.held_out(len(split.labels))
    if len(split.labels) - held_out < 1:
        raise ConfigError(f"train.validation: it leaves none of the {len(split.labels)} training examples to train on")
