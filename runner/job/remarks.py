"""What users are told before a job starts: how its data was read, and which of its weights were loaded."""

import math
from collections.abc import Iterator, Sequence

from runner.config.input import InputSpec
from runner.data.summary import summary_lines
from runner.formats.weights import LoadReport
from runner.graph.nodes import Node, declared_weights
from runner.job.preparation import Job
from runner.phrases import some
from runner.record.wording import shown

Remark = tuple[str, str]  # What it is about, and a line of text.


def remarks_on(job: Job) -> Iterator[Remark]:
    yield from (("data", line) for line in summary_lines(job.describe_data()))
    if kept := list(_inherited(job)):
        yield "data", f"prepared as for the model: {' '.join(kept)}"
    if job.load_report:
        yield from (("weights", line) for line in load_lines(job.load_report, job.nodes))
    if job.differences:
        yield "weights", f"the stack is not the trained one: {some(job.differences)}"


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
