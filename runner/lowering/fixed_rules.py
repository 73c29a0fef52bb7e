"""Rules for banks of fixed kernels on the CPU, and for pools on too few channels to fill a vector."""

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import jax
import numpy as np
from jax import lax

from runner.graph.nodes import Node
from runner.layers.base import Array, Scope, widened
from runner.layers.conv import Conv
from runner.layers.pool import ChannelPool, Pool
from runner.layers.window import Window
from runner.lowering import pool_rules
from runner.lowering.cpu.derivatives import Function, differentiated_as, with_gradient
from runner.lowering.cpu.filters.borders import Border
from runner.lowering.cpu.processor import Cpu
from runner.lowering.fixed_lowerings import Filtering
from runner.lowering.step import Call, Step, plain_step
from runner.lowering.target import Target

WIDEST_POOL = 64


def fixed_kernel(nodes: Sequence[Node], target: Target) -> Step | None:
    """A bank of kernels applied to each channel, with the activations and pools that follow it."""
    node, conv, cpu = nodes[0], nodes[0].layer, target.cpu
    if cpu is None or type(conv) is not Conv or (bank := conv.bank) is None:
        return None
    window = conv.window(node.input_shape)
    if window.stride[-1] > cpu.lanes:  # Columns that a stride skips are summed too, which would waste more than lanes.
        return None
    border = Border(window.padding, conv.boundary, conv.fill)
    alone, fused = (Filtering.of_bank(cpu, bank, window, border, node.input_shape[-1]) for _ in range(2))
    following = fused.take(nodes[1:])

    def backward(arguments: Sequence[Array], saved: Any, dy: Array, wanted: Any) -> list[Array]:
        return jax.vjp(partial(conv.pad, sides=window.padding), *arguments)[1](_adjoint(cpu, bank, window, dy))

    stock = partial(conv.apply, scope=Scope({}, target.precision))
    linear = with_gradient(stock, alone, lambda x: (alone(x), ()), backward)
    return _step((node, *following), fused.name, fused, lambda x: _in_turn(following, target, linear(x)), target)


def row_pool(nodes: Sequence[Node], target: Target) -> Step | None:
    node, pool, cpu = nodes[0], nodes[0].layer, target.cpu
    if cpu is None or target.train or len(node.input_shape) < 2 or node.input_shape[-1] >= cpu.lanes:
        return None
    if type(pool) is ChannelPool:
        fused = Filtering.of_input(cpu, Border(((0, 0),) * len(node.input_shape[1:])), node.input_shape)
        covered = fused.take(nodes)
        return _step(covered, fused.name, fused, partial(_in_turn, covered, target), target)
    if type(pool) is not Pool or max(*(window := pool.window(node.input_shape)).span, *window.stride) > WIDEST_POOL:
        return None
    fused = Filtering.of_input(cpu, Border(window.margins, fill=pool.neutral), node.input_shape)
    if pool.kind == "avg" and np.any(window.margins):  # Windows differ in their number of cells.
        fused.add_pool(pool.kind, window, divides=False)
        covered, fast = nodes[:1], lambda x: pool.average(fused(x), window)
    else:
        fused.add_pool(pool.kind, window)
        covered, fast = (node, *fused.take(nodes[1:])), fused
    return _step(covered, fused.name, fast, partial(_in_turn, covered, target), target)


def _adjoint(cpu: Cpu, bank: np.ndarray, window: Window, dy: Array) -> Array:
    """The gradient to the padded input: each kernel, turned around, on its own responses' with the stride undone."""
    gaps = [(0, 0, stride - 1) for stride in (1, *window.stride, 1)]
    spread = lax.pad(dy, dy.dtype.type(0), gaps)
    inner, padded = (
        spread.shape[1:-1],
        tuple(n + sum(sides) for n, sides in zip(window.input, window.padding, strict=True)),
    )
    sides = tuple((span - 1, whole - n) for span, whole, n in zip(window.span, padded, inner, strict=True))
    back, count = Window(inner, padded, window.size, dilation=window.dilation, padding=sides), len(bank)
    parts = (
        Filtering.of_bank(cpu, np.flip(kernel)[None], back, Border(sides), dy.shape[-1] // count)(
            spread[..., place::count]
        )
        for place, kernel in enumerate(bank)
    )
    return reduce(lax.add, parts)


def _in_turn(nodes: Sequence[Node], target: Target, x: Array) -> Array:
    for node in nodes:
        step = next(filter(None, (rule([node], target) for rule in pool_rules.RULES)), None) or plain_step(node, target)
        x = widened(step.run(step.pack({}), x, Call(target)))
    return x


def _step(nodes: Sequence[Node], name: str, fused: Function, in_turn: Function, target: Target) -> Step:
    """Derivatives need the values between the layers, so they take the layers in turn."""
    function = differentiated_as(in_turn, fused)
    return Step(tuple(nodes), name, lambda weights, x, call: function(widened(x)).astype(target.dtype))


RULES = [fixed_kernel, row_pool]
