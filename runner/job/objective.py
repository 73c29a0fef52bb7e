"""What a job's output is read as, and whether its stack can be trained for that."""

import math
from typing import TYPE_CHECKING

import numpy as np

from runner.errors import ConfigError, ShapeError
from runner.layers.batchnorm import BatchNorm
from runner.tasks.class_names import Classes, foreign_classes, model_classes, source_classes
from runner.tasks.classification import Classification, gives_probabilities, gives_scores, require_trainable_scores

if TYPE_CHECKING:
    from runner.job.preparation import Job


def choose_task(job: "Job") -> Classification | None:
    """Classification if it trains, or gives one score per class from loaded weights or for named classes."""
    experiment, last = job.experiment, job.nodes[-1]
    if experiment.train.epochs:
        _require_trainable(job)
        return Classification(_classes_to_train(job), gives_probabilities=False)
    is_flat = len({nodes[-1].output_shape for nodes in job.graphs.values()}) == 1 and gives_scores(last)
    units, known, given = last.output_shape[-1], _known_classes(job), bool(experiment.input.classes)
    if not (is_flat and units > 1 and (experiment.weights or given or known)):
        return None
    labels = np.unique(np.array([], int) if job.input.labels is None else job.input.labels)
    if known:
        classes = model_classes(units, labels, job.input.classes, known, names_given=given)
    else:
        classes = foreign_classes(units, labels, job.input.classes, names_given=given)
    return Classification(classes, gives_probabilities(job.nodes))


def _known_classes(job: "Job") -> list[str] | None:
    """The origin's class names, if the stack still ends in the layer that learnt them."""
    names = job.origin and job.origin.facts["classes"]
    head = next((node for node in reversed(job.nodes) if node.params), None)
    is_new = head and job.load_report and any(key.startswith(f"{head.name}.") for key in job.load_report["drawn"])
    return names if names and not is_new and len(names) <= job.nodes[-1].output_shape[-1] else None


def _classes_to_train(job: "Job") -> Classes:
    """A model keeps its numbering if it knows all the classes. Otherwise the outputs are learnt anew."""
    last, names = job.nodes[-1], job.input.classes
    splits = [split.labels for split in job.input.training_splits(job.experiment.train) if split]
    labels, units = np.unique(np.concatenate([np.asarray(job.input.labels), *splits])), last.output_shape[-1]
    if known := _known_classes(job):
        classes = model_classes(units, labels, names, known, names_given=bool(job.experiment.input.classes))
        if (classes.outputs[labels] >= 0).all():
            return classes
    if labels[-1] >= units:
        raise ShapeError(
            f"{last.where}: its {units} outputs stand for labels 0 to {units - 1}, but the labels run from {labels[0]} "
            f"to {labels[-1]}; give it {labels[-1] + 1} outputs" + ("" if names else ", or number the labels from 0")
        )
    return source_classes(units, labels, names)


def _require_trainable(job: "Job") -> None:
    training, _ = job.input.training_splits(job.experiment.train)
    if not any(node.params for node in job.nodes):
        raise ConfigError("train.epochs: no layer has weights to learn; add a dense layer, or a conv with filters")
    require_trainable_scores(job.nodes)
    batch = min(job.experiment.train.batch_size, training.count)
    for node in job.nodes:
        if isinstance(node.layer, BatchNorm) and batch * math.prod(node.input_shape[:-1]) == 1:
            raise ShapeError(
                f"{node.where}: a batch of one example gives it one value for each channel, which it always normalises "
                "to 0; train on batches of 2 or more (train.batch_size), or remove the layer"
            )
