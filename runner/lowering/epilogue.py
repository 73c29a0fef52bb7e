"""The settings of pooling layers."""

from runner.graph.nodes import Node
from runner.layers.pool import Pool
from runner.lowering.cpu.pooling import Pooling


def pooling_of(node: Node) -> Pooling:
    assert isinstance(node.layer, Pool)
    return Pooling(node.layer.kind, node.layer.window(node.input_shape), node.layer.count_padding)


def channel_run(node: Node) -> int:
    """How many channels a channel pool turns into one."""
    return node.input_shape[-1] // node.output_shape[-1]
