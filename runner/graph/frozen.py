"""Which layers of a stack training has to differentiate, and which give the same output at every step."""

from collections.abc import Sequence
from typing import NamedTuple

from runner.graph.nodes import Node
from runner.layers.dropout import Dropout
from runner.layers.registry import is_import_path


class Parts(NamedTuple):
    backbone: tuple[Node, ...]  # Its output depends on the example alone.
    head: tuple[Node, ...]  # The rest.

    @property
    def features(self) -> list[str]:
        """The outputs that the head reads from outside itself. The stack's input may be one."""
        own = {node.name for node in self.head}
        return list(dict.fromkeys(source for node in self.head for source in node.sources if source not in own))


def acts_in_training(node: Node) -> bool:
    """Whether it learns, tracks statistics or draws at random. That cannot be ruled out of a user's layer."""
    if node.weights:
        return not node.tuning.frozen
    return is_import_path(node.type) or (isinstance(node.layer, Dropout) and node.layer.rate > 0)


def downstream(nodes: Sequence[Node], starts: Sequence[Node]) -> set[str]:
    """The names of `starts` and of all that read them, however indirectly."""
    reached = {node.name for node in starts}
    for node in nodes:
        if not reached.isdisjoint(node.sources):
            reached.add(node.name)
    return reached


def differentiated(nodes: Sequence[Node]) -> set[str]:
    return downstream(nodes, [node for node in nodes if node.learns])


def split_backbone(nodes: Sequence[Node]) -> Parts:
    """A backbone without weights, such as a fixed filter, is not worth a program of its own."""
    changing = downstream(nodes, list(filter(acts_in_training, nodes)))
    backbone = tuple(node for node in nodes if node.name not in changing)
    if not any(node.weights for node in backbone):
        return Parts((), tuple(nodes))
    return Parts(backbone, tuple(node for node in nodes if node.name in changing))
