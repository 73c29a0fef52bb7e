"""One small example's backward pass as equations, from the loss down to the input."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from runner.config.compute import Compute
from runner.graph.nodes import Node
from runner.graph.wiring import INPUT, INPUT_NAME
from runner.job.gradients import Objective
from runner.job.preparation import Job
from runner.layers.base import Arrays
from runner.report.backward_sums import Terms, gradient_of, is_printable, layer_equations, summed
from runner.report.equations import MOST_STEPS, Equation, Operand, is_small
from runner.report.loss_sums import loss_equation
from runner.runtime.backward import Backward, Pass


def backpropagation(job: Job, weights: Arrays, compute: Compute, index: int, x: np.ndarray) -> list[Equation]:
    """Example `index`, whose values are `x`, has the share of the loss that it has in the saved gradients."""
    nodes = job.graphs[x.shape]
    if not is_small(x.shape) or len(nodes) > MOST_STEPS:
        return []
    objective = Objective(job)
    backward = Backward(nodes, weights, compute, objective.loss, only=[INPUT, *(node.name for node in nodes)])
    found, last = backward(x[None], objective.targets(np.array([index]))), nodes[-1]
    y, slope = found.outputs[last.name][0], found.of_outputs[last.name][0]
    with np.errstate(all="ignore"):
        start = [loss_equation(last, y, slope, objective, index)] if is_printable(y.shape) else []
        return [*start, *_layers(nodes, weights, found)]


def _layers(nodes: Sequence[Node], weights: Arrays, found: Pass) -> Iterator[Equation]:
    readers = Counter(source for node in nodes for source in node.sources)
    shares = defaultdict[str, list[Operand]](list)
    for node in reversed(nodes):
        if not all(map(is_printable, (*node.input_shapes, node.output_shape))):
            continue
        titles = [gradient_of(source) + f", through {node.name}" * (readers[source] > 1) for source in node.sources]
        inputs = [found.outputs[source][0] for source in node.sources]
        of_weights, of_inputs = layer_equations(node, inputs, node.own(weights), found.of_outputs[node.name][0], titles)
        yield from (*of_weights, *of_inputs)
        for source, equation in zip(node.sources, of_inputs, strict=False):
            shares[source].append(equation.operands[-1])
            if len(shares[source]) == readers[source] > 1:
                yield _joined(source, shares[source])


def _joined(source: str, shares: Sequence[Operand]) -> Equation:
    parts = [replace(share, letter=f"s{n}-", sign="+" * (n > 0), work=None) for n, share in enumerate(shares)]
    shape = parts[0].values.shape
    terms: Terms = {
        place: [([part.values[place]], [(part.letter, place)]) for part in parts] for place in np.ndindex(shape)
    }
    name, total = INPUT_NAME if source == INPUT else source, summed(gradient_of(source), shape, terms)
    return Equation(name, "is read several times, so the gradients add up", [*parts, total])
