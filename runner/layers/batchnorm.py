"""Batch normalisation, with PyTorch's settings and keys."""

from typing import Annotated

import numpy as np
from pydantic import Field

from runner.config.spec import Number
from runner.layers.base import Array, Arrays, Pointwise, Scope, Shape, Weight, widened
from runner.layers.initializers import constant
from runner.layers.normalization import Affine, Epsilon


def batch_moments(rows: Array, axis: str | None) -> tuple[Array, Array]:
    """Each column's mean and variance over the whole batch, which may be split evenly over the devices of `axis`."""
    import jax.numpy as jnp
    from jax import lax

    mean = rows.mean(0)
    variance = ((rows - mean[None]) ** 2).mean(0)
    if axis is None:
        return mean, variance
    means, variances = lax.all_gather(jnp.stack([mean, variance]), axis, axis=1)
    return means.mean(0), variances.mean(0) + means.var(0)


class BatchNorm(Affine, Pointwise):
    """Normalises each channel: by the batch's statistics in training, by their running averages otherwise."""

    eps: Epsilon = 1e-5
    momentum: Annotated[Number, Field(ge=0, le=1)] = 0.1

    def weights(self, shape: Shape) -> dict[str, Weight]:
        channels = shape[-1:]
        return super().weights(shape) | {
            "running_mean": Weight(channels, constant(0), trainable=False),
            "running_var": Weight(channels, constant(1), trainable=False),
            "num_batches_tracked": Weight((), lambda *_: np.zeros((), np.int64), trainable=False, optional=True),
        }

    def apply(self, x: Array, scope: Scope) -> Array:
        from jax import lax

        weights, rows = scope.weights, widened(x).reshape(-1, x.shape[-1])
        mean, variance = weights["running_mean"], weights["running_var"]
        if scope.train:
            mean, variance = batch_moments(rows, scope.batch_axis)
            self.track(mean, variance, len(rows), scope)
        scale = weights["weight"] * lax.rsqrt(variance + self.eps)
        return ((rows - mean[None]) * scale[None] + weights["bias"][None]).reshape(x.shape).astype(x.dtype)

    def track(self, mean: Array, variance: Array, rows: int, scope: Scope) -> None:
        """Move the running statistics towards those of a batch with so many `rows` on each device."""
        from jax import lax

        count = rows * (lax.axis_size(scope.batch_axis) if scope.batch_axis else 1)
        for name, value in (("running_mean", mean), ("running_var", variance * (count / max(count - 1, 1)))):
            scope.updates[name] = (1 - self.momentum) * scope.weights[name] + self.momentum * value
        scope.updates["num_batches_tracked"] = scope.weights["num_batches_tracked"] + 1

    def reference(self, x: np.ndarray, weights: Arrays) -> np.ndarray:
        normal = (x - weights["running_mean"]) / np.sqrt(weights["running_var"] + self.eps)
        return normal * weights["weight"] + weights["bias"]

    def describe(self) -> str:
        return ", ".join(self.changed_from({"eps": 1e-5, "momentum": 0.1}))
