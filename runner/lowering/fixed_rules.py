"""Rules for banks of fixed kernels on the CPU, where the stock convolution is about a hundred times too slow."""

import math
from collections.abc import Sequence

import numpy as np

from runner.graph.nodes import Node
from runner.layers.base import Array
from runner.layers.conv import Conv
from runner.lowering import pool_rules
from runner.lowering.cpu.borders import Border
from runner.lowering.cpu.fusion import differentiated_as
from runner.lowering.cpu.pooling import pool_channels
from runner.lowering.epilogue import gather_epilogue
from runner.lowering.fixed_lowerings import Filtering, choose
from runner.lowering.pool_rules import weightless_step
from runner.lowering.step import Step
from runner.lowering.target import Target


def fixed_kernel(nodes: Sequence[Node], target: Target) -> Step | None:
    """A bank of kernels applied to each channel, with the activations and pools that follow it."""
    node, conv = nodes[0], nodes[0].layer
    if target.platform != "cpu" or type(conv) is not Conv or conv.bank is None or conv.bank.ndim != 3:
        return None
    border = Border(fill=conv.fill) if conv.boundary in ("zero", "constant") else Border(conv.boundary)
    dtype, outputs = np.promote_types(target.dtype, np.float32), target.batch * math.prod(node.output_shape)
    count, window = len(conv.bank), conv.window(node.input_shape)
    is_pooled = gather_epilogue(nodes[1:], count, math.inf)[0].pooling is not None
    if (lowering := choose(Filtering(conv.bank, dtype, window, border, outputs, is_pooled))) is None:
        return None
    fused = lowering.fused
    epilogue, following = gather_epilogue(nodes[1:], count, lowering.pool_rows)
    covered = (node, *following)

    def in_turn(x: Array) -> Array:
        return epilogue.finish(lowering.respond(x), count)

    def run(x: Array) -> Array:
        # A fused pool may meet its cells column by column, but a tie's gradient belongs to the first in row order.
        y = differentiated_as(in_turn, lambda x: fused(x, epilogue))(x) if fused else in_turn(x)
        unmerged = y.shape[3] // covered[-1].output_shape[2]
        return pool_channels(y, epilogue.merge, unmerged) if epilogue.merge and unmerged > 1 else y

    return weightless_step(covered, lowering.name, run, target)


RULES = [fixed_kernel, *pool_rules.RULES]
