"""Running a plan on one device's share of a batch, forwards or for its gradient."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from runner.graph.expansion import INPUT
from runner.layers.base import Array, widened
from runner.lowering.cpu.chunks import map_chunks, sum_chunks
from runner.lowering.step import Call, Step, Tensors
from runner.lowering.target import Target
from runner.runtime.split import Split, examples_at_once

Loss = Callable[[Array, Any], Array]


def pack(steps: Sequence[Step], tensors: Tensors) -> list[Any]:
    return [step.pack(tensors) for step in steps]


def run_steps(steps: Sequence[Step], packed: Sequence[Any], x: Array, call: Call) -> dict[str, Array]:
    """Each step's output, under the name of its last layer."""
    outputs = {INPUT: x.astype(call.target.dtype)}
    for step, weights in zip(steps, packed, strict=True):
        with jax.named_scope(step.nodes[0].name):
            outputs[step.nodes[-1].name] = step.run(weights, step.nodes[0].input_from(outputs), call)
    del outputs[INPUT]
    return outputs


def infer(steps: Sequence[Step], target: Target, packed: Sequence[Any], x: Array) -> Array:
    """The last layer's output."""
    last = steps[-1].nodes[-1].name
    return map_chunks(lambda x: run_steps(steps, packed, x, Call(target))[last], x, examples_at_once(steps, target))


def differentiate(
    steps: Sequence[Step], target: Target, loss: Loss, split: Split, tensors: Any, share: Any
) -> tuple[Array, Tensors, Tensors]:
    """From (params, state) and (x, labels, keys, counts): the whole batch's mean loss, new state and gradients."""
    params, state = tensors
    # Packed once for all the chunks.
    packed, unpack = jax.vjp(lambda params: pack(steps, {**params, **state}), params)

    def part_of_loss(packed: Any, x: Array, labels: Any, keys: Array, counts: Array) -> tuple[Array, Tensors]:
        call = Call(target, keys, split.axis)
        y = run_steps(steps, packed, x, call)[steps[-1].nodes[-1].name]
        return jnp.where(counts, loss(widened(y), labels), 0).sum() / split.batch, call.updates

    def on_chunk(*chunk: Any) -> Any:
        return jax.value_and_grad(part_of_loss, has_aux=True, allow_int=True)(packed, *chunk)

    (value, updates), cotangents = sum_chunks(on_chunk, share, examples_at_once(steps, target))
    (gradients,) = unpack(cotangents)
    if split.axis:
        value, gradients = lax.psum((value, gradients), split.axis)
    return value, {**state, **updates}, gradients
