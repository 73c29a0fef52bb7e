"""A learned convolution as one step with the batchnorm, activation and max pool behind it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax.numpy as jnp

from runner.graph.nodes import Node
from runner.layers.activation import Activation
from runner.layers.base import Array, Scope
from runner.layers.batchnorm import BatchNorm
from runner.layers.conv import Conv
from runner.lowering.conv_lowerings import Convolution, choose
from runner.lowering.cpu.chunks import chunk_size, map_chunks, stored
from runner.lowering.cpu.max_pool import max_pool
from runner.lowering.layer_rules import is_small_max_pool
from runner.lowering.step import Call, Step, Tensors, own_weights
from runner.lowering.target import Target

_FEWEST_CHUNKS = 4  # A loop copies its results, which fewer do not repay.
_MOST_PADDING = 9  # The lowerings write the padded image out, so it may be only so many times the image.


@dataclass
class _Tail:
    """The layers that a convolution takes on. Pooling is done first, which leaves less for the bias and activation."""

    norm: Node | None = None
    activation: Node | None = None
    pool: Node | None = None

    def __len__(self) -> int:
        return sum(node is not None for node in (self.norm, self.activation, self.pool))


def _find_tail(following: Sequence[Node], target: Target) -> _Tail:
    tail, may_pool = _Tail(), True
    for node in following:
        if type(node.layer) is BatchNorm and not target.train and not tail:
            tail.norm = node
        elif type(node.layer) is Activation and not tail.activation:
            tail.activation, may_pool = node, may_pool and node.layer.keeps_order
        elif is_small_max_pool(node) and may_pool:
            tail.pool, may_pool = node, False
        else:
            break
    return tail


def _fold(norm: Any, own: Tensors, taps: Array, bias: Array | None) -> tuple[Array, Array]:
    """The taps and bias that do a batchnorm's work as well."""
    scale = own["weight"] / (own["running_var"] + norm.eps) ** 0.5
    shift = -own["running_mean"] if bias is None else bias - own["running_mean"]
    return taps * scale.reshape(1, 1, 1, -1), shift * scale + own["bias"]


def learned_conv(nodes: Sequence[Node], target: Target) -> Step | None:
    node, layer = nodes[0], nodes[0].layer
    if not (target.is_wide_cpu and type(layer) is Conv and layer.bank is None):
        return None
    channels, window = node.input_shape[2], layer.window(node.input_shape)
    sides = window.padding
    height, width = (length + sum(side) for length, side in zip(window.input, sides, strict=True))
    if layer.boundary != "zero":
        window = replace(window, input=(height, width), padding=((0, 0), (0, 0)))
    elif height * width > _MOST_PADDING * max(math.prod(window.input), 64):
        return None
    outputs, groups = node.output_shape[2], layer.group_count(channels)
    tail = _find_tail(nodes[1:], target)
    conv = Convolution(window, channels, outputs, groups, target.batch)
    # A fixed kernel is to stay exact on whole numbers.
    lowering = choose(conv, target if layer.filters else replace(target, direct=True))

    def pack(tensors: Tensors) -> tuple[Any, Array | None]:
        own = own_weights(node, tensors, target)
        taps, bias = layer.correlation(channels, own).astype(target.dtype), own.get("bias")
        if tail.norm:
            taps, bias = _fold(tail.norm.layer, own_weights(tail.norm, tensors, target), taps, bias)
        # Under a gradient the weights are packed inside the program, where reordering must not fuse with their use.
        return lowering.pack(stored(taps) if target.gradient else taps), bias

    def run(packed: tuple[Any, Array | None], x: Array, call: Call) -> Array:
        weights, bias = packed

        def on_chunk(x: Array) -> Array:
            y = lowering.run(x if layer.boundary == "zero" else layer.pad(x, sides), weights)
            y = stored(y) if lowering.is_loop and (tail.pool or target.gradient) else y
            y = max_pool(y, tail.pool.layer.window(tail.pool.input_shape)) if tail.pool else y
            y = y if bias is None else y + jnp.pad(bias, (0, y.shape[3] - outputs)).reshape(1, 1, 1, -1)
            y = tail.activation.layer.apply(y, Scope({})) if tail.activation else y
            return stored(y)[..., :outputs] if lowering.is_loop or y.shape[3] > outputs else y

        size = chunk_size(len(x), lowering.images * target.threads)
        gains = (lowering.has_scratch or tail.pool or target.gradient) and len(x) >= _FEWEST_CHUNKS * size
        return map_chunks(on_chunk, x, size) if gains else on_chunk(x)

    return Step(tuple(nodes[: 1 + len(tail)]), lowering.name, run, pack, lowering.images)


RULES = [learned_conv]
