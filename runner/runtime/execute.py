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
Measure = Callable[[Array, Any], Array]  # From outputs and labels, a row of numbers for each example.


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
    steps: Sequence[Step],
    target: Target,
    loss: Loss,
    measure: Measure | None,
    shards: Shards,
    tensors: Any,
    shard: Any,
) -> tuple[Array, Tensors, Tensors, Array | None]:
    """From (params, state) and (x, labels, keys, counts): the batch's mean loss, new state, gradients and measures."""
    (params, state), (x, labels, keys, counts) = tensors, shard

    def part_of_loss(params: Tensors) -> tuple[Array, tuple[Array, Tensors]]:
        call = Call(target, keys, shards.axis)
        outputs = widened(last_output(steps, pack(steps, {**params, **state}), x, call))
        return jnp.where(counts, loss(outputs, labels), 0).sum() / shards.batch, (outputs, call.updates)

    (value, (outputs, updates)), gradients = jax.value_and_grad(part_of_loss, has_aux=True)(params)
    measured = jnp.where(counts[:, None], measure(outputs, labels), 0).sum(0) if measure else None
    if shards.axis:
        value, gradients, measured = lax.psum((value, gradients, measured), shards.axis)
    return value, {**state, **updates}, gradients, measured
