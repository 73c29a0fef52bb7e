"""What users are told before a job starts: how its data was read, which weights were loaded, and what may mislead."""

import math
from collections.abc import Iterator, Sequence

from runner.config.input import InputSpec
from runner.data.summary import summary_lines
from runner.formats.weights import LoadReport
from runner.graph.nodes import Node, declared_weights
from runner.job.preparation import Job
from runner.layers.batchnorm import BatchNorm
from runner.phrases import some
from runner.record.wording import shown

Remark = tuple[str, str]  # What it is about, and a line of text.
_UNSETTLED = 0.05  # The share of a running statistic that is still its starting value.


def remarks_on(job: Job) -> Iterator[Remark]:
    yield from (("data", line) for line in summary_lines(job.describe_data()))
    if kept := list(_inherited(job)):
        yield "data", f"prepared as for the model: {' '.join(kept)}"
    if job.load_report:
        yield from (("weights", line) for line in load_lines(job.load_report, job.nodes))
    if job.differences:
        yield "weights", f"the stack is not the trained one: {some(job.differences)}"
    if job.experiment.train.epochs:
        yield from (("training", line) for line in _unsettled_batchnorm(job))


def _unsettled_batchnorm(job: Job) -> Iterator[str]:
    """Such a net trains well and then predicts badly, which is hard to explain without knowing why."""
    train, loaded = job.experiment.train, job.load_report["loaded"] if job.load_report else ()
    steps = train.epochs * (job.input.training_splits(train)[0].count // job.train_batch)
    fresh = (node for node in job.nodes if node.learns and f"{node.name}.running_mean" not in loaded)
    momenta = [node.layer.momentum for node in fresh if isinstance(node.layer, BatchNorm) and node.layer.momentum]
    if momenta and (left := (1 - min(momenta)) ** steps) > _UNSETTLED:
        yield (
            f"after {steps:,} steps, batchnorm's running statistics will still be {left:.0%} their starting values, "
            "which spoils the scores; raise train.epochs or set.batchnorm.momentum, or lower train.batch_size"
        )


def _inherited(job: Job) -> Iterator[str]:
    for key, value in job.origin.defaults.items() if job.origin else ():
        if value == job.spec.config["input"][key] != InputSpec.model_fields[key].default:
            yield f"input.{key}={shown(value)}"


def load_lines(report: LoadReport, nodes: Sequence[Node]) -> Iterator[str]:
    """None if the file and the stack have the same tensors."""
    loaded, drawn, left_over = report["loaded"], report["drawn"], report["left_over"]
    if drawn or left_over:
        sizes = {key: math.prod(weight.shape) for key, weight in declared_weights(nodes).items()}
        share = sum(sizes[key] for key in loaded) / sum(sizes.values())
        count = f"{len(loaded):,} of {len(loaded) + len(drawn):,}"
        yield f"loaded {count} tensors, {share:.1%} of the values: {some(loaded)}"
    for what, keys in (("drawn afresh", drawn), ("left over in the file", left_over)):
        if keys:
            yield f"{len(keys):,} {what}: {some(keys)}"
