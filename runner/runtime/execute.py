"""Running a plan, forwards or for its gradient."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from runner.graph.wiring import INPUT
from runner.layers.base import Array, widened
from runner.lowering.step import Call, Step, Tensors
from runner.lowering.target import Target
from runner.runtime.sharding import Shards

Loss = Callable[[Array, Any], Array]


def pack(steps: Sequence[Step], tensors: Tensors) -> list[Any]:
    return [step.pack(tensors) for step in steps]


def run_steps(steps: Sequence[Step], packed: Sequence[Any], x: Array, call: Call) -> dict[str, Array]:
    """Each step's output, under the name of its last layer. `x` is the input, or earlier layers' outputs by name."""
    given = x if isinstance(x, dict) else {INPUT: x}
    outputs = {name: value.astype(call.target.dtype) for name, value in given.items()}
    for step, weights in zip(steps, packed, strict=True):
        with jax.named_scope(step.nodes[0].name):
            outputs[step.nodes[-1].name] = step.run(weights, step.input_from(outputs), call)
    return {name: value for name, value in outputs.items() if name not in given}


def last_output(steps: Sequence[Step], packed: Sequence[Any], x: Array, call: Call) -> Array:
    return run_steps(steps, packed, x, call)[steps[-1].nodes[-1].name]


def differentiate(
    steps: Sequence[Step], target: Target, loss: Loss, shards: Shards, tensors: Any, shard: Any
) -> tuple[Array, Tensors, Tensors]:
    """From (params, state) and (x, labels, keys, counts): the whole batch's mean loss, new state and gradients."""
    (params, state), (x, labels, keys, counts) = tensors, shard

    def part_of_loss(params: Tensors) -> tuple[Array, Tensors]:
        call = Call(target, keys, shards.axis)
        losses = loss(widened(last_output(steps, pack(steps, {**params, **state}), x, call)), labels)
        return jnp.where(counts, losses, 0).sum() / shards.batch, call.updates

    (value, updates), gradients = jax.value_and_grad(part_of_loss, has_aux=True)(params)
    if shards.axis:
        value, gradients = lax.psum((value, gradients), shards.axis)
    return value, {**state, **updates}, gradients
