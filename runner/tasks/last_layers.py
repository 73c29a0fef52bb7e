"""Whether a stack ends in the softmax or sigmoid that a loss would apply itself."""

import math
from collections.abc import Sequence

import numpy as np

from runner.graph.nodes import Node
from runner.layers.activation import Activation, Softmax
from runner.layers.registry import is_import_path


def gives_scores(node: Node) -> bool:
    """Whether its output can be one score per class."""
    return math.prod(node.output_shape) == node.output_shape[-1]


def from_squash(nodes: Sequence[Node], squash: str | None) -> list[Node]:
    """The last `squash` and the layers behind it, if they are built in, learn nothing and merge nothing."""
    by_name, tail = {node.name: node for node in nodes}, [nodes[-1]]
    while squash and _function(node := tail[0]) != squash:
        if node.weights or is_import_path(node.type) or len(node.sources) > 1 or node.sources[0] not in by_name:
            return []
        tail.insert(0, by_name[node.sources[0]])
    return tail if squash else []


def gives_probabilities(nodes: Sequence[Node], squash: str | None) -> bool:
    """Whether the stack ends in `squash`, or in layers behind it that leave its values probabilities."""
    if not (tail := from_squash(nodes, squash)):
        return False
    values = np.random.default_rng(0).normal(size=(1, *tail[0].input_shape))
    for node in tail:
        values = node.layer.reference(values, {})
    return bool(values.min() >= 0 and (np.allclose(values.sum(-1), 1) if squash == "softmax" else values.max() <= 1))


def _function(node: Node) -> str | None:
    if isinstance(node.layer, Softmax):
        return "softmax"
    return node.layer.fn if isinstance(node.layer, Activation) else None
