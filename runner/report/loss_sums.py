"""Where a backward pass starts: the slope of the loss at each output, worked by hand."""

import math

import numpy as np

from runner.graph.nodes import Node
from runner.job.gradients import Objective
from runner.record.wording import shown
from runner.report.backward_sums import gradient_of, planar, result
from runner.report.equations import TIMES, Equation, Operand, Place, Working, term
from runner.tasks.base import Task
from runner.tasks.classification import one_hot


def loss_equation(last: Node, y: np.ndarray, slope: np.ndarray, objective: Objective, index: int) -> Equation:
    operands, task = [Operand("y", "output", planar(y))], objective.task
    if task:
        target = objective.targets(np.array([index]))[0]
        if task.kind in ("classes", "mask"):
            target = one_hot(np.asarray(target), task.classes.units, float)[..., -y.shape[-1] :]
        operands.append(Operand("t", "target", planar(target.reshape(y.shape)), "and"))

    def work(place: Place) -> Working:
        sources = [(operand.letter, place) for operand in operands]
        if task is None:
            return Working("the sum counts each output once: gradient", sources)
        text, value = _textbook_slope(task, y, place, float(operands[1].values[place]))
        if not math.isclose(value / objective.weight, planar(slope)[place], rel_tol=1e-3, abs_tol=1e-7):
            return Working(f"the slope of the loss at {term(planar(y)[place])}", sources)
        return Working(text + f" / {shown(objective.weight)}" * (objective.weight != 1), sources)

    gradient = result(gradient_of(last.name), planar(slope), work)
    return Equation("the start", f"from {objective.name}", [*operands, gradient])


def _textbook_slope(task: Task, y: np.ndarray, place: Place, target: float) -> tuple[str, float]:
    """A guess, to be shown only where it gives the slope that was found."""
    value = float(planar(y)[place])
    if task.squash:
        chance = planar(task.probabilities(y[None])[0][..., -y.shape[-1] :].reshape(y.shape))[place]
        return f"({task.squash} {term(chance)} - {term(target)})", chance - target
    difference = f"({term(value)} - {term(target)})"
    if task.loss_name == "l1":
        return f"sign{difference}", np.sign(value - target)
    return f"2{TIMES}{difference}", 2 * (value - target)
