"""A job's objective, and the size of a head that follows from it."""

from typing import TYPE_CHECKING

from runner.config.experiment import Experiment
from runner.data.inputs import Input
from runner.data.labels import name_key
from runner.errors import ConfigError
from runner.record.stored_model import Origin
from runner.tasks.choice import Choice
from runner.training.requirements import class_weights, require_learners, require_trainable

if TYPE_CHECKING:
    from runner.job.preparation import Job


def settle_objective(job: "Job") -> str | None:
    """Fills in the job's task and class weights. Returns a note on how its targets are read."""
    experiment, source, nodes = job.experiment, job.input, job.nodes
    training = source.training_splits(experiment.train)[0] if experiment.train.epochs else None
    if training:
        require_learners(nodes)
    choice = Choice(experiment, source, job.graphs, job.origin.objective if job.origin and _keeps_head(job) else None)
    job.task = choice.task()
    if training and job.task:
        require_trainable(experiment, source, nodes, job.task)
        job.class_weights = class_weights(experiment.train, training, job.task, nodes[-1].output_shape[-1])
    return choice.note


def _keeps_head(job: "Job") -> bool:
    """Whether the stack still ends in the layer that the origin trained."""
    head = next((node for node in reversed(job.nodes) if node.params), None)
    return not (head and job.load_report and any(key.startswith(f"{head.name}.") for key in job.load_report["drawn"]))


def head_size(where: str, experiment: Experiment, source: Input, origin: Origin | None) -> int:
    """What `classes` stands for: a trained model's own number, unless the model is to learn other targets."""
    if origin and (outputs := origin.facts.get("outputs")):
        known = set(map(name_key, origin.facts["classes"] or ()))
        knows_all = source.classes and known.issuperset(map(name_key, source.classes))
        if knows_all or experiment.weights_strict or not experiment.train.epochs:
            return outputs
    if source.targets:
        return source.targets.classes or source.target_shapes[source.shapes[0]][-1]
    if experiment.train.epochs:
        source.training_splits(experiment.train)  # Says what the source lacks.
    if not source.classes:
        raise ConfigError(f"{where}: the input has no labels to count classes from; give a number, or input.classes")
    return len(source.classes)
