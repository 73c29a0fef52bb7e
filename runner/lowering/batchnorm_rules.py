"""Batchnorm in training on a CPU, as one step with the skip and activation behind it."""

import math
from collections.abc import Sequence
from typing import Any

from jax import lax

from runner.graph.nodes import Node
from runner.layers.base import Array, Scope
from runner.layers.batchnorm import BatchNorm
from runner.lowering.cpu.batchnorm import Moments, Normalise, NormalisePullback, Statistics, StatisticsPullback
from runner.lowering.cpu.columns import Pullback, Scaling
from runner.lowering.cpu.derivatives import with_gradient
from runner.lowering.fusion import Chain
from runner.lowering.step import Call, Step, Tensors, apply_in_turn, own_weights
from runner.lowering.target import Target


def batch_statistics(nodes: Sequence[Node], target: Target) -> Step | None:
    chain, cpu = Chain(nodes), target.exact_cpu
    if cpu is None or not target.train or (node := chain.take_type(BatchNorm)) is None:
        return None
    layer: Any = node.layer
    skip, activation = chain.skip(), next(iter(chain.activations_for(target)), None)
    shape = (target.batch, *node.input_shape)
    keeps_output = bool(skip and activation)  # Without a skip, the activation's output follows from the input.

    def fast(x: Array, weight: Array, bias: Array, addend: Array | None, *statistics: Array) -> Array:
        mean, _, scale = statistics
        return Normalise(cpu, shape, activation)(Scaling(x, mean, scale, bias), addend)

    def forward(*arguments: Any) -> tuple[Array, Array | None]:
        y = fast(*arguments)
        return y, y if keeps_output else None

    def backward(arguments: Any, y: Array | None, dy: Array, wanted: Sequence[bool]) -> tuple[Any, ...]:
        x, _, bias, _, mean, inverse, scale = arguments
        scaling = Scaling(x, mean, scale, bias)
        dz, sums = Pullback(cpu, shape, activation, 2, keeps_output)(dy, y, scaling)
        dy, remaining = (dz, None) if keeps_output else (dy, activation)
        by_weight, by_bias, *by_statistics = StatisticsPullback(cpu, shape)(sums, inverse, scale)
        dx = NormalisePullback(cpu, shape, remaining)(dy, scaling, by_statistics) if wanted[0] else None
        return dx, by_weight, by_bias, dy, None, None, None

    def run(weights: Tensors, inputs: Any, call: Call) -> Array:
        x, addend = inputs if skip else (inputs, None)

        def stock(x: Array, weight: Array, bias: Array, addend: Array | None, *_: Array) -> Array:
            y = layer.apply(x, Scope({**weights, "weight": weight, "bias": bias}, train=True))
            return apply_in_turn(chain.taken[1:], y, addend)

        # `backward` accounts for the statistics' own gradients.
        moments, scope = Moments(cpu, shape)(lax.stop_gradient(x)), Scope(weights)
        mean, variance, *scales = Statistics(cpu, shape, layer.eps)(moments, lax.stop_gradient(weights["weight"]))
        layer.track(mean, variance, math.prod(shape[:-1]), scope)
        call.record(node, scope)
        return with_gradient(stock, fast, forward, backward)(
            x, weights["weight"], weights["bias"], addend, mean, *scales
        )

    return Step(chain.taken, "batch_statistics", run, lambda tensors: own_weights(node, tensors, target))


RULES = [batch_statistics]
