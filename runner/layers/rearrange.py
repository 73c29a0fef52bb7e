"""Layers that move values and compute nothing. Where the order matters, it is PyTorch's: channel by channel."""

import math
from fractions import Fraction
from typing import Annotated, Self

import numpy as np
from pydantic import Field, field_validator

from runner import limits
from runner.config.spec import Count, Extents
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
    channels_first,
    channels_last,
)


def flattened(x: Array) -> Array:
    """[batch, features]."""
    return channels_first(x).reshape(len(x), -1)


class Rearrangement(Layer):
    """Its `apply` takes NumPy arrays too."""

    def flops(self, shape: Shape) -> int:
        return 0

    def reference(self, x: np.ndarray, weights: Arrays) -> np.ndarray:
        return self.apply(x, Scope({}))


class Flatten(Rearrangement, Global):
    """Lays each example out as one row, channel by channel."""

    def output_shape(self, shape: Shape) -> Shape:
        return (math.prod(shape),)

    def apply(self, x: Array, scope: Scope) -> Array:
        return flattened(x)


class Reshape(Rearrangement, Global):
    """Gives each example a new `shape`, channels last, and so undoes `flatten`. One length may be -1."""

    shape: Annotated[tuple[int, ...], Field(min_length=1, max_length=limits.AXES + 1)]

    @field_validator("shape")
    @classmethod
    def _has_lengths(cls, shape: tuple[int, ...]) -> tuple[int, ...]:
        if [length for length in shape if length < 1] not in ([], [-1]):
            raise ValueError(f"{list(shape)} is not valid; lengths are 1 or more, and one may be -1")
        return shape

    def output_shape(self, shape: Shape) -> Shape:
        values, known = math.prod(shape), abs(math.prod(self.shape))
        output = tuple(values // known if length == -1 else length for length in self.shape)
        if math.prod(output) != values:
            raise ShapeError(f"its {dims(shape)} input has {values:,} values, which do not fill {list(self.shape)}")
        return output

    def apply(self, x: Array, scope: Scope) -> Array:
        *cells, channels = self.output_shape(x.shape[1:])
        return channels_last(channels_first(x).reshape(len(x), channels, *cells))

    def describe(self) -> str:
        return f"to {list(self.shape)}"


class ChannelSlice(Rearrangement, Pointwise):
    """Keeps the channels `start:stop:step`. Negative numbers count from the end."""

    start: int = 0
    stop: int | None = None
    step: Count = 1

    def output_shape(self, shape: Shape) -> Shape:
        kept = range(shape[-1])[self.start : self.stop : self.step]
        if not kept or max(abs(self.start), abs(self.stop or 0)) > shape[-1]:
            raise ShapeError(f"{self.describe()} is not a part of its {shape[-1]} channels")
        return (*shape[:-1], len(kept))

    def apply(self, x: Array, scope: Scope) -> Array:
        return x[..., self.start : self.stop : self.step]

    def describe(self) -> str:
        return f"channels {self.start}:{'' if self.stop is None else self.stop}" + f":{self.step}" * (self.step > 1)


class ChannelShuffle(Rearrangement, Pointwise):
    """Interleaves the channels of `groups` groups, as in ShuffleNet."""

    groups: Count

    def output_shape(self, shape: Shape) -> Shape:
        if shape[-1] % self.groups:
            raise ShapeError(f"{self.groups} groups do not divide its {shape[-1]} channels")
        return shape

    def apply(self, x: Array, scope: Scope) -> Array:
        return x.reshape(*x.shape[:-1], self.groups, -1).swapaxes(-1, -2).reshape(x.shape)


class PixelShuffle(Rearrangement):
    """Trades channels for size: each cell becomes a block with `scale` cells a side."""

    scale: Extents = (2,)

    def for_input(self, shape: Shape) -> Self:
        return self.with_axes(shape, "scale")

    def locality(self) -> Locality:
        return "resampled"

    def footprint(self, shape: Shape) -> list[Footprint]:
        return [Footprint(1, Fraction(1, factor)) for factor in self.scale]

    def output_shape(self, shape: Shape) -> Shape:
        if shape[-1] % (block := math.prod(self.scale)):
            raise ShapeError(f"blocks of {dims(self.scale)} need a multiple of {block} channels, not {shape[-1]}")
        return (*(length * factor for length, factor in zip(shape[:-1], self.scale, strict=True)), shape[-1] // block)

    def apply(self, x: Array, scope: Scope) -> Array:
        axes = len(self.scale)
        blocks = x.reshape(*x.shape[:-1], -1, *self.scale)
        paired = [place for axis in range(1, axes + 1) for place in (axis, axis + axes + 1)]
        return blocks.transpose(0, *paired, axes + 1).reshape(len(x), *self.output_shape(x.shape[1:]))


class PixelUnshuffle(PixelShuffle):
    """Undoes `pixel_shuffle`: each block with `scale` cells a side becomes one cell."""

    def footprint(self, shape: Shape) -> list[Footprint]:
        return [Footprint(factor, Fraction(factor)) for factor in self.scale]

    def output_shape(self, shape: Shape) -> Shape:
        if np.remainder(shape[:-1], self.scale).any():
            raise ShapeError(f"blocks of {dims(self.scale)} do not divide its {dims(shape[:-1])} input")
        return (*np.floor_divide(shape[:-1], self.scale).tolist(), shape[-1] * math.prod(self.scale))

    def apply(self, x: Array, scope: Scope) -> Array:
        output, last = self.output_shape(x.shape[1:]), 2 * len(self.scale) + 1
        blocks = x.reshape(len(x), *(n for pair in zip(output, self.scale, strict=False) for n in pair), -1)
        return blocks.transpose(0, *range(1, last, 2), last, *range(2, last, 2)).reshape(len(x), *output)
