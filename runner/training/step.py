"""One compiled optimizer step. What a sweep is likely to vary, such as the seed and the rates, are its arguments."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from runner.config.training import Train
from runner.graph.frozen import split_backbone
from runner.graph.nodes import declared_weights
from runner.jax_setup import on_host
from runner.layers.base import Array
from runner.lowering.step import Tensors
from runner.runtime.compiler import compile_function
from runner.runtime.parts import Features, feature_types, head_gradient
from runner.runtime.stack import Stack
from runner.tasks.base import Emphasis, Sums, Task


class Carry(NamedTuple):
    """Of the layers that are not frozen."""

    params: Tensors
    state: Tensors
    optimizer: Any

    @property
    def tensors(self) -> dict[str, Array]:
        return {**self.params, **self.state}


class Constants(NamedTuple):
    """What one job gives every step."""

    frozen: Tensors  # Of the frozen layers that the step itself runs.
    class_weights: Array | None


class Knobs(NamedTuple):
    lr: Any = 0.0
    weight_decay: Any = 0.0
    momentum: Any = 0.0
    label_smoothing: Any = 0.0
    clip: Any = np.inf
    share: Any = 1.0  # Of the first of two blended examples.

    @classmethod
    def of(cls, settings: Train, lr: float, share: float) -> "Knobs":
        return cls(lr, settings.weight_decay, settings.beta, settings.label_smoothing, settings.clip or np.inf, share)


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
    """Use it inside `Stack.numerics()`. `targets` is one batch of them, or two where mixup blends classes."""

    def __init__(
        self, stack: Stack, task: Task, optimizer: str, targets: tuple[np.ndarray, ...], class_weights: Array | None
    ) -> None:
        self._stack, self._task, self._optimizer_name, self._batch = stack, task, optimizer, len(targets[0])
        self._everywhere, split = stack.shardings(self._batch)
        self._dtype, parts = stack.compute.storage_dtype, split_backbone(stack.nodes)
        self._head = parts.head
        self._frozen = declared_weights([node for node in parts.head if node.tuning.frozen])
        self._changing = declared_weights([node for node in parts.head if not node.tuning.frozen])
        self._learners = {node: [k for k, w in declared_weights([node]).items() if w.trainable] for node in parts.head}
        self._learners = {node: keys for node, keys in self._learners.items() if node.learns}
        self.layers = [node.name for node in self._learners]
        self._init = jax.jit(_optimizer(optimizer, Knobs()).init)
        output = jax.ShapeDtypeStruct(stack.nodes[-1].output_shape, self._dtype)
        target = jax.ShapeDtypeStruct(targets[0].shape[1:], targets[0].dtype)
        self.sum_shapes: Sums = jax.eval_shape(self._example_sums, output, target)
        tensors = stack.params | stack.state
        self.compiled = compile_function(
            self._step,
            self.place(self.start(tensors)),
            self.constants(tensors, class_weights),
            feature_types(stack, parts.features, self._batch, split),
            tuple(jax.ShapeDtypeStruct(one.shape, one.dtype, sharding=split) for one in targets),
            jax.ShapeDtypeStruct((len(Knobs._fields),), self._dtype, sharding=self._everywhere),
            jax.ShapeDtypeStruct((2,), np.uint32, sharding=self._everywhere),
            compute=stack.compute,
            donate_argnums=0,
            out_shardings=self._everywhere,
        )

    def start(self, tensors: Tensors) -> Carry:
        """The carry before the first step, on the host."""
        params, state = (
            jax.device_get({key: tensors[key] for key, weight in self._changing.items() if weight.trainable == wanted})
            for wanted in (True, False)
        )
        with on_host():
            optimizer = self._init(_as_matrices(params))
        return Carry(params, state, jax.device_get(optimizer))

    def constants(self, tensors: Tensors, class_weights: Array | None) -> Constants:
        weights = None if class_weights is None else class_weights.astype(self._dtype)
        placed: Constants = jax.device_put(Constants({k: tensors[k] for k in self._frozen}, weights), self._everywhere)
        return placed

    def place(self, carry: Carry) -> Carry:
        """Copies, because each step overwrites the carry that it is given."""
        placed: Carry = jax.device_put(jax.tree.map(np.array, carry), self._everywhere)
        return placed

    def __call__(
        self, carry: Carry, constants: Constants, x: Features, targets: Any, knobs: Knobs, draw: tuple[int, int]
    ) -> tuple[Carry, Array]:
        """The next carry, and the vector that `Totals` reads. `draw` is (seed, step)."""
        packed = np.array(knobs, self._dtype), np.array(draw, np.uint32)
        carry, measures = self.compiled.call(carry, constants, x, targets, *packed)
        return carry, measures

    def _step(
        self, carry: Carry, constants: Constants, x: Features, targets: Any, packed_knobs: Array, draw: Array
    ) -> tuple[Carry, Array]:
        knobs, key = Knobs(*packed_knobs), jax.random.wrap_key_data(draw, impl="threefry2x32")
        labels = self._labels(targets, knobs, constants.class_weights)
        gradient = head_gradient(self._stack, self._head, self._loss, self._sums, self._batch)
        loss, state, gradients, sums = gradient(carry.params, {**carry.state, **constants.frozen}, x, labels, key)
        norms = jnp.stack([optax.tree.norm([gradients[key] for key in keys]) for keys in self._learners.values()])
        shrink = jnp.minimum(knobs.clip / (jnp.linalg.norm(norms) + 1e-6), 1)  # As PyTorch's clip_grad_norm_.
        clipped = {key: value * shrink for key, value in _as_matrices(gradients).items()}
        optimizer = _optimizer(self._optimizer_name, knobs)
        updates, moments = optimizer.update(clipped, carry.optimizer, _as_matrices(carry.params))
        params = {
            key: carry.params[key] + node.tuning.rate * updates[key].reshape(carry.params[key].shape)
            for node, keys in self._learners.items()
            for key in keys
        }
        return Carry(params, {key: state[key] for key in carry.state}, moments), jnp.hstack([loss, norms, sums])

    def _labels(self, targets: Any, knobs: Knobs, class_weights: Array | None) -> Any:
        """For each example: its targets, the one that counts in metrics, its factors in the mean loss, the emphasis."""
        emphasis = Emphasis(knobs.label_smoothing, class_weights)
        totals = [self._task.weights(one, emphasis).sum().astype(self._dtype) for one in targets]
        shares = (knobs.share, 1 - knobs.share) if targets[1:] else (1,)
        factors = [share * self._batch / jnp.where(t > 0, t, jnp.inf) for share, t in zip(shares, totals, strict=True)]
        # Each shard is handed its own examples' part of `labels`, so all of it needs a batch axis.
        shared = jax.tree.map(lambda x: jnp.broadcast_to(x, (self._batch, *x.shape)), (factors, emphasis))
        return targets, jnp.where(knobs.share >= 0.5, targets[0], targets[-1]), shared

    def _loss(self, outputs: Array, labels: Any) -> Array:
        targets, (factors, emphasis) = labels[0], jax.tree.map(lambda x: x[0], labels[2])
        pairs = zip(targets, factors, strict=True)
        return sum(factor * self._task.losses(outputs, one, emphasis) for one, factor in pairs)

    def _example_sums(self, output: Array, target: Array) -> Sums:
        return self._task.sums(output[None], target[None])

    def _sums(self, outputs: Array, labels: Any) -> Array:
        sums = jax.vmap(self._example_sums)(outputs, labels[1])
        rows = [sums[key].reshape(len(outputs), -1).astype(self._dtype) for key in self.sum_shapes]
        return jnp.hstack([jnp.zeros((len(outputs), 0), self._dtype), *rows])
