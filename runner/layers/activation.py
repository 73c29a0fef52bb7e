"""Functions applied to each value, and softmax."""

import math
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BeforeValidator, model_validator

from runner.config.spec import Number, one_of
from runner.layers.base import Array, Arrays, Pointwise, Scope, Shape, Weight, widened
from runner.layers.initializers import constant
from runner.layers.window import along

Function = Literal[
    "relu", "sigmoid", "log_sigmoid", "tanh", "leaky_relu", "elu", "gelu", "gelu_tanh", "silu", "softplus", "mish",
    "relu6", "hardsigmoid", "hardswish", "clip", "abs", "identity",
]  # fmt: skip
FORMULAS = {
    "relu": "max(0, x)",
    "sigmoid": "1/(1+e^-x)",
    "log_sigmoid": "log(1/(1+e^-x))",
    "tanh": "tanh(x)",
    "leaky_relu": "x if x>0 else {slope:g}x",
    "elu": "x if x>0 else e^x-1",
    "gelu": "x*(1+erf(x/sqrt2))/2",
    "silu": "x/(1+e^-x)",
    "softplus": "log(1+e^x)",
    "gelu_tanh": "x*(1+tanh(0.798x+0.0357x^3))/2",
    "mish": "x*tanh(log(1+e^x))",
    "relu6": "min(max(0, x), 6)",
    "hardsigmoid": "min(max(0, x/6+1/2), 1)",
    "hardswish": "x*min(max(0, x/6+1/2), 1)",
    "clip": "x held within [{low:g}, {high:g}]",
    "abs": "|x|",
    "identity": "x",
}


_ALIASES = {
    "logsig": "sigmoid",
    "logistic": "sigmoid",
    "leakyrelu": "leaky_relu",
    "swish": "silu",
    "hard_sigmoid": "hardsigmoid",
    "hard_swish": "hardswish",
    "clamp": "clip",
}
_NOT_MONOTONIC = ("gelu", "gelu_tanh", "silu", "mish", "hardswish", "abs")


def _refuse_ambiguous(value: Any) -> Any:
    if str(value).strip().lower() in ("log-sigmoid", "log sigmoid"):
        raise ValueError(
            f"{value!r} has two meanings: use sigmoid for 1/(1+e^-x), the 'log-sigmoid' of textbooks and MATLAB, "
            "or log_sigmoid for its logarithm, as in JAX and PyTorch"
        )
    return value


def _softplus(x: Array) -> Array:
    """max(x, 0) + log(1 + e^-|x|), the logarithm as the series of 2 atanh: XLA's log1p is four times slower here."""
    import jax.numpy as jnp

    x = widened(x)
    tail = jnp.exp(jnp.where(x > 0, -x, x))
    # At most a third, so each term adds three bits. XLA would give a quotient that is used twice a loop of its own.
    ratio = tail * (1 / (2 + tail))
    square, series = ratio * ratio, jnp.zeros_like(x)
    for power in range(4 * x.dtype.itemsize + 1, 0, -2):
        series = series * square + 2 / power
    return jnp.where(x > 0, x, 0) + ratio * series


def _relu6(x: Array) -> Array:
    import jax.numpy as jnp

    return jnp.where(x <= 0, 0, jnp.where(x >= 6, 6, x))


class Activation(Pointwise):
    """A function applied to each value."""

    fn: Annotated[
        Function,
        one_of(Function, **_ALIASES),
        BeforeValidator(_refuse_ambiguous),
    ]
    slope: Number = 0.01  # Of leaky_relu, below zero.
    min: Number | None = None  # Of clip, as is max.
    max: Number | None = None

    @model_validator(mode="after")
    def _clip_has_bounds(self) -> Self:
        if self.fn == "clip" and self.min is None and self.max is None:
            raise ValueError("clip needs min, max or both")
        if self.bounds[0] > self.bounds[1]:
            raise ValueError(f"min ({self.min:g}) is above max ({self.max:g})")
        return self

    @property
    def bounds(self) -> tuple[float, float]:
        """Of clip."""
        return -math.inf if self.min is None else self.min, math.inf if self.max is None else self.max

    @property
    def keeps_order(self) -> bool:
        """Whether a larger input never gives a smaller output, so that max pooling may come first."""
        return self.slope > 0 if self.fn == "leaky_relu" else self.fn not in _NOT_MONOTONIC

    def apply(self, x: Array, scope: Scope) -> Array:
        import jax

        where, (low, high) = jax.numpy.where, self.bounds
        own: Mapping[str, Callable[[Array], Array]] = {
            # Selects throughout: fused into a sum, XLA's CPU max and min drop NaN.
            "relu": lambda x: where(x <= 0, 0, x),
            "relu6": _relu6,
            "hardsigmoid": lambda x: _relu6(x + 3) / 6,
            "hardswish": lambda x: x * _relu6(x + 3) / 6,
            "clip": lambda x: where(x < low, low, where(x > high, high, x)),
            "leaky_relu": lambda x: where(x > 0, x, self.slope * x),
            "gelu_tanh": lambda x: jax.nn.gelu(x, approximate=True),
            "mish": lambda x: x * jax.numpy.tanh(_softplus(x)),
            "gelu": lambda x: jax.nn.gelu(x, approximate=False),
            "abs": lambda x: x * jax.numpy.sign(x),  # Unlike jnp.abs, its slope at 0 is PyTorch's 0.
            "softplus": _softplus,
            "log_sigmoid": lambda x: -_softplus(-x),
        }
        return (own.get(self.fn) or getattr(jax.nn, self.fn))(x).astype(x.dtype)

    def reference(self, x: np.ndarray, weights: Arrays) -> np.ndarray:
        def gelu() -> np.ndarray:
            from scipy.special import ndtr

            return x * ndtr(x)

        functions: Mapping[str, Callable[[], np.ndarray]] = {
            "relu": lambda: np.maximum(x, 0),
            "sigmoid": lambda: np.exp(-np.logaddexp(0, -x)),
            "log_sigmoid": lambda: -np.logaddexp(0, -x),
            "tanh": lambda: np.tanh(x),
            "leaky_relu": lambda: np.where(x > 0, x, self.slope * x),
            "elu": lambda: np.where(x > 0, x, np.expm1(np.minimum(x, 0))),
            "gelu": gelu,
            "silu": lambda: x * np.exp(-np.logaddexp(0, -x)),
            "softplus": lambda: np.logaddexp(0, x),
            "gelu_tanh": lambda: x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
            "mish": lambda: x * np.tanh(np.logaddexp(0, x)),
            "relu6": lambda: np.clip(x, 0, 6),
            "hardsigmoid": lambda: np.clip(x / 6 + 0.5, 0, 1),
            "hardswish": lambda: x * np.clip(x / 6 + 0.5, 0, 1),
            "clip": lambda: np.clip(x, *self.bounds),
            "abs": lambda: np.abs(x),
            "identity": lambda: x,
        }
        return functions[self.fn]()

    def describe(self) -> str:
        return f"{self.fn}: {FORMULAS[self.fn].format(slope=self.slope, low=self.bounds[0], high=self.bounds[1])}"


class PReLU(Pointwise):
    """A leaky ReLU that learns a slope for each channel."""

    def weights(self, shape: Shape) -> dict[str, Weight]:
        return {"weight": Weight(shape[-1:], constant(0.25))}

    def apply(self, x: Array, scope: Scope) -> Array:
        return self.reference(x, scope.weights)

    def reference(self, x: Array, weights: Arrays) -> Array:
        return x.__array_namespace__().where(x > 0, x, along(weights["weight"], -1, x.ndim) * x)

    def describe(self) -> str:
        return "x if x>0 else a learned slope times x"


class Power(Pointwise):
    """Raises each value to `exponent`. With -1 and `multiply`, it divides."""

    exponent: Number

    def apply(self, x: Array, scope: Scope) -> Array:
        return x ** (int(self.exponent) if self.exponent.is_integer() and abs(self.exponent) < 64 else self.exponent)

    def reference(self, x: np.ndarray, weights: Arrays) -> np.ndarray:
        return np.power(x, self.exponent)

    def describe(self) -> str:
        return f"x^{self.exponent:g}"


class Softmax(Pointwise):
    """Turns the last axis into probabilities."""

    def flops(self, shape: Shape) -> int:
        return 4 * math.prod(shape)

    def apply(self, x: Array, scope: Scope) -> Array:
        import jax

        return jax.nn.softmax(widened(x)).astype(x.dtype)

    def reference(self, x: np.ndarray, weights: Arrays) -> np.ndarray:
        raised = np.exp(x - x.max(axis=-1, keepdims=True))
        return raised / raised.sum(axis=-1, keepdims=True)

    def describe(self) -> str:
        return "e^x / sum(e^x)"


class LogSoftmax(Pointwise):
    """The logarithm of softmax. Its values are still scores, so a stack that ends with it can be trained."""

    def flops(self, shape: Shape) -> int:
        return 4 * math.prod(shape)

    def apply(self, x: Array, scope: Scope) -> Array:
        import jax

        return jax.nn.log_softmax(widened(x)).astype(x.dtype)

    def reference(self, x: np.ndarray, weights: Arrays) -> np.ndarray:
        return x - np.logaddexp.reduce(x, axis=-1, keepdims=True)

    def describe(self) -> str:
        return "x - log(sum(e^x))"
