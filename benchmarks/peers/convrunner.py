"""This project: as the command line runs it, with `lowering: plain`, and through the Python interface."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import optax

import runner
from benchmarks.case import SEED, TRAINING, Case
from benchmarks.peers import Variant, in_key_order
from runner.machine import keep_to_accelerators
from runner.runtime.compiler import compile_function
from runner.runtime.devices import find_devices
from runner.runtime.stack import Stack

runner.setup_jax()
keep_to_accelerators(1)  # As PyTorch does.


def tuned(case: Case) -> Iterator[Variant]:
    return _variants(case, "auto")


def plain(case: Case) -> Iterator[Variant]:
    return _variants(case, "plain")


def library(case: Case) -> Iterator[Variant]:
    stack = _build(case, "auto")
    with stack.numerics():
        x = stack.program(case.shape[0]).put(case.input())
    yield Variant("", lambda: stack(x).block_until_ready(), np.asarray)


def gpu_name() -> str | None:
    return next((device.device_kind for device in find_devices("auto") if device.platform == "gpu"), None)


def _build(case: Case, lowering: str) -> Stack:
    compute = {"dtype": case.dtype, "lowering": lowering, "device": case.device, "precision": case.precision}
    return runner.build(case.layers, case.shape, blocks=case.blocks, seed=SEED, weights=case.trained, **compute)


def _variants(case: Case, lowering: str) -> Iterator[Variant]:
    stack, training = _build(case, lowering), case.group == TRAINING
    label = ", ".join(dict.fromkeys(stack.lowerings(case.shape[0], training).values()))
    with stack.numerics():
        variant = _gradient(stack, case, label) if training else _forward(stack, case, label)
    yield variant


def _forward(stack: Stack, case: Case, label: str) -> Variant:
    program = stack.program(case.shape[0])
    x = program.put(case.input())
    return Variant(label, _in_numerics(stack, lambda: program(x).block_until_ready()), np.asarray)


def _gradient(stack: Stack, case: Case, label: str) -> Variant:
    batch = case.shape[0]
    everywhere, along_batch = stack.shardings(batch)
    arguments = (
        *jax.device_put((stack.params, stack.state), everywhere),
        *jax.device_put((case.input(), case.labels().astype(np.int32)), along_batch),
        jax.device_put(jax.random.key(0), everywhere),
    )
    step = stack.gradient(optax.softmax_cross_entropy_with_integer_labels, batch)
    call = compile_function(step, *arguments, compute=stack.compute).call
    run = _in_numerics(stack, lambda: jax.block_until_ready(call(*arguments)))
    return Variant(label, run, lambda result: in_key_order(result[2]))


def _in_numerics(stack: Stack, call: Any) -> Any:
    def wrapped() -> Any:
        with stack.numerics():
            return call()

    return wrapped
