"""Rules for pooling layers that stand alone."""

import math
from collections.abc import Sequence
from functools import partial

from runner.graph.nodes import Node
from runner.layers.base import Scope, widened
from runner.layers.pool import ChannelPool, GlobalPool, Pool
from runner.lowering.cpu.fusion import differentiated_as
from runner.lowering.cpu.pooling import pool_channels, pool_in_two_passes, pool_rows, pool_slices
from runner.lowering.cpu.stencil import Function
from runner.lowering.epilogue import channel_run, pooling_of
from runner.lowering.step import Step
from runner.lowering.target import Target

ONE_PASS_CELLS = 16  # Past this, the CPU is quicker taking a window's rows and columns in turn.
SLICES = 64  # The most that one loop folds.
AVERAGED_CHANNELS = 16  # Past this the stock mean is quicker.
ROWS_FIRST_CELLS = 64 * 64  # The stock reduction does well enough on smaller images.


def weightless_step(nodes: Sequence[Node], lowering: str, function: Function, target: Target) -> Step:
    """It works in at least float32."""
    return Step(tuple(nodes), lowering, lambda weights, x, call: function(widened(x)).astype(target.dtype))


def pool(nodes: Sequence[Node], target: Target) -> Step | None:
    """Accelerators take slices too, since their gradient, unlike the stock one, is deterministic."""
    layer, on_cpu = nodes[0].layer, target.platform == "cpu"
    if type(layer) is not Pool:
        return None
    pooling = pooling_of(nodes[0])
    if math.prod(layer.size) <= (ONE_PASS_CELLS if on_cpu else SLICES):
        return weightless_step(nodes[:1], "strided_slices", partial(pool_slices, pooling=pooling), target)
    is_one_sum = layer.kind != "max" and pooling.window.output == (1, 1)
    if not on_cpu or is_one_sum or max(layer.size) > SLICES:
        return None
    run = differentiated_as(partial(layer.apply, scope=Scope({})), partial(pool_in_two_passes, pooling=pooling))
    return weightless_step(nodes[:1], "two_pass_slices", run, target)


def channel_pool(nodes: Sequence[Node], target: Target) -> Step | None:
    layer = nodes[0].layer
    if type(layer) is not ChannelPool:
        return None
    if (size := channel_run(nodes[0])) > (AVERAGED_CHANNELS if layer.kind == "avg" else SLICES):
        return None
    return weightless_step(nodes[:1], "strided_slices", partial(pool_channels, kind=layer.kind, size=size), target)


def global_pool(nodes: Sequence[Node], target: Target) -> Step | None:
    layer = nodes[0].layer
    if target.platform != "cpu" or type(layer) is not GlobalPool or layer.kind == "l2":
        return None
    if math.prod(nodes[0].input_shape[:2]) < ROWS_FIRST_CELLS:
        return None
    plain = partial(layer.apply, scope=Scope({}))
    run = differentiated_as(plain, lambda x: plain(pool_rows(x, layer.kind)))
    return weightless_step(nodes[:1], "rows_first", run, target)


RULES = [pool, channel_pool, global_pool]
