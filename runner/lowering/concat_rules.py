"""Concatenation on a CPU, where the stock one is slow on few channels."""

from collections.abc import Sequence

from runner.graph.nodes import Node
from runner.layers.base import Array, Scope
from runner.layers.merge import Concat
from runner.lowering.cpu.columns import Join
from runner.lowering.cpu.derivatives import differentiated_as
from runner.lowering.step import Step
from runner.lowering.target import Target


def concat(nodes: Sequence[Node], target: Target) -> Step | None:
    node, cpu = nodes[0], target.exact_cpu
    if cpu is None or type(node.layer) is not Concat or len({shape[:-1] for shape in node.input_shapes}) > 1:
        return None

    def stock(*parts: Array) -> Array:
        return node.layer.apply(parts, Scope({}))

    join = Join(cpu, (target.batch, *node.output_shape), tuple(shape[-1] for shape in node.input_shapes))
    return Step((node,), "join", lambda weights, parts, call: differentiated_as(stock, join)(*parts))


RULES = [concat]
