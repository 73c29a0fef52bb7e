"""A layer stack as JAX functions: compiled inference, pure inference, and the training gradient."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from runner.config.compute import Compute
from runner.errors import ConfigError
from runner.graph.nodes import Node, declared_weights
from runner.layers.base import Array, Arrays
from runner.lowering.cpu.processor import find_cpu
from runner.lowering.plan import plan
from runner.lowering.step import Call, Step, Tensors
from runner.lowering.target import Target
from runner.machine import usable_cores
from runner.runtime.compiler import Compiled, compile_function
from runner.runtime.devices import find_devices
from runner.runtime.execute import Loss, differentiate, infer, run_steps
from runner.runtime.pure import pure_inference
from runner.runtime.split import Split, compiler_options, device_count


def _lowerings(steps: Sequence[Step]) -> dict[str, str]:
    return {node.name: step.lowering for step in steps for node in step.nodes}


@dataclass(frozen=True)
class Program:
    """Inference compiled for one batch size. Use it inside `Stack.numerics()`."""

    compiled: Compiled
    packed: Any
    steps: list[Step]
    input: jax.ShapeDtypeStruct
    split: Split

    def put(self, x: Array) -> Array:
        """Move a batch to where the program reads it."""
        if isinstance(x, jax.Array) and x.dtype == self.input.dtype and x.sharding == self.input.sharding:
            return x
        return self.split.place(x.astype(self.input.dtype, copy=False))

    def __call__(self, x: Array) -> Any:
        y = self.compiled.call(self.packed, x)
        # Unequal shares end in an exchange between CPU devices, which can deadlock when calls queue up.
        return jax.block_until_ready(y) if self.split.repeats else y

    @property
    def lowerings(self) -> dict[str, str]:
        return _lowerings(self.steps)


class Stack:
    """`params` are the trainable tensors and `state` the rest, under PyTorch's keys and in its axis order."""

    def __init__(self, nodes: Sequence[Node], weights: Arrays, compute: Compute) -> None:
        self.nodes = tuple(nodes)
        self.compute = compute
        self.devices = find_devices(compute.device)
        self._compiled: dict[tuple[int, bool], Compiled] = {}
        self._apply = jax.jit(self._infer)
        self.load(weights)

    def load(self, weights: Tensors) -> None:
        """Replace every tensor. Compiled code is kept."""
        self.params: dict[str, Array] = {}
        self.state: dict[str, Array] = {}
        self._programs: dict[tuple[int, bool], Program] = {}
        # On JAX's default kind of device they stay free to follow their input.
        device = None if self.devices[0].platform == jax.default_backend() else self.devices[0]
        with self.numerics():
            for key, declared in declared_weights(self.nodes).items():
                value = np.asarray(weights[key])
                value = value.astype(self.compute.storage_dtype) if value.dtype.kind == "f" else value
                (self.params if declared.trainable else self.state)[key] = jax.device_put(value, device)

    def numerics(self) -> AbstractContextManager[Any]:
        """Turns on JAX's 64-bit mode, in this thread alone, if the stack needs it."""
        return jax.enable_x64(True) if self.compute.dtype == "float64" else nullcontext()

    def _whole(self, batch: int, train: bool = False) -> Target:
        precision = lax.Precision.HIGHEST if self.compute.precision == "highest" else lax.Precision.DEFAULT
        tuned, dtype = self.compute.lowering == "auto", jnp.dtype(self.compute.dtype)
        platform = self.devices[0].platform
        cpu = find_cpu(self.compute.storage_dtype, self.compute.cache) if tuned and platform == "cpu" else None
        facts = (platform, len(self.devices), dtype, precision, batch, tuned, train, train, usable_cores())
        return Target(*facts, cpu=cpu)

    def _divide(self, batch: int, *, train: bool = False, every_layer: bool = False) -> tuple[Target, Split]:
        """What one device's plan is made for, and how the batch gets there."""
        whole, is_flat = self._whole(batch, train), len(self.nodes[-1].output_shape) == 1 and not every_layer
        count = device_count(self.nodes, whole, small_result=train or is_flat)
        target = replace(whole, devices=count, batch=-(-batch // count), threads=max(whole.threads // count, 1))
        return target, Split(tuple(self.devices[:count]), batch)

    def __call__(self, x: Any) -> Array:
        """Compiled inference on a batch of any size."""
        if isinstance(x, jax.core.Tracer):
            return self.apply(self.params, x)
        x = self._as_batch(x)
        with self.numerics():
            program = self.program(len(x))
            is_direct = isinstance(x, np.ndarray) and not program.split.repeats  # The call moves it faster than `put`.
            y = program(x.astype(program.input.dtype, copy=False) if is_direct else program.put(x))
            # On one device: the caller's own sums over a split result would queue up exchanges, and hang.
            return jax.device_put(np.asarray(y), self.devices[0]) if program.split.axis else y

    def apply(self, params: Tensors, x: Array, state: Tensors | None = None) -> Array:
        """Inference as a pure function, for use under `jit`, `grad` and `vmap`."""
        with self.numerics():
            return self._apply({**params, **(self.state if state is None else state)}, self._as_batch(x))

    def _infer(self, tensors: Tensors, x: Array) -> Array:
        return pure_inference(self.nodes, replace(self._whole(len(x)), devices=1), tensors, x)

    def program(self, batch: int, *, every_layer: bool = False) -> Program:
        """With `every_layer`, the program returns each layer's output by name, not the last alone."""
        key = (batch, every_layer)
        if key in self._programs:
            return self._programs[key]
        target, split = self._divide(batch, every_layer=every_layer)
        steps = plan(self.nodes, target, fuse=not every_layer)

        def forward(packed: Any, x: Array) -> Any:
            return run_steps(steps, packed, x, Call(target)) if every_layer else infer(steps, target, packed, x)

        with self.numerics():
            x = jax.ShapeDtypeStruct((batch, *self.nodes[0].input_shape), target.dtype, sharding=split.shardings[1])
            # Packed by NumPy, which has nothing to compile.
            tensors = jax.device_get(self.params | self.state)
            packed = [split.share(step.pack(tensors)) for step in steps]
            if key not in self._compiled:
                function, options = partial(split.map, forward), compiler_options(self.nodes, target)
                self._compiled[key] = compile_function(
                    function, packed, x, cache=self.compute.cache, compiler_options=options
                )
        self._programs[key] = Program(self._compiled[key], packed, steps, x, split)
        return self._programs[key]

    def lowerings(self, batch: int, train: bool = False) -> dict[str, str]:
        """The lowering that each layer gets, by name."""
        return _lowerings(plan(self.nodes, self._divide(batch, train=train)[0]))

    def shardings(self, batch: int) -> tuple[Any, Any]:
        """Where `gradient` wants its arguments: (one copy per device, split along the batch)."""
        return self._divide(batch, train=True)[1].shardings

    def compiler_options(self, batch: int) -> dict[str, Any]:
        """Those that `gradient` is fastest with."""
        return compiler_options(self.nodes, self._divide(batch, train=True)[0])

    def gradient(self, loss: Loss, batch: int) -> Callable[..., Any]:
        """A pure function (params, state, x, labels, key) -> (mean loss, new state, gradients), in training mode.

        `loss(outputs, labels)` gives one value per example. `labels` is any tree of arrays with a batch axis.
        Wait for each call before the next: CPU devices can deadlock when their exchanges queue up.
        """
        target, split = self._divide(batch, train=True)
        on_share = partial(differentiate, plan(self.nodes, target), target, loss, split)

        def function(params: Tensors, state: Tensors, x: Array, labels: Any, key: Array) -> Any:
            return split.reduce(on_share, (params, state), (x, labels, jax.random.split(key, batch)))

        return function

    def _as_batch(self, x: Any) -> Array:
        x = x if isinstance(x, jax.Array) else np.asarray(x)
        if x.shape[1:] != self.nodes[0].input_shape or not x.size:
            wanted = ", ".join(map(str, self.nodes[0].input_shape))
            raise ConfigError(f"the stack takes arrays of shape [batch, {wanted}], not {list(x.shape)}")
        return x
