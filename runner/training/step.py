"""One compiled optimizer step. Seeds, learning rates, weight decay and label smoothing are its arguments."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from runner.config.training import Train
from runner.layers.base import Array
from runner.lowering.step import Tensors
from runner.runtime.compiler import compile_function
from runner.runtime.stack import Stack
from runner.tasks.classification import one_hot, training_loss


class Carry(NamedTuple):
    params: Tensors
    state: Tensors
    optimizer: Any


class Knobs(NamedTuple):
    lr: Any
    weight_decay: Any
    momentum: Any
    label_smoothing: Any


def _optimizer(name: str, knobs: Knobs) -> optax.GradientTransformation:
    """Weight decay spares biases and batchnorm. As in PyTorch, adam and sgd add it to the gradient."""

    def matrices(params: Tensors) -> dict[str, bool]:
        return {key: value.ndim > 1 for key, value in params.items()}

    if name == "adamw":
        return optax.adamw(knobs.lr, knobs.momentum, weight_decay=knobs.weight_decay, mask=matrices)
    if name == "muon":
        # Scaled to Adam's size of update, so that one learning rate suits its matrices and Adam's vectors.
        return optax.contrib.muon(knobs.lr, beta=knobs.momentum, weight_decay=knobs.weight_decay, consistent_rms=0.2)
    update = (optax.adam if name == "adam" else optax.sgd)(knobs.lr, knobs.momentum)
    return optax.chain(optax.add_decayed_weights(knobs.weight_decay, matrices), update)


def _as_matrices(tensors: Tensors) -> dict[str, Array]:
    """Conv kernels as [out, everything else], which is what muon works on."""
    return {key: value.reshape(len(value), -1) if value.ndim > 2 else value for key, value in tensors.items()}


class TrainStep:
    """Use it inside `Stack.numerics()`."""

    def __init__(self, stack: Stack, optimizer: str, batch: int) -> None:
        self._stack, self._optimizer_name, self._batch = stack, optimizer, batch
        self._everywhere, self._split = stack.shardings(batch)
        self._dtype = stack.compute.storage_dtype
        self._keys = {n.name: [f"{n.name}.{k}" for k, w in n.weights.items() if w.trainable] for n in stack.nodes}
        self.layers = [node.name for node in stack.nodes if node.params]
        x = jax.ShapeDtypeStruct((batch, *stack.nodes[0].input_shape), self._dtype, sharding=self._split)
        labels = jax.ShapeDtypeStruct((batch,), np.int32, sharding=self._split)
        knobs = jax.ShapeDtypeStruct((len(Knobs._fields),), self._dtype, sharding=self._everywhere)
        key = jax.ShapeDtypeStruct((2,), np.uint32, sharding=self._everywhere)
        self._init = jax.jit(_optimizer(optimizer, Knobs(0.0, 0.0, 0.0, 0.0)).init)
        carry = self.place(self.start(stack.params, stack.state))
        self.compiled = compile_function(
            self._step,
            *(carry, x, labels, knobs, key),
            cache=stack.compute.cache,
            donate_argnums=0,
            out_shardings=self._everywhere,
        )

    def start(self, params: Tensors, state: Tensors) -> Carry:
        """The carry before the first step, on the host."""
        params, state = jax.device_get((dict(params), dict(state)))
        with jax.default_device(jax.devices("cpu")[0]):
            optimizer = self._init(_as_matrices(params))
        return Carry(params, state, jax.device_get(optimizer))

    def place(self, carry: Carry) -> Carry:
        """Copies, because each step overwrites the carry that it is given."""
        placed: Carry = jax.device_put(jax.tree.map(np.array, carry), self._everywhere)
        return placed

    def __call__(
        self, carry: Carry, x: np.ndarray, labels: np.ndarray, settings: Train, lr: float, draw: tuple[int, int]
    ) -> tuple[Carry, Array]:
        """The next carry, and the loss followed by each layer's gradient norm. `draw` is (seed, step).

        Keep at most two steps under way: with dozens queued, CPU devices that exchange gradients deadlock.
        """
        knobs = np.array(Knobs(lr, settings.weight_decay, settings.beta, settings.label_smoothing), self._dtype)
        carry, measures = self.compiled.call(carry, x, labels, knobs, np.array(draw, np.uint32))
        return carry, measures

    def _step(self, carry: Carry, x: Array, labels: Array, packed_knobs: Array, draw: Array) -> tuple[Carry, Array]:
        knobs = Knobs(*packed_knobs)
        targets = one_hot(labels, self._stack.nodes[-1].output_shape[-1], self._dtype, knobs.label_smoothing)
        key = jax.random.wrap_key_data(draw, impl="threefry2x32")
        loss, state, gradients = self._stack.gradient(training_loss, self._batch)(*carry[:2], x, targets, key)
        optimizer = _optimizer(self._optimizer_name, knobs)
        updates, moments = optimizer.update(_as_matrices(gradients), carry.optimizer, _as_matrices(carry.params))
        params = {key: value + updates[key].reshape(value.shape) for key, value in carry.params.items()}
        norms = [optax.tree.norm([gradients[key] for key in self._keys[layer]]) for layer in self.layers]
        return Carry(params, dict(state), moments), jnp.stack([loss, *norms])
