"""A layer stack as JAX functions: compiled inference, pure inference, and the training gradient."""

import operator
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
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
from runner.runtime.compiler import Compiled, compile_function
from runner.runtime.devices import find_devices
from runner.runtime.execute import Loss, differentiate, last_output, pack, run_steps
from runner.runtime.sharding import Shards


def _lowerings(steps: Sequence[Step]) -> dict[str, str]:
    return {node.name: step.lowering for step in steps for node in step.nodes}


@dataclass(frozen=True)
class Program:
    """Inference compiled for one batch size. Use it inside `Stack.numerics()`."""

    compiled: Compiled
    packed: Any
    steps: list[Step]
    target: Target
    input: jax.ShapeDtypeStruct

    def put(self, x: Array) -> Array:
        """Move a batch to where the program reads it."""
        if isinstance(x, jax.Array) and x.dtype == self.input.dtype and x.sharding == self.input.sharding:
            return x
        return jax.device_put(x.astype(self.input.dtype, copy=False), self.input.sharding)

    def __call__(self, x: Array) -> Any:
        return self.compiled.call(self.packed, x)

    @property
    def lowerings(self) -> dict[str, str]:
        return _lowerings(self.steps)


class Stack:
    """`params` are the trainable tensors and `state` the rest, under PyTorch's keys and in its axis order."""

    def __init__(self, nodes: Sequence[Node], weights: Arrays, compute: Compute) -> None:
        self.nodes = tuple(nodes)
        self.compute = compute
        self.devices = find_devices(compute.device, compute.dtype)
        self.params: dict[str, Array] = {}
        self.state: dict[str, Array] = {}
        self._declared = declared_weights(self.nodes)
        self._plans: dict[tuple[int, bool], list[Step]] = {}
        self._compiled: dict[tuple[int, bool], Compiled] = {}
        self._apply = jax.jit(self._infer)
        self.load(weights)

    @property
    def platform(self) -> str:
        return str(self.devices[0].platform)

    def load(self, weights: Tensors) -> None:
        """Replace every tensor. Compiled code is kept."""
        self.params, self.state = {}, {}
        self._place(weights)

    def _place(self, weights: Tensors) -> None:
        self._require_shapes(weights)
        # On JAX's default kind of device they stay free to follow their input.
        device = None if self.devices[0].platform == jax.default_backend() else self.devices[0]
        with self.numerics():
            for key, declared in self._declared.items():
                value = np.asarray(weights[key])
                value = value.astype(self.compute.storage_dtype) if value.dtype.kind == "f" else value
                (self.params if declared.trainable else self.state)[key] = jax.device_put(value, device)
        self._programs: dict[tuple[int, bool], Program] = {}
        self._placed = (*self.params.values(), *self.state.values())

    def _require_shapes(self, tensors: Tensors) -> None:
        """Kernels trust their arguments' shapes."""
        for key, declared in self._declared.items():
            if key not in tensors or np.shape(tensors[key]) != declared.shape:
                found = list(np.shape(tensors[key])) if key in tensors else "missing"
                raise ConfigError(f"{key} should have the shape {list(declared.shape)}, but is {found}")

    def _follow_edits(self) -> None:
        """Programs hold packed copies of the tensors, which go stale if `params` or `state` is edited."""
        tensors = (*self.params.values(), *self.state.values())
        if len(tensors) != len(self._placed) or any(map(operator.is_not, tensors, self._placed)):
            if unknown := (self.params | self.state).keys() - self._declared.keys():
                raise ConfigError(f"the stack has no tensor {min(unknown)}")
            self._place(self.params | self.state)

    def numerics(self) -> AbstractContextManager[Any]:
        """Turns on JAX's 64-bit mode, in this thread alone, if the stack needs it."""
        return jax.enable_x64(True) if self.compute.dtype == "float64" else nullcontext()

    def target(self, batch: int, *, train: bool = False, gradient: bool = False) -> Target:
        precision = lax.Precision(self.compute.matmul_precision)
        tuned, platform = self.compute.lowering == "auto", self.platform
        cpu = find_cpu(self.compute.storage_dtype, self.compute.cache) if tuned and platform == "cpu" else None
        dtype = jnp.dtype(self.compute.dtype)
        return Target(platform, dtype, precision, batch, tuned, cpu, train, train or gradient, input_gradient=gradient)

    def shards(self, batch: int) -> Shards:
        """A CPU's cores are shared by threads within each kernel, so only accelerators divide a training batch."""
        return Shards.of(self.nodes, self.devices[:1] if self.platform == "cpu" else self.devices, batch)

    def __call__(self, x: Any) -> Array:
        """Compiled inference on a batch of any size."""
        if isinstance(x, jax.core.Tracer):
            return self.apply(self.params, x)
        x = self._as_batch(x)
        with self.numerics():
            program = self.program(len(x))
            # The call moves a NumPy array faster than `put` does.
            return program(x.astype(program.input.dtype, copy=False) if isinstance(x, np.ndarray) else program.put(x))

    def apply(self, params: Tensors, x: Array, state: Tensors | None = None) -> Array:
        """Inference as a pure function, for use under `jit`, `grad`, `jvp` and `vmap`."""
        with self.numerics():
            return self._apply({**params, **(self.state if state is None else state)}, self._as_batch(x))

    def _infer(self, tensors: Tensors, x: Array) -> Array:
        self._require_shapes(tensors)
        target = self.target(len(x), gradient=True)
        steps = plan(self.nodes, target)
        with jax.default_matmul_precision(self.compute.matmul_precision):
            return last_output(steps, pack(steps, tensors), x, Call(target))

    def program(self, batch: int, *, every_layer: bool = False) -> Program:
        """With `every_layer`, the program returns each layer's output by name, not the last alone."""
        key = (batch, every_layer)
        self._follow_edits()
        if key in self._programs:
            return self._programs[key]
        target, sharding = self.target(batch), jax.sharding.make_single_device_sharding(self.devices[0])
        if key not in self._plans:  # They outlast a change of weights, which training makes in every epoch.
            self._plans[key] = plan(self.nodes, target, fuse=not every_layer)
        steps = self._plans[key]

        def forward(packed: Any, x: Array) -> Any:
            return (run_steps if every_layer else last_output)(steps, packed, x, Call(target))

        with self.numerics():
            x = jax.ShapeDtypeStruct((batch, *self.nodes[0].input_shape), target.dtype, sharding=sharding)
            # Packed as NumPy arrays, for which XLA has nothing to compile.
            packed = jax.device_put(pack(steps, jax.device_get(self.params | self.state)), sharding)
            if key not in self._compiled:
                self._compiled[key] = compile_function(forward, packed, x, compute=self.compute)
        program = self._programs[key] = Program(self._compiled[key], packed, steps, target, x)
        return program

    def lowerings(self, batch: int, train: bool = False) -> dict[str, str]:
        """The lowering that each layer gets, by name."""
        return _lowerings(plan(self.nodes, self.target(self.shards(batch).size if train else batch, train=train)))

    def shardings(self, batch: int) -> tuple[Any, Any]:
        """Where `gradient` wants its arguments: (replicated, sharded along the batch)."""
        return self.shards(batch).shardings

    def gradient(self, loss: Loss, batch: int, shards: Shards | None = None) -> Callable[..., Any]:
        """A pure function (params, state, x, labels, key) -> (mean loss, new state, gradients), in training mode.

        `loss(outputs, labels)` gives one value per example. `labels` is any tree of arrays with a batch axis.
        """
        shards = shards or self.shards(batch)
        target = self.target(shards.size, train=True)
        on_shard = partial(differentiate, plan(self.nodes, target), target, loss, None, shards)

        def function(params: Tensors, state: Tensors, x: Array, labels: Any, key: Array) -> Any:
            return shards.reduce(on_shard, (params, state), (x, labels, jax.random.split(key, batch)))[:3]

        return function

    def _as_batch(self, x: Any) -> Array:
        x = x if isinstance(x, jax.Array) else np.asarray(x)
        if x.shape[1:] != self.nodes[0].input_shape or not x.size:
            wanted = ", ".join(map(str, self.nodes[0].input_shape))
            raise ConfigError(f"the stack takes arrays of shape [batch, {wanted}], not {list(x.shape)}")
        return x
