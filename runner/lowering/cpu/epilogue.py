"""What a kernel does with its sums while they are still in registers: bias, skip, activations and pooling."""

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
    "abs": lambda x, _: abs(x),
    "hardsigmoid": lambda x, _: _hardsigmoid(x),
    "hardswish": lambda x, _: x * _hardsigmoid(x),
    "sigmoid": lambda x, _: elementary.sigmoid(x),
    "log_sigmoid": lambda x, _: -elementary.softplus(-x),
    "tanh": lambda x, _: elementary.tanh(x),
    "elu": lambda x, _: x.code.where(x > 0, x, elementary.expm1(x.at_most(0))),
    "gelu": lambda x, _: x * elementary.normal_cdf(x),
    "silu": lambda x, _: x * elementary.sigmoid(x),
    "softplus": lambda x, _: elementary.softplus(x),
    "mish": lambda x, _: elementary.mish(x),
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
        return Nonlinearity(tuple(layer.model_dump(exclude={"name", "enabled"}).items()), layer.keeps_order)

    def __call__(self, x: Vector) -> Vector:
        settings = dict(self.settings)
        return _ACTIVATIONS[settings["fn"]](x, settings)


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
