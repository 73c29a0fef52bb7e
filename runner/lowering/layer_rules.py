"""Rules for the layers that stand between learned convolutions."""

import math
from collections.abc import Sequence

from runner.graph.nodes import Node
from runner.layers.base import Array, Scope
from runner.layers.batchnorm import BatchNorm
from runner.layers.dense import Dense, Flatten
from runner.layers.pool import Pool
from runner.lowering.cpu.chunks import stored
from runner.lowering.cpu.max_pool import max_pool
from runner.lowering.cpu.normalise import normalise
from runner.lowering.cpu.products import linear, product, transposed
from runner.lowering.step import Call, Step, Tensors, layer_step, own_weights
from runner.lowering.target import Target

_POOL_CELLS = 25  # Each cell is a term of the compiled loop.
_DENSE_ROWS = 128  # Enough to repay reading the weights.


def is_small_max_pool(node: Node) -> bool:
    if type(node.layer) is not Pool or node.layer.kind != "max":
        return False
    window = node.layer.window(node.input_shape)
    return max(math.prod(window.span), math.prod(window.stride)) <= _POOL_CELLS


def indexed_pool(nodes: Sequence[Node], target: Target) -> Step | None:
    node = nodes[0]
    if not (target.is_wide_cpu and target.gradient and is_small_max_pool(node)):
        return None
    window = node.layer.window(node.input_shape)
    return layer_step(node, target, "indexed_pool", lambda x, scope: max_pool(x, window))


def batch_statistics(nodes: Sequence[Node], target: Target) -> Step | None:
    layer = nodes[0].layer
    if not (target.is_wide_cpu and target.train and type(layer) is BatchNorm):
        return None

    def apply(x: Array, scope: Scope) -> Array:
        rows = x.reshape(-1, x.shape[-1])
        y, mean, variance = normalise(rows, scope.weights["weight"], scope.weights["bias"], layer.eps, scope.batch_axis)
        layer.track(mean, variance, len(rows), scope)
        return y.reshape(x.shape)

    return layer_step(nodes[0], target, "batch_statistics", apply)


def dense(nodes: Sequence[Node], target: Target) -> Step | None:
    """Flattening goes channel by channel. The weights are put in the image's order instead, where that is less work."""
    taken = tuple(nodes[: 2 if type(nodes[0].layer) is Flatten else 1])
    node, channels = taken[-1], taken[0].input_shape[-1]
    if not (target.is_wide_cpu and type(node.layer) is Dense):
        return None
    units = node.layer.units
    is_in_order = channels in (1, math.prod(taken[0].input_shape))
    moves_weights = is_in_order or not target.gradient or units < target.batch
    is_large = not target.gradient and target.batch > 16 and units > 64

    def pack(tensors: Tensors) -> tuple[Array, Array | None]:
        own = own_weights(node, tensors, target)
        weight = own["weight"]
        weight = weight.reshape(units, channels, -1).swapaxes(1, 2).reshape(units, -1) if moves_weights else weight
        return weight.T if is_large else weight, own.get("bias")

    def run(packed: tuple[Array, Array | None], x: Array, call: Call) -> Array:
        weight, bias = packed
        x = stored(x) if moves_weights else transposed(stored(x).reshape(len(x), -1, channels))
        y = (product if is_large else linear)(x.reshape(len(x), -1), weight)
        return y if bias is None else y + bias[None]

    return Step(taken, "product", run, pack, min(units / 4, _DENSE_ROWS))


RULES = [indexed_pool, batch_statistics, dense]
