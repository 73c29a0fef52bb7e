"""Extending an input past its edges, alone or as the first step of a convolution."""

from typing import Annotated, Literal, Self

import numpy as np
from pydantic import model_validator

from runner.config.spec import Number, SignedPadding, one_of
from runner.errors import ShapeError, dims
from runner.layers.base import Array, Arrays, Layer, Locality, Scope, Shape, spatial
from runner.layers.window import Sides, Window

Boundary = Literal["zero", "constant", "symmetric", "reflect", "wrap", "edge"]


class Padded(Layer):
    """A layer whose padding is filled by a boundary rule."""

    boundary: Annotated[Boundary, one_of(Boundary, symm="symmetric", zeros="zero")] = "zero"
    fill: Number = 0.0

    @model_validator(mode="after")
    def _fill_needs_constant(self) -> Self:
        if self.fill and self.boundary == "zero":
            raise ValueError(f"fill: {self.fill:g} needs boundary: constant")
        return self

    def locality(self) -> Locality:
        return "global" if self.boundary == "wrap" else "windowed"

    def pad(self, x: Array, sides: Sides) -> Array:
        """Extend a NumPy or JAX batch by the boundary rule."""
        pad, widths = x.__array_namespace__().pad, ((0, 0), *sides, (0, 0))
        if self.boundary in ("zero", "constant"):
            return pad(x, widths, constant_values=self.fill)
        return pad(x, widths, mode=self.boundary)


class Pad(Padded):
    """Adds cells on each side. A negative amount crops, which happens first."""

    padding: SignedPadding

    def for_input(self, shape: Shape) -> Self:
        return self.with_axes(shape, "padding")

    def kept(self, shape: Shape) -> list[slice]:
        """Along each axis, the input cells that are not cropped."""
        sides = zip(spatial(shape), self.padding, strict=True)
        return [slice(max(-before, 0), length + min(after, 0)) for length, (before, after) in sides]

    @property
    def added(self) -> Sides:
        return tuple((max(before, 0), max(after, 0)) for before, after in self.padding)

    def window(self, shape: Shape) -> Window:
        output = tuple(length + sum(sides) for length, sides in zip(spatial(shape), self.padding, strict=True))
        return Window(shape[:-1], output, (1,) * len(output), padding=self.padding)

    def output_shape(self, shape: Shape) -> Shape:
        if any(part.start >= part.stop for part in self.kept(shape)):
            raise ShapeError(f"{self.describe()} crops away all of its {dims(shape[:-1])} input")
        return (*self.window(shape).output, shape[-1])

    def flops(self, shape: Shape) -> int:
        return 0

    def apply(self, x: Array, scope: Scope) -> Array:
        return self.pad(x[:, *self.kept(x.shape[1:])], self.added)

    def reference(self, x: np.ndarray, weights: Arrays) -> np.ndarray:
        return self.apply(x, Scope({}))

    def describe(self) -> str:
        return ", ".join(self.changed_from({"padding": None, "boundary": "zero", "fill": 0.0}))
