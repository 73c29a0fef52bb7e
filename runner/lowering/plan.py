"""Choosing a lowering for each layer or run of layers, by rule and never by timing, so that results repeat."""

from collections import Counter
from collections.abc import Callable, Sequence

from runner.graph.nodes import Node
from runner.lowering import batchnorm_rules, concat_rules, conv_rules, fixed_rules, pool_rules
from runner.lowering.step import Step, plain_step
from runner.lowering.target import Target

# A rule sees the layers that could be fused from some point on. It returns a step for the first few, or None.
Rule = Callable[[Sequence[Node], Target], Step | None]
RULES: list[Rule] = [
    *fixed_rules.RULES,
    *conv_rules.RULES,
    *batchnorm_rules.RULES,
    *pool_rules.RULES,
    *concat_rules.RULES,
]
_LONGEST_STEP = 32  # Layers. A limit keeps planning linear in the depth of the stack.


def plan(nodes: Sequence[Node], target: Target, *, fuse: bool = True) -> list[Step]:
    """With `fuse` off, every layer is a step of its own, so that its output exists."""
    readers = Counter(source for node in nodes for source in node.sources)
    steps: list[Step] = []
    start = 0
    while start < len(nodes):
        end, limit = start + 1, min(start + _LONGEST_STEP, len(nodes))
        while fuse and end < limit and nodes[end - 1].name in nodes[end].sources and readers[nodes[end - 1].name] == 1:
            end += 1
        offers = (rule(nodes[start:end], target) for rule in RULES if target.tuned)
        steps.append(next(filter(None, offers), None) or plain_step(nodes[start], target))
        start += len(steps[-1].nodes)
    return steps
