"""A learned factor and offset for each channel, alone or after normalising each example."""

import math
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator, Field

from runner.config.spec import Count, Number, normal_name
from runner.errors import ShapeError
from runner.layers.base import Array, Arrays, Global, Layer, Pointwise, Scope, Shape, Weight, widened
from runner.layers.initializers import constant
from runner.layers.window import along

Epsilon = Annotated[Number, Field(gt=0)]


def _read_start(value: Any) -> Any:
    return {"ones": 1, "zeros": 0}.get(normal_name(value), value) if isinstance(value, str) else value


class Affine(Layer):
    """A layer that ends by multiplying each channel by its `weight` and adding its `bias`."""

    init: Annotated[Number, BeforeValidator(_read_start, float | Literal["ones", "zeros"])] | None = None  # 1

    def weights(self, shape: Shape) -> dict[str, Weight]:
        weight = Weight(shape[-1:], constant(1 if self.init is None else self.init))
        return {"weight": weight, "bias": Weight(shape[-1:], constant(0))}

    def flops(self, shape: Shape) -> int:
        return 2 * math.prod(shape)


def _affine(x: Array, weights: Arrays) -> Array:
    y = x * along(weights["weight"], -1, x.ndim)
    return y + along(weights["bias"], -1, x.ndim) if "bias" in weights else y


class Scale(Affine, Pointwise):
    """A learned factor and offset for each channel."""

    bias: bool = True

    def weights(self, shape: Shape) -> dict[str, Weight]:
        return {key: weight for key, weight in super().weights(shape).items() if self.bias or key != "bias"}

    def apply(self, x: Array, scope: Scope) -> Array:
        return _affine(x, scope.weights)

    def reference(self, x: np.ndarray, weights: Arrays) -> np.ndarray:
        return _affine(x, weights)

    def describe(self) -> str:
        return "a factor and an offset for each channel" if self.bias else "a factor for each channel"


class _ExampleNorm(Affine):
    eps: Epsilon = 1e-5

    def _grouped(self, x: Array) -> Array:
        """[sets, cells, groups, channels of a group]: the values of a set and group are normalised together."""
        raise NotImplementedError

    def flops(self, shape: Shape) -> int:
        return 7 * math.prod(shape)

    def apply(self, x: Array, scope: Scope) -> Array:
        from jax import lax

        grouped = self._grouped(widened(x))
        centred = grouped - grouped.mean(1, keepdims=True).mean(3, keepdims=True)
        # jaxlib 0.10 miscompiles a long sum that is fused with its squares.
        variance = lax.optimization_barrier(centred**2).mean(1, keepdims=True).mean(3, keepdims=True)
        return _affine((centred * lax.rsqrt(variance + self.eps)).reshape(x.shape), scope.weights).astype(x.dtype)

    def reference(self, x: np.ndarray, weights: Arrays) -> np.ndarray:
        grouped = self._grouped(x)
        mean, variance = grouped.mean((1, 3), keepdims=True), grouped.var((1, 3), keepdims=True)
        return _affine(((grouped - mean) / np.sqrt(variance + self.eps)).reshape(x.shape), weights)


class GroupNorm(_ExampleNorm, Global):
    """Normalises each of `groups` groups of channels over the whole of an example."""

    groups: Count

    def output_shape(self, shape: Shape) -> Shape:
        if shape[-1] % self.groups:
            raise ShapeError(f"{self.groups} groups do not divide its {shape[-1]} channels")
        return shape

    def _grouped(self, x: Array) -> Array:
        return x.reshape(len(x), -1, self.groups, x.shape[-1] // self.groups)

    def describe(self) -> str:
        return ", ".join(self.changed_from({"groups": None, "eps": 1e-5}))


class LayerNorm(_ExampleNorm, Pointwise):
    """Normalises the channels of each cell."""

    def _grouped(self, x: Array) -> Array:
        return x.reshape(-1, 1, 1, x.shape[-1])

    def describe(self) -> str:
        return ", ".join(["over the channels", *self.changed_from({"eps": 1e-5})])
