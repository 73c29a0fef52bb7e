"""A bank of fixed kernels and the work that follows it, as the lowerings of fixed kernels see them.

Responses are laid out kernel by kernel along the batch axis, [count * N, H, W, C], until an epilogue finishes them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import jax.numpy as jnp

from runner.layers.base import Array
from runner.layers.window import Pair, Window
from runner.lowering.cpu.pooling import Pooling, merge, pool_slices

Function = Callable[[Array], Array]

_NO_POOLING = Pooling("max", Window((1, 1), (1, 1), (1, 1)))


def _unchanged(x: Array) -> Array:
    return x


@dataclass(frozen=True)
class Epilogue:
    """In the order of the fields. The functions act on each value alone."""

    first: Function = _unchanged
    merge: str | None = None  # The kind of pooling that turns the kernels' responses into one.
    second: Function = _unchanged
    pooling: Pooling | None = None  # Without padding.
    last: Function = _unchanged

    def mix(self, responses: Sequence[Array]) -> Array:
        """Everything before the pooling. Unless they are merged, the responses come as one array."""
        responses = [self.first(response) for response in responses]
        return self.second(merge(self.merge, responses) if self.merge else responses[0])

    def finish(self, responses: Array, count: int) -> Array:
        """The layers' output, from the responses of `count` kernels."""
        y = self.mix(_split(responses, count) if self.merge else [responses])
        y = self.last(pool_slices(y, self.pooling) if self.pooling else y)
        if self.merge or count == 1:
            return y
        by_kernel = y.reshape(count, -1, *y.shape[1:])
        return jnp.moveaxis(by_kernel, 0, -1).reshape(*by_kernel.shape[1:4], -1)


def _split(responses: Array, count: int) -> list[Array]:
    batch = len(responses) // count
    return [responses[start : start + batch] for start in range(0, len(responses), batch)]


@dataclass(frozen=True)
class Stencil:
    """Each kernel of `bank`, [count, h, w], is applied to each channel."""

    bank: Array
    window: Window
    epilogue: Epilogue = field(default_factory=Epilogue)

    @property
    def pooling(self) -> Pooling:
        return self.epilogue.pooling or _NO_POOLING

    @property
    def interleaves(self) -> bool:
        """Whether each input channel gives several output channels."""
        return len(self.bank) > 1 and not self.epilogue.merge

    @property
    def output(self) -> Pair:
        return (self.epilogue.pooling or self).window.output

    def step(self, axis: int) -> int:
        """Input cells between neighbouring outputs."""
        return self.window.stride[axis] * self.pooling.window.stride[axis]

    def offsets(self, axis: int) -> list[int]:
        """Where the kernel lies for each cell of the pool."""
        pool = self.pooling.window
        return [cell * pool.dilation[axis] * self.window.stride[axis] for cell in range(pool.size[axis])]

    def span(self, axis: int) -> int:
        """Input cells under one output."""
        return self.offsets(axis)[-1] + self.window.span[axis]
