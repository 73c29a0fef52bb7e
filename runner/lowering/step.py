"""A step: a run of layers computed together by one lowering."""

from collections.abc import Callable, Mapping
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


@dataclass(frozen=True)
class Step:
    nodes: tuple[Node, ...]
    lowering: str
    run: Callable[[Any, Array, Call], Array]  # (packed weights, input, call) -> the last node's output
    # Work on the weights alone, done once for many inputs. It takes NumPy or JAX arrays.
    pack: Callable[[Tensors], Any] = lambda tensors: None
    examples: float = 0  # How many one core should give it at a time, if it matters.


def own_weights(node: Node, tensors: Tensors, target: Target) -> Tensors:
    own = node.own(tensors)
    return {key: value.astype(target.dtype) if node.weights[key].trainable else value for key, value in own.items()}


def layer_step(node: Node, target: Target, lowering: str, apply: Callable[[Array, Scope], Array]) -> Step:
    """One layer, computed by a function with the contract of `Layer.apply`."""

    def run(weights: Tensors, x: Array, call: Call) -> Array:
        keys = call.keys
        if keys is not None:
            # The keys are random already, so a layer's own can differ by its number alone, with nothing to compile.
            words = jax.random.key_data(keys) ^ np.uint32(name_number(node.name))
            keys = jax.random.wrap_key_data(words, impl=jax.random.key_impl(keys))
        scope = Scope(weights, target.precision, target.train, keys, call.batch_axis)
        y = apply(x, scope)
        if y.shape[1:] != node.output_shape:
            raise ValueError(f"{node.where}: apply gives {y.shape[1:]}, but output_shape says {node.output_shape}")
        call.updates.update({f"{node.name}.{key}": value for key, value in scope.updates.items()})
        return y.astype(target.dtype)

    return Step((node,), lowering, run, lambda tensors: own_weights(node, tensors, target))


def plain_step(node: Node, target: Target) -> Step:
    """The layer's own definition."""
    return layer_step(node, target, "plain", node.layer.apply)
