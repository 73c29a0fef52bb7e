"""Pooling over windows, over the whole image and over channels."""

import math
from collections.abc import Mapping
from fractions import Fraction
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import model_validator

from runner.config.spec import Count, Extents, Padding, one_of
from runner.errors import ShapeError, dims
from runner.layers.base import (
    Array,
    Arrays,
    Footprint,
    Global,
    Layer,
    Locality,
    Pointwise,
    Scope,
    Shape,
    spatial,
    widened,
)
from runner.layers.window import Window, along, slide

_Kind = Literal["max", "avg", "l2"]
Kind = Annotated[_Kind, one_of(_Kind, average="avg", mean="avg", maximum="max")]
Mode = Literal["valid", "same"]
_WINDOW_FIELDS = ("size", "stride", "mode", "padding", "dilation", "ceil", "count_padding")


def root(squares: Array) -> Array:
    """A square root whose gradient at 0 is 0, with no epsilon in the value."""
    import jax.numpy as jnp

    empty = squares == 0
    return jnp.where(empty, 0, jnp.sqrt(jnp.where(empty, 1, squares)))


def _first_maximum(x: Array, axis: int) -> Array:
    """argmax keeps NaN, which jnp.max drops in jaxlib 0.10, and gives a tie's gradient to its first cell."""
    import jax
    import jax.numpy as jnp

    @jax.custom_jvp
    def pick(x: Array, first: Array) -> Array:
        return jnp.take_along_axis(x, first, axis).squeeze(axis)

    @pick.defjvp
    def _(primals: Any, tangents: Any) -> tuple[Array, Array]:
        """A gather's own gradient is a scatter, which is slow on a GPU."""
        (x, first), (dx, _) = primals, tangents
        is_first = jax.lax.broadcasted_iota(first.dtype, x.shape, axis) == first
        return pick(x, first), jnp.where(is_first, dx, 0).sum(axis)

    return pick(x, jnp.argmax(x, axis, keepdims=True))


def _reduce(kind: str, x: Array, axis: int) -> Array:
    from jax import lax

    if kind == "max":
        return _first_maximum(x, axis)
    if kind == "avg":
        return widened(x).mean(axis).astype(x.dtype)
    # jaxlib 0.10 miscompiles a long sum that is fused with its squares.
    return root(lax.optimization_barrier(widened(x) ** 2).sum(axis)).astype(x.dtype)


def _reduce_reference(kind: str, x: np.ndarray, axis: int) -> np.ndarray:
    if kind == "l2":
        return np.linalg.norm(x, axis=axis)
    return x.max(axis) if kind == "max" else x.mean(axis)


class Pool(Layer):
    """The maximum, the average or the root of the sum of squares of each window."""

    kind: Kind = "max"
    size: Extents | None = None  # 2, unless there is an output size.
    stride: Extents | None = None
    mode: Annotated[Mode, one_of(Mode)] = "valid"
    padding: Padding = ((0, 0),)
    dilation: Extents = (1,)
    ceil: bool = False
    count_padding: bool = False
    output: Extents | None = None  # In place of all the above but kind: the size to pool to.

    @classmethod
    def takes(cls, key: str, declared: Mapping[str, Any]) -> bool:
        return super().takes(key, declared) and not (declared.get("output") is not None and key in _WINDOW_FIELDS)

    @model_validator(mode="after")
    def _settle(self) -> Self:
        if self.output is None:
            self.size = self.size or (2,)
            self.stride = self.stride or self.size
        elif given := self.changed_from({key: Pool.model_fields[key].default for key in _WINDOW_FIELDS}):
            raise ValueError(f"output sets the windows, so {given[0]} does not apply")
        return self

    def for_input(self, shape: Shape) -> Layer:
        if self.output:
            return AdaptivePool(name=self.name, kind=self.kind, output=self.output).with_axes(shape, "output")
        return self.with_axes(shape, "size", "stride", "dilation", "padding")

    def locality(self) -> Locality:
        return "windowed"

    @property
    def neutral(self) -> float:
        """The padding value that changes no result."""
        return -math.inf if self.kind == "max" else 0.0

    def window(self, shape: Shape) -> Window:
        assert self.size and self.stride
        return slide(spatial(shape), self.size, self.stride, self.dilation, self.padding, self.mode, ceil=self.ceil)

    def output_shape(self, shape: Shape) -> Shape:
        window = self.window(shape)
        if any(any(window.padding[axis]) and not window.counts(axis).all() for axis in window.axes):
            raise ShapeError(
                f"a {dims(window.span)} window on its {dims(window.input)} input would hold padding alone; "
                "use less padding or a larger size"
            )
        return (*window.output, shape[-1])

    def flops(self, shape: Shape) -> int:
        return (
            (2 if self.kind == "l2" else 1) * math.prod(self.window(shape).size) * math.prod(self.output_shape(shape))
        )

    def average(self, sums: Array, window: Window) -> Array:
        return window.average(sums, with_padding=self.count_padding)

    def apply(self, x: Array, scope: Scope) -> Array:
        import jax.numpy as jnp
        from jax import lax

        window = self.window(x.shape[1:])
        geometry = ((1, *window.size, 1), (1, *window.stride, 1), ((0, 0), *window.margins, (0, 0)))

        def over_windows(values: Array, start: float, combine: Array) -> Array:
            return lax.reduce_window(values, start, combine, *geometry, window_dilation=(1, *window.dilation, 1))

        if self.kind == "avg":
            return self.average(over_windows(widened(x), 0.0, lax.add), window).astype(x.dtype)
        if self.kind == "l2":
            return root(over_windows(widened(x) ** 2, 0.0, lax.add)).astype(x.dtype)
        if max(window.dilation) > 1:
            # lax has no gradient for a dilated maximum.
            padded = jnp.pad(x, geometry[2], constant_values=self.neutral)
            return _reduce("max", jnp.stack([seen for _, seen in window.taps(padded)]), 0)
        # In jaxlib 0.10, a windowed maximum drops NaN from 4,096 elements up.
        holds_nan = over_windows(jnp.isnan(x).astype(x.dtype), -math.inf, lax.max) > 0
        return jnp.where(holds_nan, jnp.nan, over_windows(x, -math.inf, lax.max))

    def reference(self, x: np.ndarray, weights: Arrays) -> np.ndarray:
        window = self.window(x.shape[1:])
        padded = np.pad(x, ((0, 0), *window.margins, (0, 0)), constant_values=self.neutral)
        y = np.full((len(x), *window.output, x.shape[-1]), self.neutral)
        for _, seen in window.taps(padded**2 if self.kind == "l2" else padded):
            y = np.maximum(y, seen) if self.kind == "max" else y + seen
        if self.kind == "avg":
            return self.average(y, window)
        return np.sqrt(y) if self.kind == "l2" else y

    def describe(self) -> str:
        usual = {"stride": self.size, "mode": "valid", "padding": 0, "dilation": 1, "ceil": False}
        return ", ".join([f"{self.kind} {dims(self.size or ())}", *self.changed_from(usual)])


class AdaptivePool(Global):
    """A pool with an `output` size. As in PyTorch, windows that do not divide the input evenly overlap."""

    kind: Kind
    output: Extents

    def output_shape(self, shape: Shape) -> Shape:
        return (*self.output, shape[-1])

    def bounds(self, shape: Shape, axis: int) -> tuple[np.ndarray, np.ndarray]:
        """Where each window along `axis` starts and stops."""
        edges = np.arange(self.output[axis] + 1) * shape[axis]
        return edges[:-1] // self.output[axis], -(-edges[1:] // self.output[axis])

    def footprint(self, shape: Shape) -> list[Footprint]:
        spans = (stop - start for start, stop in (self.bounds(shape, axis) for axis in range(len(self.output))))
        return [Footprint(int(span.max()), Fraction(n, len(span))) for n, span in zip(shape, spans, strict=False)]

    def apply(self, x: Array, scope: Scope) -> Array:
        import jax.numpy as jnp

        y = widened(x)
        for axis in range(
            len(self.output), 0, -1
        ):  # The last first, so that a tie goes to the first cell in row order.
            start, stop = self.bounds(x.shape[1:], axis - 1)
            if x.shape[axis] % len(start) == 0:
                y = _reduce(self.kind, y.reshape(*y.shape[:axis], len(start), -1, *y.shape[axis + 1 :]), axis + 1)
                continue
            cells = start[:, None] + np.arange((stop - start).max())
            inside = (cells < stop[:, None]).reshape(*(1,) * axis, *cells.shape, *(1,) * (y.ndim - axis - 1))
            windows = jnp.where(inside, y.take(cells, axis, mode="clip"), -math.inf if self.kind == "max" else 0)
            y = _reduce(self.kind, windows, axis + 1)
            y = y * along((cells.shape[1] / (stop - start)).astype(y.dtype), axis, y.ndim) if self.kind == "avg" else y
        return y.astype(x.dtype)

    def reference(self, x: np.ndarray, weights: Arrays) -> np.ndarray:
        for axis in range(1, x.ndim - 1):
            windows = (x.take(range(*ends), axis) for ends in zip(*self.bounds(x.shape[1:], axis - 1), strict=True))
            x = np.stack([_reduce_reference(self.kind, window, axis) for window in windows], axis)
        return x

    def describe(self) -> str:
        return f"{self.kind} to {dims(self.output)}"


class GlobalPool(Global):
    """Pools each channel over the whole image, giving [batch, channels]."""

    kind: Kind = "avg"

    def output_shape(self, shape: Shape) -> Shape:
        return (shape[len(spatial(shape))],)

    def window(self, shape: Shape) -> Window:
        return Window(shape[:-1], (1,) * len(shape[:-1]), shape[:-1])

    def apply(self, x: Array, scope: Scope) -> Array:
        return _reduce(self.kind, x.reshape(len(x), -1, x.shape[-1]), 1)

    def reference(self, x: np.ndarray, weights: Arrays) -> np.ndarray:
        return _reduce_reference(self.kind, x.reshape(len(x), -1, x.shape[-1]), 1)

    def describe(self) -> str:
        return f"{self.kind} over the image"


class ChannelPool(Pointwise):
    """Pools each run of `size` neighbouring channels, or all of them, into one."""

    kind: Kind = "max"
    size: Count | None = None

    def output_shape(self, shape: Shape) -> Shape:
        size = self.size or shape[-1]
        if shape[-1] % size:
            raise ShapeError(f"size {size} does not divide its {shape[-1]} channels")
        return (*shape[:-1], shape[-1] // size)

    def apply(self, x: Array, scope: Scope) -> Array:
        return _reduce(self.kind, x.reshape(*x.shape[:-1], -1, self.size or x.shape[-1]), x.ndim)

    def reference(self, x: np.ndarray, weights: Arrays) -> np.ndarray:
        return _reduce_reference(self.kind, x.reshape(*x.shape[:-1], -1, self.size or x.shape[-1]), -1)

    def describe(self) -> str:
        return f"{self.kind} over {self.size or 'all'} channels"
