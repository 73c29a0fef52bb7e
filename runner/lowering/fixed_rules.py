"""Rules for banks of fixed kernels on the CPU, and for pools on too few channels to fill a vector."""

import math
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import jax
import numpy as np
from jax import lax

from runner.graph.nodes import Node
from runner.layers.base import Array, Scope, Shape, widened
from runner.layers.conv import Conv
from runner.layers.pool import ChannelPool, GlobalPool, Pool
from runner.layers.window import Window
from runner.lowering import pool_rules
from runner.lowering.cpu.code import ceil_div
from runner.lowering.cpu.derivatives import Function, differentiated_as, with_gradient
from runner.lowering.cpu.filters.borders import Border
from runner.lowering.cpu.processor import Cpu
from runner.lowering.fixed_lowerings import Filtering
from runner.lowering.fusion import Chain
from runner.lowering.step import Call, Step, plain_step
from runner.lowering.target import Target

_WIDEST_POOL = 64
_PATCH_SIDE, _PATCHED_SIDE = 16, 64  # A global pool first shrinks an input with such sides, by patches.


def fixed_kernel(nodes: Sequence[Node], target: Target) -> Step | None:
    """A bank of kernels applied to each channel, with the activations and pools that follow it."""
    node, conv, cpu = nodes[0], nodes[0].layer, target.cpu
    if cpu is None or type(conv) is not Conv or (bank := conv.bank) is None:
        return None
    window, chain = conv.window(node.input_shape), Chain(nodes[1:])
    if window.stride[-1] > cpu.lanes:  # More than a vector of sums would be dropped for each that is kept.
        return None
    border = Border(window.padding, conv.boundary, conv.fill)
    alone, fused = (Filtering.of_bank(cpu, bank, window, border, node.input_shape[-1]) for _ in range(2))
    fused.take_from(chain)

    def backward(arguments: Sequence[Array], saved: Any, dy: Array, wanted: Any) -> list[Array]:
        return jax.vjp(partial(conv.pad, sides=window.padding), *arguments)[1](_adjoint(cpu, bank, window, dy))

    stock = partial(conv.apply, scope=Scope({}, target.precision))
    linear = with_gradient(stock, alone, lambda x: (alone(x), ()), backward)
    function = differentiated_as(lambda x: _in_turn(chain.taken, target, linear(x)), fused)
    return pool_rules.weightless_step((node, *chain.taken), fused.name, function, target)


def row_pool(nodes: Sequence[Node], target: Target) -> Step | None:
    """A pool, with the activations and channel pools that follow it."""
    chain, shape, cpu = Chain(nodes), nodes[0].input_shape, target.cpu
    layer: Any = nodes[0].layer
    if cpu is None or target.train or len(shape) < 2 or shape[-1] >= cpu.lanes:
        return None
    fast: Function
    if type(layer) is ChannelPool:
        fast = stages = Filtering.of_input(cpu, Border(((0, 0),) * len(shape[1:])), shape)
        stages.take_from(chain)
    elif type(layer) is Pool and max(*(window := layer.window(shape)).span, *window.stride) <= _WIDEST_POOL:
        fast = _window_pool(cpu, chain, window, shape)
    elif len(shape) > 2 and min(shape[:-1]) >= _PATCHED_SIDE and chain.take_type(GlobalPool):
        fast = _global_pool(cpu, layer, shape)
    else:
        return None
    function = differentiated_as(partial(_in_turn, chain.taken, target), fast)
    return pool_rules.weightless_step(chain.taken, "row_pool", function, target)


def _window_pool(cpu: Cpu, chain: Chain, window: Window, shape: Shape) -> Function:
    chain.take_type(Pool)
    pool: Any = chain.taken[0].layer
    stages = Filtering.of_input(cpu, Border(window.margins, fill=pool.neutral), shape)
    if pool.kind == "avg" and np.any(window.margins):  # Its windows differ in their number of cells.
        stages.add_pool(pool.kind, window, divisor=1)
        return lambda x: pool.average(stages(x), window)
    stages.add_pool(pool.kind, window)
    stages.take_from(chain)
    return stages


def _global_pool(cpu: Cpu, pool: GlobalPool, shape: Shape) -> Function:
    """The stock reduction, which is slow on few channels, then has little left to do."""
    sides, patch = shape[:-1], (_PATCH_SIDE,) * len(shape[:-1])
    counts, padding = tuple(map(ceil_div, sides, patch)), tuple((0, -side % _PATCH_SIDE) for side in sides)
    stages = Filtering.of_input(cpu, Border(padding, fill=Pool(kind=pool.kind).neutral), shape)
    stages.add_pool(pool.kind, Window(sides, counts, patch, patch), divisor=math.prod(sides) / math.prod(counts))
    return lambda x: pool.apply(stages(x), Scope({}))


def _adjoint(cpu: Cpu, bank: np.ndarray, window: Window, dy: Array) -> Array:
    """The gradient to the padded input: each kernel, turned around, on the cotangent of its own responses."""
    spread = lax.pad(dy, dy.dtype.type(0), [(0, 0, stride - 1) for stride in (1, *window.stride, 1)])
    inner, count = spread.shape[1:-1], len(bank)
    padded = tuple(length + sum(sides) for length, sides in zip(window.input, window.padding, strict=True))
    sides = tuple((span - 1, whole - length) for span, whole, length in zip(window.span, padded, inner, strict=True))
    back = Window(inner, padded, window.size, dilation=window.dilation, padding=sides)
    filters = (Filtering.of_bank(cpu, np.flip(each)[None], back, Border(sides), dy.shape[-1] // count) for each in bank)
    return reduce(lax.add, (function(spread[..., place::count]) for place, function in enumerate(filters)))


def _in_turn(nodes: Sequence[Node], target: Target, x: Array) -> Array:
    """Apply the layers one by one. Derivatives need that, since they read the values between them."""
    for node in nodes:
        step = next(filter(None, (rule([node], target) for rule in pool_rules.RULES)), None) or plain_step(node, target)
        x = widened(step.run(step.pack({}), x, Call(target)))
    return x


RULES = [fixed_kernel, row_pool]
