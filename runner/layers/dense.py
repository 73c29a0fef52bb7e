"""The fully connected layer."""

import math

import numpy as np

from runner.config.spec import Count
from runner.layers.base import Array, Arrays, Global, Scope, Shape, Weight
from runner.layers.initializers import Init, constant, initializer
from runner.layers.rearrange import flattened


class Dense(Global):
    """A fully connected layer. It flattens its input if needed."""

    units: Count
    bias: bool = True
    init: Init | None = None

    def output_shape(self, shape: Shape) -> Shape:
        return (self.units,)

    def weights(self, shape: Shape) -> dict[str, Weight]:
        weight = Weight((self.units, math.prod(shape)), initializer(self.init, math.prod(shape), self.units))
        return {"weight": weight} | ({"bias": Weight((self.units,), constant(0))} if self.bias else {})

    def flops(self, shape: Shape) -> int:
        return 2 * self.units * math.prod(shape)

    def apply(self, x: Array, scope: Scope) -> Array:
        import jax.numpy as jnp

        y = jnp.einsum("ni,oi->no", flattened(x), scope.weights["weight"], precision=scope.precision)
        return y + scope.weights["bias"][None] if self.bias else y

    def reference(self, x: np.ndarray, weights: Arrays) -> np.ndarray:
        return flattened(x) @ weights["weight"].T + weights.get("bias", 0)

    def describe(self) -> str:
        return f"{self.units} units"
