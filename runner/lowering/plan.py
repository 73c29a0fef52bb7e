"""Choosing a lowering for each layer or run of layers, by rule and never by timing, so that results repeat."""

from collections import Counter
from collections.abc import Callable, Sequence

from runner.graph.nodes import Node
from runner.lowering import conv_rules, fixed_rules, layer_rules
from runner.lowering.step import Step, plain_step
from runner.lowering.target import Target

# A rule sees the layers that could be fused from some point on. It returns a step for the first few, or None.
Rule = Callable[[Sequence[Node], Target], Step | None]
RULES: list[Rule] = [*conv_rules.RULES, *layer_rules.RULES, *fixed_rules.RULES]


def plan(nodes: Sequence[Node], target: Target, *, fuse: bool = True) -> list[Step]:
    """With `fuse` off, every layer is a step of its own, so that its output exists."""
    readers = Counter(source for node in nodes for source in node.sources)
    steps: list[Step] = []
    start = 0
    while start < len(nodes):
        end = start + 1
        while fuse and end < len(nodes) and _feeds_only(nodes[end - 1], nodes[end], readers):
            end += 1
        offers = (rule(nodes[start:end], target) for rule in RULES if target.tuned)
        steps.append(next(filter(None, offers), None) or plain_step(nodes[start], target))
        start += len(steps[-1].nodes)
    return steps


def _feeds_only(node: Node, following: Node, readers: Counter[str]) -> bool:
    return following.sources == (node.name,) and readers[node.name] == 1
