"""Running some of a stack's layers: a frozen backbone, or the head that learns on top of it."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax

from runner.graph.frozen import acts_in_training, differentiated
from runner.graph.nodes import Node
from runner.graph.wiring import INPUT
from runner.layers.base import Array
from runner.lowering.plan import plan
from runner.lowering.step import Call, Step, Tensors
from runner.lowering.target import Target
from runner.runtime.compiler import compile_function
from runner.runtime.execute import Loss, Measure, differentiate, pack, run_steps
from runner.runtime.sharding import Shards
from runner.runtime.stack import Stack

Features = Mapping[str, Array]  # Layers' outputs, by name.


def feature_types(stack: Stack, names: Sequence[str], batch: int, sharding: Any) -> dict[str, jax.ShapeDtypeStruct]:
    shapes = {INPUT: stack.nodes[0].input_shape} | {node.name: node.output_shape for node in stack.nodes}
    dtype = stack.compute.storage_dtype
    return {name: jax.ShapeDtypeStruct((batch, *shapes[name]), dtype, sharding=sharding) for name in names}


def _plan_part(stack: Stack, nodes: Sequence[Node], targets: Sequence[Target]) -> list[Step]:
    """Fuses only layers that share a target, and none whose output the rest of the stack reads."""
    readers = Counter(source for node in stack.nodes for source in node.sources)
    runs: list[tuple[Target, list[Node]]] = []
    for node, target in zip(nodes, targets, strict=True):
        if not runs or runs[-1][0] != target or readers[runs[-1][1][-1].name] > 1:
            runs.append((target, []))
        runs[-1][1].append(node)
    return [step for target, run in runs for step in plan(run, target)]


def _training_targets(nodes: Sequence[Node], target: Target) -> Iterator[Target]:
    """Frozen layers run as in inference. One that is the same either way follows the one before, to fuse with it."""
    learning, train = differentiated(nodes), False
    for node in nodes:
        train = acts_in_training(node) or (train and not node.weights)
        yield replace(target, train=train, gradient=node.name in learning)


def head_gradient(stack: Stack, head: Sequence[Node], loss: Loss, measure: Measure, batch: int) -> Callable[..., Any]:
    """Like `Stack.gradient`, from features, and with the sum of `measure` last. Frozen tensors go among the state."""
    shards = stack.shards(batch)
    target = stack.target(shards.size, train=True)
    steps = _plan_part(stack, head, list(_training_targets(head, target)))
    on_shard = partial(differentiate, steps, target, loss, measure, shards)

    def function(params: Tensors, state: Tensors, features: Features, labels: Any, key: Array) -> Any:
        return shards.reduce(on_shard, (params, state), (features, labels, jax.random.split(key, batch)))

    return function


class Part:
    """Inference from the features `inputs` to those of `outputs`. Use it inside `Stack.numerics()`."""

    def __init__(
        self, stack: Stack, nodes: Sequence[Node], inputs: Sequence[str], outputs: Sequence[str], shards: Shards
    ) -> None:
        batch = shards.batch
        target, dtype = stack.target(batch), stack.compute.storage_dtype
        self._steps = _plan_part(stack, nodes, [target] * len(nodes))
        self._everywhere, split = shards.shardings

        def forward(packed: Any, features: Features) -> Features:
            found = {**features, **run_steps(self._steps, packed, dict(features), Call(target))}
            return {name: found[name].astype(dtype) for name in outputs}

        self._forward, self._inputs = forward, feature_types(stack, inputs, batch, split)
        self._compile = partial(compile_function, compute=stack.compute, out_shardings=split)
        self._compiled: Any = None

    def with_weights(self, tensors: Tensors) -> Callable[[Features], Features]:
        packed = jax.device_put(pack(self._steps, tensors), self._everywhere)
        self._compiled = self._compiled or self._compile(self._forward, packed, self._inputs)
        return partial(self._compiled.call, packed)
