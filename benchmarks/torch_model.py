"""Any stack of built-in layers as a PyTorch module, with the same keys in its state_dict."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from runner.graph.expansion import INPUT
from runner.graph.nodes import Node
from runner.layers.base import Arrays
from runner.layers.window import Sides

Operation = Callable[[Any], Tensor]


class TorchStack(nn.Module):
    """Takes and gives [batch, channels, height, width]."""

    def __init__(self, nodes: Sequence[Node], weights: Arrays | None = None) -> None:
        super().__init__()
        last_reader = {source: node.name for node in nodes for source in node.sources}
        self._steps = []
        for node in nodes:
            operation = _BUILDERS[node.type](node)
            if isinstance(operation, nn.Module):
                self._register(node.name, operation)
            spent = [source for source in set(node.sources) if last_reader[source] == node.name]
            self._steps.append((node.name, node.sources, operation, spent))
        if weights is not None:
            self.load_state_dict({key: torch.from_numpy(np.array(value)) for key, value in weights.items()})

    def _register(self, name: str, module: nn.Module) -> None:
        parent: nn.Module = self
        *path, leaf = name.split(".")
        for part in path:
            if not hasattr(parent, part):
                parent.add_module(part, nn.Module())
            parent = getattr(parent, part)
        parent.add_module(leaf, module)

    def forward(self, x: Tensor) -> Tensor:
        outputs = {INPUT: x}
        for name, sources, operation, spent in self._steps:
            outputs[name] = x = operation(*(outputs[source] for source in sources))
            for source in spent:
                del outputs[source]
        return x


def _is_even(sides: Sides) -> bool:
    return all(before == after for before, after in sides)


def _pad(x: Tensor, sides: Sides, boundary: str = "constant", fill: float = 0.0) -> Tensor:
    widths = (*sides[1], *sides[0])
    if boundary in ("zero", "constant"):
        return functional.pad(x, widths, value=fill)
    if boundary != "symmetric":
        return functional.pad(x, widths, {"reflect": "reflect", "wrap": "circular", "edge": "replicate"}[boundary])
    for axis, side in zip((2, 3), sides, strict=True):
        x = x.index_select(axis, torch.from_numpy(np.pad(np.arange(x.shape[axis]), side, "symmetric")))
    return x


class _Conv(nn.Conv2d):
    def __init__(self, node: Node) -> None:
        layer, channels = node.layer, node.input_shape[2]
        sides = layer.window(node.input_shape).padding
        built_in = not np.any(sides) or (layer.boundary == "zero" and _is_even(sides))
        geometry = (layer.kernel_size, layer.stride, (sides[0][0], sides[1][0]) if built_in else 0, layer.dilation)
        super().__init__(channels, node.output_shape[2], *geometry, layer.group_count(channels), layer.bias)
        self.extend = None if built_in else partial(_pad, sides=sides, boundary=layer.boundary, fill=layer.fill)
        self.flip = bool(layer.filters and layer.flip)
        if not layer.filters:
            del self.weight
            taps = torch.from_numpy(layer.correlation(channels, {}).transpose(3, 2, 0, 1).copy())
            self.register_buffer("weight", taps.float(), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        weight = self.weight.flip(2, 3) if self.flip else self.weight
        return self._conv_forward(self.extend(x) if self.extend else x, weight, self.bias)


class _Dense(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.flatten(1))


def _activation(node: Node) -> Operation:
    own = {
        "log_sigmoid": functional.logsigmoid,
        "leaky_relu": partial(functional.leaky_relu, negative_slope=node.layer.slope),
        "abs": torch.abs,
        "identity": lambda x: x,
    }
    return own.get(node.layer.fn) or getattr(functional, node.layer.fn)


def _pool(node: Node) -> Operation:
    layer, window = node.layer, node.layer.window(node.input_shape)
    before = (window.margins[0][0], window.margins[1][0])
    built_in = _is_even(window.margins) and not any(window.overhang) and all(2 * np.array(before) <= window.size)
    geometry = (window.size, window.stride, before if built_in else 0)
    if layer.kind != "max" and window.dilation != (1, 1):
        raise NotImplementedError("PyTorch dilates max pooling alone")
    if layer.kind == "avg" and built_in:
        return lambda x: functional.avg_pool2d(x, *geometry, count_include_pad=layer.count_padding)
    shares = torch.from_numpy(layer.average(np.ones((1, *window.output, 1)), window)[..., 0])

    def pool(x: Tensor) -> Tensor:
        x = x if built_in else _pad(x, window.margins, fill=layer.neutral)
        if layer.kind == "max":
            return functional.max_pool2d(x, *geometry, window.dilation)
        sums = functional.avg_pool2d(x * x if layer.kind == "l2" else x, *geometry, divisor_override=1)
        return sums.sqrt() if layer.kind == "l2" else sums * shares.to(x.dtype)

    return pool


def _reduce(kind: str, x: Tensor, axes: Any) -> Tensor:
    return {"max": torch.amax, "avg": torch.mean, "l2": torch.linalg.vector_norm}[kind](x, dim=axes)


def _batchnorm(node: Node) -> nn.Module:
    kind = nn.BatchNorm2d if len(node.input_shape) == 3 else nn.BatchNorm1d
    return kind(node.input_shape[-1], node.layer.eps, node.layer.momentum)


_BUILDERS: dict[str, Callable[[Node], Any]] = {
    "conv": _Conv,
    "activation": _activation,
    "pool": _pool,
    "batchnorm": _batchnorm,
    "dense": lambda node: _Dense(math.prod(node.input_shape), node.layer.units, node.layer.bias),
    "dropout": lambda node: nn.Dropout(node.layer.rate),
    "global_pool": lambda node: lambda x: _reduce(node.layer.kind, x, (2, 3)),
    "channel_pool": lambda node: lambda x: _reduce(node.layer.kind, x.unflatten(1, (node.output_shape[-1], -1)), 2),
    "flatten": lambda node: partial(torch.flatten, start_dim=1),
    "softmax": lambda node: partial(torch.softmax, dim=1),
    "add": lambda node: torch.add,
}
