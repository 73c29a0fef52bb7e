"""Convolutions and dense layers on a CPU, each as one step with the batchnorm, skip, activations and pool behind it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax.numpy as jnp
import numpy as np

from runner.graph.nodes import Node
from runner.layers.base import Array
from runner.layers.batchnorm import BatchNorm
from runner.layers.conv import Conv
from runner.layers.conv_transpose import ConvTranspose
from runner.layers.dense import Dense
from runner.layers.pool import Pool
from runner.layers.rearrange import Flatten
from runner.layers.window import Window, along
from runner.lowering.cpu.convolution import Convolution
from runner.lowering.cpu.epilogue import Epilogue
from runner.lowering.cpu.geometry import Geometry, axes_of
from runner.lowering.fusion import Chain
from runner.lowering.step import Call, Step, Tensors, apply_in_turn, own_weights
from runner.lowering.target import Target

_POOL_CELLS = 9  # Under one pool. Their sums must fit in the registers together.


@dataclass(frozen=True)
class _Head:
    """A layer seen as a convolution."""

    node: Node
    geometry: Geometry
    prepare: Callable[[Array], Array] = lambda x: x  # What is done to its input first.


def _head(chain: Chain, batch: int) -> _Head | None:
    flatten = chain.take_type(Flatten)
    if node := chain.take_type(Dense):
        # One window covers the input. Flattening goes channel by channel, which is the order of a filter's weights.
        *sizes, channels = (flatten or node).input_shape
        window = Window(tuple(sizes), (1,) * len(sizes), tuple(sizes))
        return _Head(node, Geometry(axes_of(batch, window), channels, node.output_shape[-1]))
    if flatten or not (node := chain.take_type(Conv, ConvTranspose)):
        return None
    layer: Any = node.layer
    inputs, outputs = node.input_shape[-1], node.output_shape[-1]
    groups, sides = layer.group_count(inputs), None
    if type(layer) is ConvTranspose:
        axes = tuple(axis.adjoint() for axis in axes_of(batch, layer.adjoint(node.input_shape)))
    else:
        window = layer.window(node.input_shape)
        if layer.boundary != "zero":
            sides = window.padding
            padded = tuple(length + sum(side) for length, side in zip(window.input, sides, strict=True))
            window = replace(window, input=padded, padding=())
        axes = axes_of(batch, window)
    # Several filters for each channel are depthwise too, on a repeated input.
    repeats = outputs // inputs if 1 < inputs == groups else 1

    def prepare(x: Array) -> Array:
        x = layer.pad(x, sides) if sides else x
        return jnp.repeat(x, repeats, -1) if repeats > 1 else x

    return _Head(node, Geometry(axes, inputs * repeats, outputs, groups * repeats), prepare)


def _fusible_pool(node: Node, target: Target) -> bool:
    """Its windows tile the convolution's output."""
    if type(node.layer) is not Pool or (target.gradient and node.layer.kind != "max"):
        return False
    window = node.layer.window(node.input_shape)
    is_tiling = window.size == window.stride == window.span and not np.any(window.margins)
    return is_tiling and math.prod(window.size) <= _POOL_CELLS


def _weights(head: _Head, norm: Node | None, tensors: Tensors, target: Target) -> tuple[Array, Array | None]:
    """The weights, in PyTorch's order, and the bias, with any batchnorm folded into both."""
    layer, own = head.node.layer, own_weights(head.node, tensors, target)
    if isinstance(layer, Conv) and layer.filters is None:
        own = {"weight": np.moveaxis(layer.correlation(head.node.input_shape[-1], own), (-1, -2), (0, 1))}
    weights, bias = own["weight"].astype(target.dtype, copy=False), own.get("bias")
    if norm is None:
        return weights, bias
    assert isinstance(norm.layer, BatchNorm)
    own = own_weights(norm, tensors, target)
    scale = own["weight"] / (own["running_var"] + norm.layer.eps) ** 0.5
    shift = -own["running_mean"] if bias is None else bias - own["running_mean"]
    if isinstance(layer, ConvTranspose):
        groups = layer.group_count(len(weights))
        scale_of_each = scale.reshape(groups, -1).repeat(len(weights) // groups, 0)
        return weights * scale_of_each.reshape(*weights.shape[:2], *(1,) * len(layer.size)), shift * scale + own["bias"]
    return weights * along(scale, 0, weights.ndim), shift * scale + own["bias"]


def convolution(nodes: Sequence[Node], target: Target) -> Step | None:
    chain, cpu = Chain(nodes), target.exact_cpu
    if cpu is None or (head := _head(chain, target.batch)) is None:
        return None
    layer: Any = head.node.layer
    is_learned, transposed = "weight" in head.node.weights, type(layer) is ConvTranspose
    norm = chain.take_type(BatchNorm) if is_learned and not target.train else None
    tail_start, skip = len(chain.taken), chain.skip()
    activations, geometry = chain.activations_for(target), head.geometry
    pool: Any = type(layer) is Conv and not skip and chain.take(lambda node: _fusible_pool(node, target))
    if pool:
        sides = zip(geometry.axes, (1, *pool.layer.size), strict=True)
        geometry = replace(geometry, axes=tuple(replace(axis, pool=side) for axis, side in sides))
        if pool.layer.kind == "max" and not activations:  # The epilogue pools first wherever that changes nothing.
            activations = chain.activations_for(target, keeping_order=True)
    flipped = transposed or (is_learned and bool(getattr(layer, "flip", False)))
    epilogue = Epilogue(activations, pool.layer.kind if pool else None)
    needs = {"exact": not is_learned, "weights_change": target.gradient, "keeps_ties": target.input_gradient}
    operation = Convolution(cpu, geometry, epilogue, transposed, flipped, **needs)

    def pack(tensors: Tensors) -> tuple[Any, Array | None]:
        weights, bias = _weights(head, norm, tensors, target)
        return weights if target.gradient else operation.pack(weights), bias

    def run(packed: tuple[Any, Array | None], inputs: Any, call: Call) -> Array:
        x, addend = inputs if skip else (inputs, None)
        function = operation.differentiable(stock) if target.gradient else operation
        shaped = None if addend is None else addend.reshape(geometry.output_shape)
        return function(head.prepare(x), *packed, shaped).reshape(len(x), *chain.taken[-1].output_shape)

    def stock(x: Array, weights: Array, bias: Array | None, addend: Array | None) -> Array:
        y = operation.stock(x, weights)
        y = y if bias is None else y + along(bias, -1, y.ndim)
        return apply_in_turn(chain.taken[tail_start:], y, addend)

    return Step(chain.taken, "dense" if type(layer) is Dense else operation.kernel.name, run, pack)


RULES = [convolution]
