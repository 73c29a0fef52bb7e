"""Refusing what cannot be trained, before anything is compiled."""

import math
from collections.abc import Sequence

import numpy as np

from runner.config.experiment import Experiment
from runner.config.training import Train
from runner.data.inputs import Input, Split
from runner.errors import ConfigError, ShapeError
from runner.graph.nodes import Node
from runner.layers.batchnorm import BatchNorm
from runner.tasks.base import Task
from runner.tasks.last_layers import from_squash
from runner.training.batches import TrainBatches


def require_learners(nodes: Sequence[Node]) -> None:
    if not any(node.params for node in nodes):
        raise ConfigError("train.epochs: no layer has weights to learn; add a dense layer, or a conv with filters")
    if not any(node.learns for node in nodes):
        last = next(node for node in reversed(nodes) if node.params)
        raise ConfigError(f"train.epochs: every layer with weights is frozen; add +set.{last.name}.frozen=false")


def require_trainable(experiment: Experiment, source: Input, nodes: Sequence[Node], task: Task) -> None:
    settings = experiment.train
    training, validation = source.training_splits(settings)
    if not task.own_loss and (tail := from_squash(nodes, task.squash)):
        raise ConfigError(f"{tail[0].where}: remove the final {task.squash} for training; the loss applies its own")
    if settings.patience and not validation:
        raise ConfigError("train.patience: early stopping needs a validation split, and there are too few examples")
    for key in ("label_smoothing", "class_weights"):
        if getattr(settings, key) and (task.own_loss or not task.has_classes):
            raise ConfigError(f"train.{key} does not apply to the loss {task.loss_name}")
    batch = TrainBatches(training, settings, experiment.seed, experiment.storage_dtype).size
    for node in nodes:
        if isinstance(node.layer, BatchNorm) and node.learns and batch * math.prod(node.input_shape[:-1]) == 1:
            raise ShapeError(
                f"{node.where}: a batch of one example gives it one value for each channel, which it always normalises "
                "to 0; train on batches of 2 or more (train.batch_size), or remove the layer"
            )


def class_weights(settings: Train, training: Split, task: Task, outputs: int) -> np.ndarray | None:
    """One for each of the last layer's `outputs`."""
    if settings.class_weights is None:
        return None
    if settings.class_weights != "balanced":
        if (count := len(settings.class_weights)) != outputs:
            raise ShapeError(f"train.class_weights has {count} entries, but the last layer has {outputs} outputs")
        return np.array(settings.class_weights)
    assert training.targets
    if task.kind in ("numbers", "image"):
        raise ConfigError("train.class_weights: these targets cannot be counted by class; give a list of weights")
    of_labels, counts = training.targets.counts(), np.zeros(task.classes.units)
    places = task.classes.outputs[: len(of_labels)]
    counts[places[places >= 0]] = of_labels[: len(places)][places >= 0]
    return task.balancing_weights(counts, training.count)[-outputs:]
