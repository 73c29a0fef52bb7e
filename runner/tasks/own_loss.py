"""A user's loss, named by its import path: `function(outputs, targets)`, in JAX."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from runner.errors import ConfigError, ShapeError, dims
from runner.layers.base import Array, Shape
from runner.layers.registry import import_object
from runner.tasks.base import Task

_TRIAL_BATCH = 7  # Unlike the usual lengths of other axes.


class LossOnly(Task):
    """For outputs that no built-in objective can read against the targets, such as a mean and a variance."""


@dataclass(frozen=True)
class OwnLoss:
    path: str
    function: Callable[[Array, Array], Array]
    reshapes: bool = False  # Whether outputs are given the targets' shape, so that a difference cannot broadcast.

    @classmethod
    def named(cls, path: str, *, reshapes: bool) -> "OwnLoss":
        if not callable(function := import_object(path, "train.loss")):
            raise ConfigError(f"train.loss: {path} is not a function of (outputs, targets)")
        return cls(path, function, reshapes)

    def __call__(self, outputs: Array, targets: Array) -> Array:
        """For each example. The function may give one number for the batch, or any number for each example."""
        import jax.numpy as jnp

        outputs, targets = (
            jnp.asarray(outputs.reshape(targets.shape) if self.reshapes else outputs),
            jnp.asarray(targets),
        )
        values = jnp.asarray(self.function(outputs, targets))
        if values.ndim and len(values) != len(outputs):
            raise ValueError(f"it gives {dims(values.shape)}, not one number or values for each example")
        return values.reshape(len(values), -1).mean(1) if values.ndim else jnp.broadcast_to(values, len(outputs))

    def require_fit(self, output: Shape, target: Shape, target_dtype: Any) -> None:
        """Traces the function and its gradient, which compiles nothing."""
        import jax

        outputs = jax.ShapeDtypeStruct((_TRIAL_BATCH, *output), np.float32)
        targets = jax.ShapeDtypeStruct((_TRIAL_BATCH, *target), target_dtype)
        try:
            jax.eval_shape(jax.grad(lambda *both: self(*both).sum()), outputs, targets)
        except Exception as error:
            reason = str(error).strip().partition("\n")[0]
            raise ShapeError(
                f"train.loss: {self.path} fails on outputs of {dims(outputs.shape)} and targets of "
                f"{dims(targets.shape)}: {type(error).__name__}: {reason}"
            ) from None
