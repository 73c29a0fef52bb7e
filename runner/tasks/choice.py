"""Which objective a job has: from `train.loss`, its targets, and the run that its weights come from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from runner.config.experiment import Experiment
from runner.data.inputs import Input
from runner.errors import ConfigError, ShapeError, brief, offer
from runner.graph.nodes import Node
from runner.layers.base import Shape
from runner.layers.registry import is_import_path
from runner.tasks.base import Objective, Task
from runner.tasks.binary import OneAgainstRest
from runner.tasks.class_names import Classes, column_classes, foreign_classes, model_classes, source_classes
from runner.tasks.classification import Classification
from runner.tasks.last_layers import gives_probabilities, gives_scores
from runner.tasks.metrics import TASKS
from runner.tasks.own_loss import LossOnly, OwnLoss

AUTO = "auto"
_LOSSES = list(dict.fromkeys(name for task in TASKS for name in task.loss_names))
_USUAL_LOSS = {
    "classes": "cross_entropy",
    "mask": "cross_entropy",
    "multilabel": "bce",
    "numbers": "mse",
    "image": "mse",
}
_IN_WORDS = {"classes": "class labels", "mask": "masks", "multilabel": "rows of labels", "image": "images"}
_ALIASES = {
    "ce": "cross_entropy",
    "crossentropy": "cross_entropy",
    "binary_cross_entropy": "bce",
    "mae": "l1",
    "l2": "mse",
}


def loss_name(written: str) -> str:
    name = _ALIASES.get(written, written)
    if name not in (AUTO, *_LOSSES) and not is_import_path(name):
        raise ConfigError(
            f"train.loss: {brief(written)} is not valid; {offer(written, [AUTO, *_LOSSES])}, "
            "or the import path of your own"
        )
    return name


def wanted_loss(experiment: Experiment, model: Objective | None) -> str:
    """A model that is only evaluated keeps its own."""
    is_inherited = model and experiment.train.loss == AUTO and not experiment.train.epochs
    return model["loss"] if model and is_inherited else experiment.train.loss


@dataclass
class Choice:
    """`model` is the objective that the last layer's weights were trained for."""

    experiment: Experiment
    source: Input
    graphs: Mapping[Shape, Sequence[Node]]
    model: Objective | None
    note: str | None = None

    def __post_init__(self) -> None:
        self._nodes = next(iter(self.graphs.values()))
        self._last, self._trains = self._nodes[-1], self.experiment.train.epochs > 0
        self._loss = wanted_loss(self.experiment, self.model)
        self._known = self.model and self.model["names"]
        self._names_given = bool(self.experiment.input.classes)

    def task(self) -> Task | None:
        """None if the output is just an array. Targets that nobody asked to use need not fit it."""
        experiment, targets = self.experiment, self.source.targets
        is_asked = self._trains or experiment.input.target is not None or experiment.train.loss != AUTO
        is_model = bool(experiment.weights or self._names_given or self.model)
        if not (is_asked or is_model or experiment.save.gradients):
            return None
        try:
            task = self._for_targets(targets.kind) if targets else None
        except ShapeError as error:
            if is_asked:
                raise
            task, self.note = None, f"the targets are not scored: {error}" if self.model else None
        task = task or (self._without_targets() if is_asked or is_model else None)
        if task is None:
            return None
        self.note = self.note or task.classes.note
        return replace(task, gives_probabilities=gives_probabilities(self._nodes, task.squash))

    def _for_targets(self, kind: str) -> Task:
        source, loss = self.source, self._loss
        levels = source.target_range if kind == "image" else None
        try:
            task = replace(self._built_in(kind), loss_name=loss) if is_import_path(loss) else self._built_in(kind)
        except ShapeError as error:
            if not is_import_path(self.experiment.train.loss):
                raise ShapeError(f"{self._last.where}: {error}") from None
            task = LossOnly(loss, kind, Classes(self._last.output_shape[-1], None, np.zeros(0, int)))
        if is_import_path(self.experiment.train.loss):
            has_numbers = kind in Classification.kinds
            own = OwnLoss.named(loss, reshapes=not has_numbers and not isinstance(task, LossOnly))
            target = source.target_shapes[self._nodes[0].input_shape]
            own.require_fit(self._last.output_shape, target, np.int32 if has_numbers else np.float32)
            task = replace(task, own_loss=own)
        return replace(task, levels=levels, peak=source.white if kind == "image" else 1.0)

    def _built_in(self, kind: str) -> Task:
        targets, outputs = self.source.targets, self._last.output_shape[-1]
        assert targets
        usual = "bce" if kind in Classification.kinds and (outputs, targets.classes) == (1, 2) else _USUAL_LOSS[kind]
        loss = self._loss if self._loss in _LOSSES else usual
        if not (cls := _task_type(loss, kind)):
            raise ShapeError(f"{loss} cannot learn {_IN_WORDS.get(kind, kind)}; set train.loss={usual}")
        for shape, nodes in self.graphs.items():
            cls.require_fit(nodes[-1].output_shape, self.source.target_shapes[shape])
        if issubclass(cls, Classification):
            classes = self._classes(_units(cls, outputs), self._labels())
            return cls(loss, kind, classes, is_scored=bool((classes.outputs >= 0).any()))
        width = self.source.target_shapes[self._nodes[0].input_shape][-1]
        return cls(loss, kind, column_classes(width, targets.names, self._known, learns=self._trains))

    def _labels(self) -> np.ndarray:
        """The class numbers that may occur."""
        source = self.source
        if source.labels is None:
            return np.arange((source.targets and source.targets.classes) or 0)
        splits = source.training_splits(self.experiment.train) if self._trains else ()
        return np.unique(np.concatenate([source.labels, *(split.labels for split in splits if split)]))

    def _classes(self, units: int, labels: np.ndarray) -> Classes:
        """In training, a model keeps its numbering if it knows all the classes. Otherwise they are learnt anew."""
        names, known = self.source.classes, self._known
        if known and len(known) <= units:
            classes = model_classes(units, labels, names, known, names_given=self._names_given)
            if not self._trains or (classes.outputs[labels] >= 0).all():
                return classes
        elif not self._trains and units > 1 and self.source.labels is not None:
            return foreign_classes(units, labels, names, names_given=self._names_given)
        if labels[-1] >= units:
            raise ShapeError(
                f"its {units} outputs stand for labels 0 to {units - 1}, but the labels run from {labels[0]} "
                f"to {labels[-1]}; give it {labels[-1] + 1} outputs"
                + ("" if names else ", or number the labels from 0")
            )
        return source_classes(units, labels, names)

    def _without_targets(self) -> Task | None:
        is_flat = all(gives_scores(nodes[-1]) for nodes in self.graphs.values())
        model, outputs = self.model, self._last.output_shape[-1]
        if model and self._loss == model["loss"]:
            loss, kind = model["reading"], model["kind"]
        else:
            loss = self._loss if self._loss != AUTO else "cross_entropy" if is_flat else None
            kinds = ("classes", "mask") if loss == "cross_entropy" else ("multilabel", "image")
            kind = kinds[not is_flat]
        cls = _task_type(loss, kind)
        if (
            not (loss and cls)
            or (not is_flat and kind not in ("mask", "image"))
            or (cls is Classification and outputs == 1)
        ):
            return None
        units, given = _units(cls, outputs), self.source.classes if self._names_given else None
        known, nothing = self._known if len(self._known or ()) <= units else None, np.zeros(0, int)
        if known:
            classes = model_classes(units, nothing, given, known, names_given=self._names_given)
        else:
            classes = Classes(units, given, nothing)
        levels = model and model["levels"] and tuple(map(np.array, model["levels"]))
        return cls(loss, kind, classes, is_scored=False, levels=levels or None)


def _task_type(loss: str | None, kind: str) -> type[Task] | None:
    return next((task for task in TASKS if loss in task.loss_names and kind in task.kinds), None)


def _units(cls: type[Task], outputs: int) -> int:
    """How many classes or values so many outputs stand for."""
    return max(outputs, 2) if cls is OneAgainstRest else outputs
