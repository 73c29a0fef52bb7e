"""What a kernel does with its sums while they are still in registers: bias, skip, activations and pooling."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

from runner.layers.activation import Activation
from runner.layers.base import Layer
from runner.lowering.cpu import elementary
from runner.lowering.cpu.values import Vector


def _hardsigmoid(x: Vector) -> Vector:
    return ((x + 3) * (1 / 6)).at_least(0).at_most(1)


# Each takes a vector and the layer's settings.
_ACTIVATIONS: Mapping[str, Callable[[Vector, Mapping[str, Any]], Vector]] = {
    "identity": lambda x, _: x,
    "relu": lambda x, _: x.at_least(0),
    "relu6": lambda x, _: x.at_least(0).at_most(6),
    "leaky_relu": lambda x, settings: x.code.where(x > 0, x, x * settings["slope"]),
    "clip": lambda x, settings: x.at_least(settings["bounds"][0]).at_most(settings["bounds"][1]),
    "abs": lambda x, _: abs(x),
    "hardsigmoid": lambda x, _: _hardsigmoid(x),
    "hardswish": lambda x, _: x * _hardsigmoid(x),
    "sigmoid": lambda x, _: elementary.sigmoid(x),
    "log_sigmoid": lambda x, _: -elementary.softplus(-x),
    "tanh": lambda x, _: elementary.tanh(x),
    "elu": lambda x, _: x.code.where(x > 0, x, elementary.expm1(x.at_most(0))),
    "gelu": lambda x, _: x * elementary.normal_cdf(x),
    "gelu_tanh": lambda x, _: x * elementary.sigmoid(x * (x * x).fma(0.044715, 1) * math.sqrt(8 / math.pi)),
    "silu": lambda x, _: x * elementary.sigmoid(x),
    "softplus": lambda x, _: elementary.softplus(x),
    "mish": lambda x, _: elementary.mish(x),
}

# From the output y and its cotangent to that of the input, for the activations whose output tells their slope.
_PULLBACKS: Mapping[str, Callable[[Vector, Vector, Mapping[str, Any]], Vector]] = {
    "identity": lambda y, dy, _: dy,
    "relu": lambda y, dy, _: y.code.where(y <= 0, 0, dy),
    "relu6": lambda y, dy, _: y.code.where((y <= 0) | (y >= 6), 0, dy),
    "leaky_relu": lambda y, dy, settings: y.code.where(y > 0, dy, dy * settings["slope"]),
    "sigmoid": lambda y, dy, _: dy * y * (1 - y),
    "tanh": lambda y, dy, _: dy * (1 - y) * (1 + y),
}


@dataclass(frozen=True)
class Nonlinearity:
    """An activation as a hashable value, without its layer's name."""

    settings: tuple[tuple[str, Any], ...]
    keeps_order: bool

    @staticmethod
    def of(layer: Layer) -> "Nonlinearity | None":
        """None unless the layer is an activation that kernels can compute."""
        if type(layer) is not Activation or layer.fn not in _ACTIVATIONS:
            return None
        return Nonlinearity((("fn", layer.fn), ("slope", layer.slope), ("bounds", layer.bounds)), layer.keeps_order)

    def __call__(self, x: Vector) -> Vector:
        settings = dict(self.settings)
        return _ACTIVATIONS[settings["fn"]](x, settings)

    @property
    def has_pullback(self) -> bool:
        return self.keeps_order and dict(self.settings)["fn"] in _PULLBACKS

    def pullback(self, y: Vector, dy: Vector) -> Vector:
        settings = dict(self.settings)
        return _PULLBACKS[settings["fn"]](y, dy, settings)


def contest(best: Vector, winner: Vector, cell: Vector, number: Vector | float) -> tuple[Vector, Vector]:
    """One step of a maximum that remembers the number of its cell. The first of equals wins, and so does NaN."""
    wins = (cell > best) | cell.is_nan()
    return cell.code.where(wins, cell, best), cell.code.where(wins, number, winner)


def pool(kind: str, cells: Sequence[Vector]) -> Vector:
    """The `max`, `avg` or `l2` of the cells of one window, lane by lane."""
    if kind == "max":
        return reduce(Vector.maximum, cells)
    if kind == "avg":
        return reduce(Vector.__add__, cells) / len(cells)
    return reduce(lambda total, cell: cell.fma(cell, total), cells[1:], cells[0] * cells[0]).sqrt()


@dataclass(frozen=True)
class Epilogue:
    activations: tuple[Nonlinearity, ...] = ()
    pool: str | None = None  # The kind of pool that follows them.

    def __call__(self, cells: Sequence[Vector], bias: Vector | None = None, skip: Vector | None = None) -> Vector:
        """One output from the sums of one pooling window, or from one sum. A skip goes with one sum only."""
        if self.pool == "max" and all(function.keeps_order for function in self.activations):
            return self._finish(pool("max", cells), bias, skip)  # Pooling first leaves less to activate.
        finished = [self._finish(cell, bias, skip) for cell in cells]
        return pool(self.pool, finished) if self.pool else finished[0]

    def _finish(self, x: Vector, *addends: Vector | None) -> Vector:
        for addend in addends:
            x = x if addend is None else x + addend
        for function in self.activations:
            x = function(x)
        return x
