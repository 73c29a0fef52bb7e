"""What the terminal shows of a run's gradients."""

from collections.abc import Iterator

import numpy as np

from runner.cli.text import labelled, matrix
from runner.job.single import Run
from runner.record.record import Record
from runner.record.wording import shown
from runner.report.equations import Operand

_MOST_EXAMPLES = 4
_LONGEST_SUM = 200


def backward_walkthrough(run: Run) -> Iterator[str]:
    """For a small input: each gradient from the output down, with the sum that made its largest cell."""
    job = run.job
    if not job.experiment.save.gradients or job.input.count > _MOST_EXAMPLES:
        return
    from runner.report.backpropagation import backpropagation

    assert run.stacks
    x = next(iter(job.input.batches(1, job.experiment.storage_dtype))).values[0]
    equations = backpropagation(job, run.stacks.weights, job.experiment, 0, x)
    if equations and job.input.count > 1:
        yield from (f"Example 0 goes backwards. The saved weights' gradients add up all {job.input.count}.", "")
    for equation in equations:
        first = next(index for index, operand in enumerate(equation.operands) if operand.work)
        for operand in equation.operands[first:]:
            yield from _gradient(operand, f" ({equation.subtitle})" * bool(operand.work))


def _gradient(operand: Operand, remark: str) -> Iterator[str]:
    channels = operand.values.shape[-1]
    for channel in range(channels):
        yield operand.title + remark + f", channel {channel}" * (channels > 1)
        yield from matrix(np.atleast_2d(operand.values[..., channel]).astype(float).tolist())
        if (place := operand.featured) and place[-1] == channel:
            working = operand.explain(place).text
            if len(working) > _LONGEST_SUM:
                working = f"{working[:_LONGEST_SUM].rpartition(' + ')[0]} + ... = {working.rpartition(' = ')[2]}"
            yield f"  at {list(place[:-1])}: {working}"
    yield ""


def gradient_findings(record: Record) -> Iterator[str]:
    if saved := record["gradients"]:
        value = "not finite" if saved["value"] is None else shown(saved["value"])
        yield labelled("gradients", f"of {saved['of']} ({value}): {saved['files']:,} files in gradients/")
        for stem, meaning in saved["renamed"].items():
            yield labelled("", f"{stem}.npy is that of {meaning}, as its own name is taken")
