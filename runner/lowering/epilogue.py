"""Which layers after a fixed kernel can be computed along with it."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from runner.graph.nodes import Node
from runner.layers.activation import Activation
from runner.layers.base import Array, Scope
from runner.layers.pool import ChannelPool, Pool
from runner.lowering.cpu.pooling import Pooling
from runner.lowering.cpu.stencil import Epilogue
from runner.lowering.fixed_lowerings import WIDE_BANK

_POOL_SIDE = 4


def gather_epilogue(nodes: Sequence[Node], count: int, rows: float) -> tuple[Epilogue, Sequence[Node]]:
    """The epilogue for `count` kernels in a loop with room for `rows` rows of a pool, and the layers that it covers.

    A channel pool over several of the bank's input channels comes last, and is done over the kernels alone.
    """
    rest = list(nodes)
    first, merge, pooling = _take_activations(rest), None, None
    second: list[Activation] = []
    last: list[Activation] = []
    if rest and type(layer := rest[0].layer) is ChannelPool and _merges(channel_run(rest[0]), count):
        merge = layer.kind
        if channel_run(rest.pop(0)) > count:
            return Epilogue(partial(_activate, first), merge), nodes[: len(nodes) - len(rest)]
        second = _take_activations(rest)
    if rest and type(rest[0].layer) is Pool and _fits(pooling_of(rest[0]), min(rows, _POOL_SIDE)):
        pooling = pooling_of(rest.pop(0))
        # Pooling first leaves a fraction of the values to activate.
        before = second if merge else first
        while pooling.kind == "max" and before and before[-1].keeps_order:
            last.insert(0, before.pop())
    activate = [partial(_activate, run) for run in (first, second, last)]
    return Epilogue(activate[0], merge, activate[1], pooling, activate[2]), nodes[: len(nodes) - len(rest)]


def pooling_of(node: Node) -> Pooling:
    assert isinstance(node.layer, Pool)
    return Pooling(node.layer.kind, node.layer.window(node.input_shape), node.layer.count_padding)


def channel_run(node: Node) -> int:
    """How many channels a channel pool turns into one."""
    return node.input_shape[-1] // node.output_shape[-1]


def _take_activations(nodes: list[Node]) -> list[Activation]:
    taken = []
    while nodes and type(layer := nodes[0].layer) is Activation:
        taken.append(layer)
        del nodes[0]
    return taken


def _activate(activations: Sequence[Activation], x: Array) -> Array:
    for activation in activations:
        x = activation.apply(x, Scope({}))
    return x


def _merges(run: int, count: int) -> bool:
    return 1 < count < WIDE_BANK and run % count == 0 and run // count < WIDE_BANK


def _fits(pooling: Pooling, rows: float) -> bool:
    """Windows that overlap would convolve their shared cells twice."""
    window = pooling.window
    limits = np.minimum(window.stride, (rows, _POOL_SIDE))
    return not np.any(window.margins) and bool((window.size <= limits).all())
