"""Layers with their shapes known: the form that planning, checking, recording and export all read."""

import hashlib
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from runner.errors import ConfigError
from runner.graph.wiring import INPUT, Link
from runner.layers.base import Arrays, Footprint, Layer, Shape, Weight

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Node(Link):
    """Shapes and FLOPs are those of one example."""

    input_shapes: tuple[Shape, ...]
    output_shape: Shape
    weights: dict[str, Weight]
    flops: int
    receptive_field: tuple[int, ...]  # Along each spatial axis of the stack's input.

    @property
    def input_shape(self) -> Shape:
        """Of its only input, or its first."""
        return self.input_shapes[0]

    @property
    def params(self) -> int:
        return sum(math.prod(weight.shape) for weight in self.weights.values() if weight.trainable)

    @property
    def learns(self) -> bool:
        return self.params > 0 and not self.tuning.frozen

    def own(self, tensors: Mapping[str, T]) -> dict[str, T]:
        """This layer's part of a stack's tensors, under the layer's own names for them."""
        return {key: tensors[f"{self.name}.{key}"] for key in self.weights}

    def input_from(self, outputs: Mapping[str, Any]) -> Any:
        """The layer's input, given earlier outputs by name: an array, or a tuple if it has several sources."""
        found = tuple(outputs[source] for source in self.sources)
        return found if len(found) > 1 else found[0]


def infer_shapes(links: Sequence[Link], shape: Shape) -> tuple[Node, ...]:
    """Infer every shape from that of one input example. Raises ShapeError naming the layer that does not fit."""
    shapes = {INPUT: tuple(shape)}
    fields = {INPUT: [Footprint()] * (len(shape) - 1)}  # Each layer's footprint on the stack's input.
    nodes = []
    for link in links:
        given = tuple(shapes[source] for source in link.sources)
        try:
            layer = link.layer.for_input(given[0])
            shapes[link.name] = output = tuple(layer.output_shape(*given))
        except ConfigError as error:
            raise type(error)(f"{link.where}: {error}") from None
        # The largest source first: a merge spreads the others over its cells.
        sources = sorted(link.sources, key=lambda source: -math.prod(shapes[source][:-1]))
        fields[link.name] = _field(layer, shapes[sources[0]], [fields[source] for source in sources])
        facts = (given, output, layer.weights(given[0]), layer.flops(*given), tuple(f.span for f in fields[link.name]))
        nodes.append(Node(link.name, link.type, layer, link.sources, link.where, *facts, tuning=link.tuning))
    return tuple(nodes)


def _field(layer: Layer, shape: Shape, sources: Sequence[list[Footprint]]) -> list[Footprint]:
    """The layer's footprint on the stack's input, from those of its sources."""
    joined = [Footprint(max(each.span for each in axis), axis[0].step) for axis in zip(*sources, strict=True)]
    if len(own := layer.footprint(shape)) != len(joined):  # It is flat or reshaped, so it has seen everything.
        return joined
    return [
        Footprint(math.ceil(below.span + (span - 1) * below.step), below.step * step)
        for below, (span, step) in zip(joined, own, strict=True)
    ]


def declared_weights(nodes: Sequence[Node]) -> dict[str, Weight]:
    """Every tensor of the stack under PyTorch's key for it, such as `conv1.weight`."""
    return {f"{node.name}.{key}": weight for node in nodes for key, weight in node.weights.items()}


def name_number(name: str) -> int:
    """A stable 32-bit number for a name, so that a layer's random draws do not depend on its neighbours."""
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:4])


def initial_weights(nodes: Sequence[Node], seed: int, given: Arrays | None = None) -> dict[str, np.ndarray]:
    """`given`, and seeded draws for the rest."""
    weights = dict(given or {})
    for key, weight in declared_weights(nodes).items():
        if key not in weights:
            weights[key] = weight.init(np.random.default_rng([seed, name_number(key)]), weight.shape)
    return weights


def reference_outputs(nodes: Sequence[Node], weights: Arrays, x: np.ndarray) -> Iterator[tuple[Node, np.ndarray]]:
    """Each layer's output, worked out in float64 without JAX."""
    outputs = {INPUT: np.asarray(x, np.float64)}
    last_reader = {source: node for node in nodes for source in node.sources}
    for node in nodes:
        own = {key: np.asarray(value, np.float64) for key, value in node.own(weights).items()}
        with np.errstate(all="ignore"):
            outputs[node.name] = node.layer.reference(node.input_from(outputs), own)
        yield node, outputs[node.name]
        outputs = {name: value for name, value in outputs.items() if last_reader.get(name, node) is not node}
