"""Dropout."""

from typing import Annotated

import numpy as np
from pydantic import Field

from runner.config.spec import Number
from runner.layers.base import Array, Arrays, Pointwise, Scope, Shape


def _scrambled(bits: Array) -> Array:
    """MurmurHash3's last step, after which each of 32 bits depends on all that went in."""
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)


def _random_bits(keys: Array, count: int) -> Array:
    """[keys, count] numbers of 32 bits. They fuse with their use, which `jax.random`'s do not on a CPU."""
    import jax

    words, places = jax.random.key_data(keys), jax.numpy.arange(count, dtype=np.uint32)[None]
    return _scrambled(_scrambled(places + words[:, :1]) ^ words[:, 1:2])


class Dropout(Pointwise):
    """In training, zeroes the share `rate` of the values and scales up the rest."""

    rate: Annotated[Number, Field(ge=0, lt=1)] = 0.5

    def flops(self, shape: Shape) -> int:
        return 0

    def apply(self, x: Array, scope: Scope) -> Array:
        import jax

        if not scope.train or not self.rate:
            return x
        kept = _random_bits(scope.keys, x[0].size).reshape(x.shape) >= np.uint32(self.rate * 2**32)
        return jax.numpy.where(kept, x / (1 - self.rate), 0)

    def reference(self, x: np.ndarray, weights: Arrays) -> np.ndarray:
        return x
