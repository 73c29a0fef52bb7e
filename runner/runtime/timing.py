"""The `timing` section of a record."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import numpy as np

from runner.config.experiment import Timing
from runner.graph.wiring import INPUT
from runner.lowering.step import Call, Step
from runner.lowering.target import Target
from runner.runtime.compiler import Compiled, compile_function
from runner.runtime.sampling import sample
from runner.runtime.sharding import Shards
from runner.runtime.stack import Program, Stack


def time_stack(stack: Stack, x: np.ndarray, settings: Timing) -> dict[str, Any]:
    """Time the compiled stack on the batch `x`, already on the device."""
    with stack.numerics():
        program = stack.program(len(x))
        timing: dict[str, Any] = {"batch_shape": list(x.shape), "peak_memory_bytes": program.compiled.memory}
        timing["warmup"] = settings.warmup
        if settings.repeats == 0:
            return timing | {"median_ms": None, "ci95_ms": None, "samples_ms": []}
        measured = _time_program(program, x, settings)
        seconds = measured["median_ms"] / 1e3
        timing["examples_per_s"] = len(x) / seconds
        timing["gflop_per_s"] = len(x) * sum(node.flops for node in stack.nodes) / seconds / 1e9
        if settings.per_layer:
            timing["per_layer"] = _time_layers(stack, x, settings)
        if settings.backward:
            timing["backward"] = _time_backward(stack, x, settings)
        return timing | measured


def _time_call(compiled: Compiled, arguments: Sequence[Any], settings: Timing) -> dict[str, Any]:
    jax.block_until_ready(arguments)
    return sample(lambda: jax.block_until_ready(compiled.call(*arguments)), settings.warmup, settings.repeats)


def _time_program(program: Program, x: Any, settings: Timing) -> dict[str, Any]:
    placed = program.put(x).block_until_ready()
    return sample(lambda: program(placed).block_until_ready(), settings.warmup, settings.repeats)


def _time_layers(stack: Stack, x: np.ndarray, settings: Timing) -> list[dict[str, Any]]:
    """Each layer compiled alone, on the input that it gets in the stack. Fusion makes the whole less than their sum."""
    unfused = stack.program(len(x), every_layer=True)
    placed = unfused.put(x)
    outputs, times = {INPUT: placed, **unfused(placed)}, []
    for step, packed in zip(unfused.steps, unfused.packed, strict=True):
        arguments = packed, step.input_from(outputs)
        alone = compile_function(partial(_run_alone, step, unfused.target), *arguments, compute=stack.compute)
        measured = _time_call(alone, arguments, settings)
        times.append({"name": step.nodes[0].name, "median_ms": measured["median_ms"], "ci95_ms": measured["ci95_ms"]})
    return times


def _run_alone(step: Step, target: Target, packed: Any, x: Any) -> Any:
    return step.run(packed, x, Call(target))


def _time_backward(stack: Stack, x: np.ndarray, settings: Timing) -> dict[str, Any]:
    """A forward and a backward pass: to the parameters as in training, or to the input if there are none."""

    def weighted_sum(y: Any, weights: Any) -> Any:
        return (y * weights).reshape(len(y), -1).sum(1)

    device = stack.devices[0]  # One, as for the forward pass that it is compared with.
    # An argument, like the input, so that no part of the backward pass is folded away.
    cotangent = np.ones((len(x), *stack.nodes[-1].output_shape), stack.compute.storage_dtype)
    if stack.params:
        function = stack.gradient(weighted_sum, len(x), Shards((device,), len(x)))
        arguments = jax.device_put((stack.params, stack.state, x, cotangent, jax.random.key(0)), device)
    else:
        function = jax.value_and_grad(lambda x, weights: weighted_sum(stack.apply({}, x), weights).sum())
        arguments = jax.device_put((x, cotangent), device)
    compiled = compile_function(function, *arguments, compute=stack.compute)
    measured = _time_call(compiled, arguments, settings)
    return {"with_respect_to": "params" if stack.params else "input", "compile_ms": compiled.compile_ms} | measured
