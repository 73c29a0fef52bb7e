"""Rules for pooling layers that stand alone."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax.numpy as jnp

from runner.graph.nodes import Node
from runner.layers.base import Array, Scope, widened
from runner.layers.pool import ChannelPool, GlobalPool, Pool, root
from runner.lowering import slices
from runner.lowering.cpu.derivatives import with_gradient
from runner.lowering.cpu.geometry import Axis, Geometry, axes_of
from runner.lowering.cpu.pools import Unpool, WindowMax, WindowSum
from runner.lowering.step import Step
from runner.lowering.target import Target

_SLICES = 64  # The most that one loop folds.
_AVERAGED_CHANNELS = 16  # Past this the stock mean is quicker.
_ONE_PASS_CELLS = 16  # Larger windows are taken an axis at a time, unless they are small and do not overlap.
_LONGEST_SIDE = 2**13  # Of a window. A longer one is a single sum, which the stock reduction rounds better.


def weightless_step(nodes: Sequence[Node], lowering: str, function: Callable[[Array], Array], target: Target) -> Step:
    """It works in at least float32."""
    return Step(tuple(nodes), lowering, lambda weights, x, call: function(widened(x)).astype(target.dtype))


def _passes(axes: tuple[Axis, ...], channels: int) -> list[Geometry]:
    """The last axis goes first, so that a tie still goes to the first cell in row order."""
    whole, overlaps = Geometry(axes, channels, channels, channels), any(axis.stride < axis.size for axis in axes)
    if whole.taps <= (_ONE_PASS_CELLS if overlaps else _SLICES):
        return [whole]
    waiting, done = [Axis(axis.input, axis.input) for axis in axes], [Axis(axis.output, axis.output) for axis in axes]
    return [replace(whole, axes=(*waiting[:at], axes[at], *done[at + 1 :])) for at in range(len(axes) - 1, 0, -1)]


def generated_pool(nodes: Sequence[Node], target: Target) -> Step | None:
    node, cpu = nodes[0], target.cpu
    layer: Any = node.layer
    if cpu is None or type(layer) not in (Pool, GlobalPool):
        return None
    window = layer.window(node.input_shape)
    if max(window.size) > _LONGEST_SIDE:
        return None
    passes = _passes(axes_of(target.batch, window), node.input_shape[-1])
    # Where every window has as many cells, the kernels divide.
    divides = layer.kind == "avg" and not any(map(any, window.margins))

    def sums(x: Array, geometries: Sequence[Geometry]) -> Array:
        for geometry in geometries:
            (x,) = WindowSum(cpu, geometry, geometry.taps if divides else 1)(x)
        return x

    def averaged(y: Array) -> Array:
        return y if divides else layer.average(y, window)

    def forward(for_gradient: bool, x: Array) -> tuple[Array, Any]:
        saved = []
        if layer.kind == "max":
            for geometry in passes:
                x, *winners = WindowMax(cpu, geometry, for_gradient)(x)
                saved += winners
        else:
            x = averaged(sums(x, passes)) if layer.kind == "avg" else root(sums(x * x, passes))
        return x.reshape(len(x), *node.output_shape), x if layer.kind == "l2" else saved

    def backward(arguments: Sequence[Array], saved: Any, dy: Array, wanted: Sequence[bool]) -> tuple[Array]:
        adjoints, dy = [geometry.adjoint() for geometry in reversed(passes)], dy.reshape(passes[-1].output_shape)
        if layer.kind == "avg":
            return (sums(averaged(dy), adjoints),)
        if layer.kind == "l2":
            return (arguments[0] * sums(jnp.where(saved == 0, 0, dy / saved), adjoints),)
        for geometry, winners in zip(adjoints, reversed(saved), strict=True):
            (dy,) = Unpool(cpu, geometry)(dy, winners)
        return (dy,)

    stock = partial(layer.apply, scope=Scope({}))
    function = with_gradient(stock, lambda x: forward(False, x)[0], partial(forward, True), backward)
    return weightless_step(nodes[:1], "pool", function, target)


def sliced_pool(nodes: Sequence[Node], target: Target) -> Step | None:
    """For accelerators, where the gradient of the stock pool is not deterministic."""
    layer = nodes[0].layer
    if target.platform == "cpu" or type(layer) is not Pool or math.prod(layer.size or ()) > _SLICES:
        return None
    return weightless_step(nodes[:1], "strided_slices", partial(slices.pool_windows, layer), target)


def channel_pool(nodes: Sequence[Node], target: Target) -> Step | None:
    node, layer = nodes[0], nodes[0].layer
    size = node.input_shape[-1] // node.output_shape[-1]
    if type(layer) is not ChannelPool or size > (_AVERAGED_CHANNELS if layer.kind == "avg" else _SLICES):
        return None
    return weightless_step(nodes[:1], "strided_slices", partial(slices.pool_channels, layer.kind, size), target)


RULES = [generated_pool, sliced_pool, channel_pool]
