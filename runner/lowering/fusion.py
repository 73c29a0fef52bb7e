"""Matching the layers that one step may compute together."""

from collections.abc import Callable, Sequence

from runner.graph.nodes import Node
from runner.layers.merge import Add
from runner.lowering.cpu.epilogue import Nonlinearity
from runner.lowering.target import Target


class Chain:
    """Layers of which each feeds the next and nothing else. A rule takes them from the front, as far as it can."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self._nodes, self._count = nodes, 0

    @property
    def taken(self) -> tuple[Node, ...]:
        return tuple(self._nodes[: self._count])

    def take(self, test: Callable[[Node], object]) -> Node | None:
        """The next layer, if it passes the test."""
        if self._count == len(self._nodes) or not test(self._nodes[self._count]):
            return None
        self._count += 1
        return self._nodes[self._count - 1]

    def take_type(self, *types: type) -> Node | None:
        """Not a subclass, which may compute anything."""
        return self.take(lambda node: type(node.layer) in types)

    def skip(self) -> Node | None:
        """The addition of one other array of the same shape."""
        return self.take(lambda node: type(node.layer) is Add and node.input_shapes == (node.output_shape,) * 2)

    def activations(self, test: Callable[[Nonlinearity], bool] = lambda _: True) -> tuple[Nonlinearity, ...]:
        """A run of those that kernels can compute, for as long as they pass the test."""
        found = []
        for node in self._nodes[self._count :]:
            if (function := Nonlinearity.of(node.layer)) is None or not test(function):
                break
            found.append(function)
        self._count += len(found)
        return tuple(found)

    def activations_for(self, target: Target, *, keeping_order: bool = False) -> tuple[Nonlinearity, ...]:
        """The activations to fuse. A gradient keeps only the output, so it allows one whose output tells its slope."""
        if not target.gradient:
            return self.activations(lambda function: function.keeps_order or not keeping_order)
        found = self.activations(lambda function: function.has_pullback)
        self._count -= len(found[1:])
        return found[:1]
