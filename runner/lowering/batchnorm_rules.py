"""Batchnorm in training on a CPU, as one step with the skip and activation behind it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jax import lax

from runner.graph.nodes import Node
from runner.layers.base import Array, Scope
from runner.layers.batchnorm import BatchNorm
from runner.lowering.cpu.columns import Affine, Moments, Pullback
from runner.lowering.cpu.derivatives import with_gradient
from runner.lowering.cpu.epilogue import Epilogue
from runner.lowering.fusion import Chain
from runner.lowering.step import Call, Step, Tensors, apply_in_turn, own_weights
from runner.lowering.target import Target


def _statistics(moments: Moments, x: Array) -> tuple[Array, Array]:
    """Each channel's mean and variance, merged from those of the kernel's items."""
    counts = np.diff(np.minimum(np.arange(moments.items + 1) * moments.rows_each, moments.rows)).astype(x.dtype)[
        :, None
    ]
    sums, squares = moments(x).swapaxes(0, 1)
    mean = sums.sum(0) / moments.rows
    return mean, (squares + counts * (sums / counts - mean[None]) ** 2).sum(0) / moments.rows


def batch_statistics(nodes: Sequence[Node], target: Target) -> Step | None:
    chain, cpu = Chain(nodes), target.exact_cpu
    if cpu is None or not target.train or (node := chain.take_type(BatchNorm)) is None:
        return None
    layer: Any = node.layer
    skip, activations = chain.skip(), chain.activations_for(target)
    shape = (target.batch, *node.input_shape)
    moments = Moments(cpu, shape)

    def fast(x: Array, weight: Array, bias: Array, addend: Array | None, mean: Array, inverse: Array) -> Array:
        return Affine(cpu, shape, Epilogue(activations))(x, mean, weight * inverse, bias, addend, None)

    def forward(*arguments: Any) -> tuple[Array, Array | None]:
        y = fast(*arguments)
        return y, y if activations else None

    def backward(arguments: Any, y: Array | None, dy: Array, wanted: Sequence[bool]) -> tuple[Any, ...]:
        x, weight, _, _, mean, inverse = arguments
        dz, sums = Pullback(cpu, shape, next(iter(activations), None), 2)(dy, y, x, mean)
        dz, (total, product), scale = dz if activations else dy, sums.sum(0), weight * inverse
        # Besides its own cotangent, each value answers for its part in the variance and in the mean.
        by_variance, by_mean = -scale * inverse**2 * product / moments.rows, -scale * total / moments.rows
        dx = Affine(cpu, shape, Epilogue())(x, mean, by_variance, by_mean, dz, scale) if wanted[0] else None
        return dx, product * inverse, total, dz, None, None

    def run(weights: Tensors, inputs: Any, call: Call) -> Array:
        x, addend = inputs if skip else (inputs, None)

        def stock(x: Array, weight: Array, bias: Array, addend: Array | None, *_: Array) -> Array:
            y = layer.apply(x, Scope({**weights, "weight": weight, "bias": bias}, train=True))
            return apply_in_turn(chain.taken[1:], y, addend)

        (mean, variance), scope = _statistics(moments, lax.stop_gradient(x)), Scope(weights)
        layer.track(mean, variance, moments.rows, scope)
        call.record(node, scope)
        function = with_gradient(stock, fast, forward, backward)
        return function(x, weights["weight"], weights["bias"], addend, mean, lax.rsqrt(variance + layer.eps))

    return Step(chain.taken, "batch_statistics", run, lambda tensors: own_weights(node, tensors, target))


RULES = [batch_statistics]
