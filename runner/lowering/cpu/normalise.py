"""Batch normalisation by the batch's own statistics, with one exchange between devices each way."""

from functools import partial
from typing import Any

import jax
from jax import lax

from runner.layers.base import Array
from runner.layers.batchnorm import batch_moments


@partial(jax.custom_vjp, nondiff_argnums=(3, 4))
def normalise(rows: Array, weight: Array, bias: Array, eps: float, axis: str | None) -> tuple[Array, Array, Array]:
    """[rows, C] normalised, with the mean and the variance, which carry no gradient. `axis` splits the batch."""
    return _forward(rows, weight, bias, eps, axis)[0]


def _forward(rows: Array, weight: Array, bias: Array, eps: float, axis: str | None) -> tuple[Any, Any]:
    mean, variance = batch_moments(rows, axis)
    inverse = lax.rsqrt(variance + eps)
    y = (rows - mean[None]) * (weight * inverse)[None] + bias[None]
    return (y, mean, variance), (rows, weight, mean, inverse)


def _backward(eps: float, axis: str | None, saved: Any, cotangents: Any) -> tuple[Array, Array, Array]:
    (rows, weight, mean, inverse), dy = saved, cotangents[0]
    centred = rows - mean[None]
    d_bias, d_weight = dy.sum(0), (dy * centred).sum(0) * inverse
    means = jax.numpy.stack([d_bias, d_weight * inverse]) / len(rows)
    means = lax.pmean(means, axis) if axis else means
    return (dy - means[:1] - centred * means[1:]) * (weight * inverse)[None], d_weight, d_bias


normalise.defvjp(_forward, _backward)
