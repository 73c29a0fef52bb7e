"""The layers that the benchmark uses as a PyTorch module, with the same keys in its state_dict."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from runner.graph.nodes import Node
from runner.graph.wiring import INPUT
from runner.layers.base import Arrays
from runner.layers.window import Sides

Operation = Callable[[Any], Tensor]


class TorchStack(nn.Module):
    """Takes and gives [batch, channels, *spatial]."""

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


def _for_axes(name: str, node: Node, home: Any = functional) -> Any:
    return getattr(home, f"{name}{max(len(node.input_shape) - 1, 1)}d")


def _is_even(sides: Sides) -> bool:
    return all(before == after for before, after in sides)


def _pad(x: Tensor, sides: Sides, boundary: str = "constant", fill: float = 0.0) -> Tensor:
    widths = [width for side in reversed(sides) for width in side]
    if boundary in ("zero", "constant"):
        return functional.pad(x, widths, value=fill)
    if boundary != "symmetric":
        return functional.pad(x, widths, {"reflect": "reflect", "wrap": "circular", "edge": "replicate"}[boundary])
    for axis, side in enumerate(sides, start=2):
        x = x.index_select(axis, torch.from_numpy(np.pad(np.arange(x.shape[axis]), side, "symmetric")).to(x.device))
    return x


class _Conv(nn.Module):
    def __init__(self, node: Node) -> None:
        super().__init__()
        layer, channels = node.layer, node.input_shape[-1]
        sides = layer.window(node.input_shape).padding
        built_in = not np.any(sides) or (layer.boundary == "zero" and _is_even(sides))
        padding = [before for before, _ in sides] if built_in else 0
        settings = {"stride": layer.stride, "dilation": layer.dilation, "groups": layer.group_count(channels)}
        self.convolve = partial(_for_axes("conv", node), padding=padding, **settings)
        self.extend = None if built_in else partial(_pad, sides=sides, boundary=layer.boundary, fill=layer.fill)
        self.flipped = list(range(2, 2 + len(sides))) if layer.filters and layer.flip else []
        self.bias = None
        for key, weight in node.weights.items():
            setattr(self, key, nn.Parameter(torch.empty(weight.shape)))
        if not layer.filters:
            taps = torch.from_numpy(np.moveaxis(layer.correlation(channels, {}), (-1, -2), (0, 1)).copy())
            self.register_buffer("weight", taps.float(), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        weight = self.weight.flip(self.flipped) if self.flipped else self.weight
        return self.convolve(self.extend(x) if self.extend else x, weight, self.bias)


def _conv_transpose(node: Node) -> nn.Module:
    layer, channels = node.layer, node.input_shape[-1]
    geometry = (layer.size, layer.stride, [before for before, _ in layer.padding], layer.output_padding)
    module = _for_axes("ConvTranspose", node, nn)
    return module(channels, node.output_shape[-1], *geometry, layer.group_count(channels), layer.bias, layer.dilation)


class _Dense(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.flatten(1))


def _activation(node: Node) -> Operation:
    own = {
        "log_sigmoid": functional.logsigmoid,
        "leaky_relu": partial(functional.leaky_relu, negative_slope=node.layer.slope),
        "gelu_tanh": partial(functional.gelu, approximate="tanh"),
        "clip": partial(torch.clamp, min=node.layer.min, max=node.layer.max),
        "abs": torch.abs,
        "identity": lambda x: x,
    }
    return own.get(node.layer.fn) or getattr(functional, node.layer.fn)


def _pool(node: Node) -> Operation:
    layer, window = node.layer, node.layer.window(node.input_shape)
    before = [side for side, _ in window.margins]
    built_in = _is_even(window.margins) and not any(window.overhang) and all(2 * np.array(before) <= window.size)
    geometry = (window.size, window.stride, before if built_in else 0)
    if layer.kind != "max" and max(window.dilation) > 1:
        raise NotImplementedError("PyTorch dilates max pooling alone")
    average, maximum = _for_axes("avg_pool", node), _for_axes("max_pool", node)
    if layer.kind == "avg" and built_in:
        return lambda x: average(x, *geometry, count_include_pad=layer.count_padding)
    shares = torch.from_numpy(layer.average(np.ones((1, *window.output, 1)), window)[..., 0])

    def pool(x: Tensor) -> Tensor:
        x = x if built_in else _pad(x, window.margins, fill=layer.neutral)
        if layer.kind == "max":
            return maximum(x, *geometry, window.dilation)
        sums = average(x * x if layer.kind == "l2" else x, *geometry, divisor_override=1)
        return sums.sqrt() if layer.kind == "l2" else sums * shares.to(x)

    return pool


def _reduce(kind: str, x: Tensor, axes: Any) -> Tensor:
    return {"max": torch.amax, "avg": torch.mean, "l2": torch.linalg.vector_norm}[kind](x, dim=axes)


def _batchnorm(node: Node) -> nn.Module:
    return _for_axes("BatchNorm", node, nn)(node.input_shape[-1], node.layer.eps, node.layer.momentum)


_BUILDERS: dict[str, Callable[[Node], Any]] = {
    "conv": _Conv,
    "conv_transpose": _conv_transpose,
    "activation": _activation,
    "pool": _pool,
    "batchnorm": _batchnorm,
    "dense": lambda node: _Dense(math.prod(node.input_shape), node.layer.units, node.layer.bias),
    "dropout": lambda node: nn.Dropout(node.layer.rate),
    "global_pool": lambda node: lambda x: _reduce(node.layer.kind, x, tuple(range(2, x.ndim))),
    "channel_pool": lambda node: lambda x: _reduce(node.layer.kind, x.unflatten(1, (node.output_shape[-1], -1)), 2),
    "flatten": lambda node: partial(torch.flatten, start_dim=1),
    "softmax": lambda node: partial(torch.softmax, dim=1),
    "add": lambda node: torch.add,
    "multiply": lambda node: torch.mul,
    "concat": lambda node: lambda *parts: torch.cat(parts, 1),
}
