"""Resampling to another size, as PyTorch's `interpolate` does."""

import math
from collections.abc import Mapping
from fractions import Fraction
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from runner import limits
from runner.config.spec import Extents, Number, one_of, per_axis
from runner.errors import ShapeError, dims
from runner.layers.base import Array, Arrays, Footprint, Layer, Locality, Scope, Shape, spatial, widened
from runner.layers.window import along

Kind = Literal["nearest", "linear"]
_Factor = Annotated[Number, Field(gt=0, le=limits.WINDOW_EXTENT)]


def _take(x: Array, cells: np.ndarray, axis: int) -> Array:
    """By repeating, where the scale is whole: that has a sum for its gradient, and `take` has a scatter."""
    length = x.shape[axis]
    times = len(cells) // length
    repeated = np.arange(length).repeat(times)
    if len(repeated) == len(cells):
        shift = int((cells == 0).sum()) - times
        sides = (max(shift, 0), max(-shift, 0))
        kept = slice(sides[1], sides[1] + len(cells))
        if np.array_equal(cells, np.pad(repeated, sides, "edge")[kept]):
            widths = [sides if other == axis else (0, 0) for other in range(x.ndim)]
            return x.__array_namespace__().pad(x.repeat(times, axis), widths, mode="edge")[*[slice(None)] * axis, kept]
    return x.take(cells, axis, mode="clip")


class Upsample(Layer):
    """Resamples by the factor `scale`, or to `size`."""

    scale: Annotated[tuple[_Factor, ...], *per_axis(_Factor)] | None = None
    size: Extents | None = None
    kind: Annotated[Kind, one_of(Kind, bilinear="linear", trilinear="linear")] = "nearest"
    align_corners: bool = False  # Of linear: the first and last cells keep their values.

    @classmethod
    def takes(cls, key: str, declared: Mapping[str, Any]) -> bool:
        return super().takes(key, declared) and not (key == "scale" and declared.get("size") is not None)

    @model_validator(mode="after")
    def _needs_scale_or_size(self) -> Self:
        if (self.scale is None) == (self.size is None):
            raise ValueError("give either scale or size")
        return self

    def for_input(self, shape: Shape) -> Self:
        return self.with_axes(shape, "scale", "size")

    def locality(self) -> Locality:
        return "resampled"

    def footprint(self, shape: Shape) -> list[Footprint]:
        lengths = zip(shape[:-1], self.output_shape(shape), strict=False)
        return [Footprint(1 if self.kind == "nearest" else 2, Fraction(old, new)) for old, new in lengths]

    def output_shape(self, shape: Shape) -> Shape:
        size = self.size or tuple(int(n * factor) for n, factor in zip(spatial(shape), self.scale or (), strict=True))
        if min(size) < 1:
            raise ShapeError(f"{self.describe()} leaves nothing of its {dims(shape[:-1])} input")
        return (*size, shape[-1])

    def flops(self, shape: Shape) -> int:
        return 0 if self.kind == "nearest" else 3 * (len(shape) - 1) * math.prod(self.output_shape(shape))

    def positions(self, shape: Shape, axis: int) -> np.ndarray:
        """Where in the input each output cell along `axis` lies. For `nearest` these are whole numbers."""
        old, new = shape[axis], self.output_shape(shape)[axis]
        step, cells = 1 / self.scale[axis] if self.scale else old / new, np.arange(new)
        if self.kind == "nearest":  # PyTorch decides between two cells in float32.
            return np.minimum((cells.astype(np.float32) * np.float32(step)).astype(int), old - 1)
        if self.align_corners:
            return np.linspace(0, old - 1, new)
        return np.clip((cells + 0.5) * step - 0.5, 0, old - 1)

    def _resample(self, x: Array) -> Array:
        """Of a NumPy or JAX batch, an axis at a time."""
        shape = x.shape[1:]
        for axis in range(len(shape) - 1):
            positions = self.positions(shape, axis)
            if not (positions % 1).any():
                x = _take(x, positions.astype(int), axis + 1)
            else:
                low, high = (_take(x, end(positions).astype(int), axis + 1) for end in (np.floor, np.ceil))
                share = along((positions % 1).astype(x.dtype), axis + 1, x.ndim)
                x = low * (1 - share) + high * share
        return x

    def apply(self, x: Array, scope: Scope) -> Array:
        return self._resample(widened(x)).astype(x.dtype)

    def reference(self, x: np.ndarray, weights: Arrays) -> np.ndarray:
        return self._resample(x)

    def describe(self) -> str:
        amount = f"to {dims(self.size)}" if self.size else f"by {dims(f'{n:g}' for n in self.scale or ())}"
        return ", ".join([f"{self.kind} {amount}", *self.changed_from({"align_corners": False})])
