"""The values that weights start from."""

import math
from collections.abc import Callable
from typing import Annotated, Literal

import numpy as np

from runner.config.spec import one_of
from runner.layers.base import Shape

Initializer = Callable[[np.random.Generator, Shape], np.ndarray]
_Init = Literal["he", "glorot", "orthogonal", "zeros"]
Init = Annotated[_Init, one_of(_Init, kaiming="he", xavier="glorot", zero="zeros")]


def constant(value: float) -> Initializer:
    return lambda rng, shape: np.full(shape, value, np.float32)


def initializer(name: str | None, fan_in: float, fan_out: float) -> Initializer:
    """`fan_in` counts the inputs that one output sums, and `fan_out` the outputs that one input reaches."""
    if name == "zeros":
        return constant(0)
    if name == "orthogonal":
        return _orthogonal
    if name == "glorot":
        bound = math.sqrt(6 / (fan_in + fan_out))
        return lambda rng, shape: rng.uniform(-bound, bound, shape).astype(np.float32)
    return lambda rng, shape: rng.standard_normal(shape, np.float32) * np.float32(math.sqrt(2 / fan_in))


def _orthogonal(rng: np.random.Generator, shape: Shape) -> np.ndarray:
    """As a matrix [first axis, the rest], its rows or its columns are orthonormal, whichever are fewer."""
    rows, columns = shape[0], math.prod(shape[1:])
    q, r = np.linalg.qr(rng.standard_normal((max(rows, columns), min(rows, columns))))
    q *= np.sign(np.diag(r))  # Without this, QR favours some directions.
    return (q.T if rows < columns else q).reshape(shape).astype(np.float32)
