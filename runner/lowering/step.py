"""A step: a run of layers computed together by one lowering."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from runner.graph.nodes import Node, name_number
from runner.layers.base import Array, Scope
from runner.lowering.target import Target

Tensors = Mapping[str, Array]


@dataclass
class Call:
    """What changes from one call of a plan to the next, besides its input and weights."""

    target: Target
    keys: Array = None
    batch_axis: str | None = None
    updates: dict[str, Array] = field(default_factory=dict)

    def record(self, node: Node, scope: Scope) -> None:
        """The new state that a layer has set."""
        self.updates.update({f"{node.name}.{key}": value for key, value in scope.updates.items()})


@dataclass(frozen=True)
class Step:
    nodes: tuple[Node, ...]
    lowering: str
    run: Callable[[Any, Array, Call], Array]  # (packed weights, input, call) -> the last node's output
    # Work on the weights alone, done once for many inputs. It takes NumPy or JAX arrays.
    pack: Callable[[Tensors], Any] = lambda tensors: None

    def input_from(self, outputs: Mapping[str, Array]) -> Any:
        """What its layers read from earlier steps, in order: an array, or a tuple of several."""
        own = {node.name for node in self.nodes}
        found = tuple(outputs[source] for node in self.nodes for source in node.sources if source not in own)
        return found if len(found) > 1 else found[0]


def own_weights(node: Node, tensors: Tensors, target: Target) -> Tensors:
    own = node.own(tensors)
    return {
        key: value.astype(target.dtype, copy=False) if node.weights[key].trainable else value
        for key, value in own.items()
    }


def apply_in_turn(nodes: Sequence[Node], x: Array, skip: Array | None = None) -> Array:
    """Weightless layers by their own definitions. One that has two sources gets `skip` as well."""
    for node in nodes:
        x = node.layer.apply((x, skip) if node.sources[1:] else x, Scope({}))
    return x


def plain_step(node: Node, target: Target) -> Step:
    """The layer's own definition."""

    def run(weights: Tensors, x: Array, call: Call) -> Array:
        keys = call.keys
        if keys is not None:
            # The keys are random already, so a layer's own can differ by its number alone, with nothing to compile.
            words = jax.random.key_data(keys) ^ np.uint32(name_number(node.name))
            keys = jax.random.wrap_key_data(words, impl=jax.random.key_impl(keys))
        scope = Scope(weights, target.precision, target.train, keys, call.batch_axis)
        y = node.layer.apply(x, scope)
        if y.shape[1:] != node.output_shape:
            raise ValueError(f"{node.where}: apply gives {y.shape[1:]}, but output_shape says {node.output_shape}")
        if len(y) != target.batch:
            raise ValueError(f"{node.where}: apply turns a batch of {target.batch} into one of {len(y)}")
        call.record(node, scope)
        return y.astype(target.dtype)

    return Step((node,), "plain", run, lambda tensors: own_weights(node, tensors, target))
