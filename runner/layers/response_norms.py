"""Norms in which channels compete: each is scaled by its strength beside the others."""

import math
from typing import Annotated

import numpy as np
from pydantic import Field

from runner.config.spec import Count, Number
from runner.layers.base import Array, Arrays, Global, Pointwise, Scope, Shape, Weight, spatial, widened
from runner.layers.initializers import constant
from runner.layers.normalization import Epsilon
from runner.layers.pool import GlobalPool
from runner.layers.window import along


class LocalResponseNorm(Pointwise):
    """AlexNet's: x / (k + alpha * m) ** beta, where m is the mean square of `size` neighbouring channels."""

    size: Annotated[Count, Field(le=255)] = 5
    alpha: Annotated[Number, Field(ge=0)] = 1e-4
    beta: Number = 0.75
    k: Epsilon = 1.0

    @property
    def sides(self) -> tuple[int, int]:
        """The channels that a window reaches before and after its own."""
        return self.size // 2, (self.size - 1) // 2

    def flops(self, shape: Shape) -> int:
        return (self.size + 4) * math.prod(shape)

    def apply(self, x: Array, scope: Scope) -> Array:
        return self.reference(widened(x), {}).astype(x.dtype)

    def reference(self, x: Array, weights: Arrays) -> Array:
        squares = x.__array_namespace__().pad(x * x, [*[(0, 0)] * (x.ndim - 1), self.sides])
        sums = sum(squares[..., start : start + x.shape[-1]] for start in range(self.size))
        return x / (self.k + self.alpha / self.size * sums) ** self.beta


class GlobalResponseNorm(Global):
    """ConvNeXt V2's: x + weight * x * n + bias, where n is a channel's 2-norm over the mean of all those norms."""

    eps: Epsilon = 1e-6

    def output_shape(self, shape: Shape) -> Shape:
        return (*spatial(shape), shape[-1])

    def weights(self, shape: Shape) -> dict[str, Weight]:
        return {key: Weight(shape[-1:], constant(0)) for key in ("weight", "bias")}

    def flops(self, shape: Shape) -> int:
        return 4 * math.prod(shape)

    def _scaled(self, x: Array, norms: Array, weights: Arrays) -> Array:
        factors = 1 + weights["weight"][None] * norms / (norms.mean(-1, keepdims=True) + self.eps)
        return x * factors.reshape(len(x), *(1,) * (x.ndim - 2), -1) + along(weights["bias"], -1, x.ndim)

    def apply(self, x: Array, scope: Scope) -> Array:
        return self._scaled(x, GlobalPool(kind="l2").apply(widened(x), scope), scope.weights).astype(x.dtype)

    def reference(self, x: np.ndarray, weights: Arrays) -> np.ndarray:
        return self._scaled(x, GlobalPool(kind="l2").reference(x, {}), weights)

    def describe(self) -> str:
        return ", ".join(self.changed_from({"eps": 1e-6}))
