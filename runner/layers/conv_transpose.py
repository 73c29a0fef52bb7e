"""Transposed convolution, with PyTorch's settings and weights."""

import math
from collections.abc import Mapping
from fractions import Fraction
from typing import Self

import numpy as np
from pydantic import model_validator

from runner.config.spec import Count, Extents, Margins, Padding
from runner.errors import ShapeError, dims
from runner.layers.base import Array, Arrays, Footprint, Layer, Locality, Scope, Shape, Weight, spatial
from runner.layers.conv import Groups, channels_last_numbers, require_whole_groups
from runner.layers.initializers import Init, constant, initializer
from runner.layers.window import Window, along, span_of


class ConvTranspose(Layer):
    """Each input cell adds a weighted copy of the filters to the output, `stride` cells from its neighbour's."""

    filters: Count | None = None
    size: Extents
    bias: bool = True
    init: Init | None = None
    groups: Groups = 1
    padding: Padding = ((0, 0),)  # Cells cut from the output.
    output_padding: Margins = (0,)  # Cells given back at its end.
    stride: Extents = (1,)
    dilation: Extents = (1,)

    @model_validator(mode="after")
    def _needs_filters(self) -> Self:
        if self.filters is None and self.groups != "depthwise":
            raise ValueError("filters is required")
        return self

    def for_input(self, shape: Shape) -> Self:
        return self.with_axes(shape, "size", "stride", "dilation", "padding", "output_padding")

    def group_count(self, channels: int) -> int:
        return channels if self.groups == "depthwise" else int(self.groups)

    def adjoint(self, shape: Shape) -> Window:
        """The window of the convolution that this layer transposes, which slides over this layer's output."""
        ends = zip(self.padding, self.output_padding, strict=True)
        sides = tuple((before, after - extra) for (before, after), extra in ends)
        axes = zip(spatial(shape), map(span_of, self.size, self.dilation), self.stride, sides, strict=True)
        output = tuple((length - 1) * step + span - sum(cut) for length, span, step, cut in axes)
        return Window(output, shape[:-1], self.size, self.stride, self.dilation, sides)

    def locality(self) -> Locality:
        return "resampled"

    def footprint(self, shape: Shape) -> list[Footprint]:
        spans = zip(self.adjoint(shape).span, self.stride, strict=True)
        return [Footprint(math.ceil(span / step), Fraction(1, step)) for span, step in spans]

    def output_shape(self, shape: Shape) -> Shape:
        filters, output = self.filters or shape[-1], self.adjoint(shape).input
        require_whole_groups(self.group_count(shape[-1]), shape[-1], filters)
        if min(output) < 1:
            raise ShapeError(f"its padding cuts away all that its {dims(shape[:-1])} input gives; use less padding")
        return (*output, filters)

    def weights(self, shape: Shape) -> dict[str, Weight]:
        filters, groups, taps = self.filters or shape[-1], self.group_count(shape[-1]), math.prod(self.size)
        overlapping = max(taps / math.prod(self.stride), 1)  # The copies that meet in one output cell.
        init = initializer(self.init, shape[-1] // groups * overlapping, filters // groups * taps)
        weight = Weight((shape[-1], filters // groups, *self.size), init)
        return {"weight": weight} | ({"bias": Weight((filters,), constant(0))} if self.bias else {})

    def flops(self, shape: Shape) -> int:
        return 2 * math.prod(shape[:-1]) * math.prod(self.weights(shape)["weight"].shape)

    def correlation(self, channels: int, weights: Mapping[str, Array]) -> Array:
        """The weights as laid over the input once `stride` has spread it out, [*size, channels / groups, out]."""
        axes, weight = len(self.size), weights["weight"]
        grouped = weight.reshape(self.group_count(channels), -1, *weight.shape[1:])
        taps = grouped.transpose(*range(3, 3 + axes), 1, 0, 2).reshape(*self.size, grouped.shape[1], -1)
        return taps[(slice(None, None, -1),) * axes]

    def apply(self, x: Array, scope: Scope) -> Array:
        from jax import lax

        window = self.adjoint(x.shape[1:])
        sides = zip(window.span, window.padding, strict=True)
        y = lax.conv_general_dilated(
            x,
            self.correlation(x.shape[-1], scope.weights),
            (1,) * len(self.size),
            [(span - 1 - before, span - 1 - after) for span, (before, after) in sides],
            lhs_dilation=self.stride,
            rhs_dilation=self.dilation,
            dimension_numbers=channels_last_numbers(len(self.size)),
            feature_group_count=self.group_count(x.shape[-1]),
            precision=scope.precision,
        )
        return y + along(scope.weights["bias"], -1, y.ndim) if self.bias else y

    def reference(self, x: np.ndarray, weights: Arrays) -> np.ndarray:
        window, groups, weight = self.adjoint(x.shape[1:]), self.group_count(x.shape[-1]), weights["weight"]
        x, weight = x.reshape(*x.shape[:-1], groups, -1), weight.reshape(groups, -1, *weight.shape[1:])
        ends = list(zip(window.input, window.padding, strict=True))
        uncut = np.zeros(
            (len(x), *(before + n + max(after, 0) for n, (before, after) in ends), groups, weight.shape[2])
        )
        for tap, reached in window.taps(uncut):
            reached += np.einsum(
                "...gi,gio->...go", x, np.moveaxis(weight, (0, 1, 2), (-3, -2, -1))[tap], optimize=True
            )
        y = uncut[:, *(slice(before, before + n) for n, (before, _) in ends)]
        return y.reshape(*y.shape[:-2], -1) + weights.get("bias", 0)

    def describe(self) -> str:
        usual = {"stride": 1, "dilation": 1, "padding": 0, "output_padding": 0, "groups": 1}
        return ", ".join([f"{self.filters or 'depthwise'} filters {dims(self.size)}", *self.changed_from(usual)])
