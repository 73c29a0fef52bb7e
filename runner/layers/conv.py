"""Convolution with fixed kernels or learned filters."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BeforeValidator, PrivateAttr, model_validator

from runner.config.spec import Count, Extents, Padding, normal_name, one_of
from runner.errors import ConfigError, ShapeError, brief, dims
from runner.layers import fixed_kernel
from runner.layers.base import Array, Arrays, Scope, Shape, Weight, spatial
from runner.layers.initializers import Init, constant, initializer
from runner.layers.named_kernels import KernelParameters
from runner.layers.pad import Padded
from runner.layers.window import Sizes, Window, along, slide

Mode = Literal["valid", "same", "full"]


def _read_groups(value: Any) -> Any:
    if isinstance(value, str) and normal_name(value) == "depthwise":
        return "depthwise"
    if type(value) is not int or value < 1:
        raise ValueError(f"{brief(value)} is not valid; it should be a whole number from 1, or depthwise")
    return value


Groups = Annotated[int | Literal["depthwise"], BeforeValidator(_read_groups)]


def require_whole_groups(groups: int, channels: int, filters: int) -> None:
    if channels % groups or filters % groups:
        raise ShapeError(f"{groups} groups do not divide both its {channels} input channels and its {filters} filters")


def channels_last_numbers(axes: int) -> tuple[str, str, str]:
    """lax's dimension numbers for batches [N, *spatial, C] and kernels [*spatial, in, out]."""
    letters = "DHW"[-axes:]
    return f"N{letters}C", f"{letters}IO", f"N{letters}C"


def _as_lists(kernel: Any) -> Any:
    """Arrays and paths from Python callers, in the form that a config file stores."""
    if isinstance(kernel, list | tuple):
        return [_as_lists(item) for item in kernel]
    if isinstance(kernel, Path):
        return str(kernel)
    return kernel.tolist() if hasattr(kernel, "tolist") else kernel


class Conv(KernelParameters, Padded):
    """Convolution with a fixed `kernel`, or with `filters` learned filters of one `size`."""

    kernel: Annotated[Any, BeforeValidator(_as_lists)] = None
    filters: Count | None = None
    bias: bool | None = None
    init: Init | None = None
    groups: Groups = 1
    flip: bool | None = None
    mode: Annotated[Mode, one_of(Mode)] = "valid"
    padding: Padding = ((0, 0),)
    stride: Extents = (1,)
    dilation: Extents = (1,)

    # By the number of axes. Copies share it, so that a kernel file is read once for all sizes of input.
    _resolved: dict[int, np.ndarray] = PrivateAttr(default_factory=dict)

    @classmethod
    def takes(cls, key: str, declared: Mapping[str, Any]) -> bool:
        kernel = declared.get("kernel")
        if kernel is None:
            return super().takes(key, declared) and key not in {"kernel", *KernelParameters.model_fields} - {"size"}
        if key in KernelParameters.model_fields:
            return key in fixed_kernel.parameters_of(kernel)
        return super().takes(key, declared) and key not in ("filters", "bias", "groups", "init")

    @model_validator(mode="after")
    def _settle(self) -> Self:
        learned = self.kernel is None
        if learned == (self.filters is None) and not (learned and self.groups == "depthwise"):
            raise ValueError("give either kernel (fixed), or filters and size (learned)")
        if learned and self.size is None:
            raise ValueError("size is required with filters")
        if not learned:
            fixed_kernel.require_known_forms(self.kernel)
        for key in ("bias", "init"):
            if getattr(self, key) and not learned:
                raise ValueError(f"{key}: a fixed kernel has none; it goes with filters")
        self.flip = not learned if self.flip is None else self.flip
        self.bias = learned if self.bias is None else self.bias
        return self

    def for_input(self, shape: Shape) -> Self:
        layer, axes = self.with_axes(shape, "size", "stride", "dilation", "padding"), len(spatial(shape))
        parameters = {key: value for key in KernelParameters.model_fields if (value := getattr(layer, key)) is not None}
        if self.kernel is None:
            layer.filters = self.filters or shape[-1]
        elif axes not in self._resolved:
            try:
                self._resolved[axes] = fixed_kernel.resolve(self.kernel, parameters, bool(self.flip), axes)
            except ValueError as error:
                raise ConfigError(f"kernel: {error}") from None
        for key in parameters:
            if not self.takes(key, {"kernel": self.kernel}) and (key, layer.size) != ("size", layer.kernel_size):
                raise ConfigError(
                    f"{key} does not apply to {'filters' if layer.filters else f'kernel {brief(self.kernel)}'}"
                )
        if layer.bank is not None and self.groups not in (1, "depthwise"):
            raise ConfigError(
                f"groups: a {axes}-D kernel is applied to each channel separately; use a {axes + 2}-D one to mix them"
            )
        return layer

    @property
    def _taps(self) -> np.ndarray | None:
        return self._resolved.get(len(self.stride))

    @property
    def bank(self) -> np.ndarray | None:
        """The fixed kernels that each channel gets separately, [count, *size], as laid over the input."""
        return self._taps if self._taps is not None and self._taps.ndim == len(self.stride) + 1 else None

    @property
    def kernel_size(self) -> Sizes:
        if self._taps is None:
            assert self.size
            return self.size
        return self._taps.shape[:-2] if self.bank is None else self._taps.shape[1:]

    def group_count(self, channels: int) -> int:
        return channels if self.bank is not None or self.groups == "depthwise" else int(self.groups)

    def correlation(self, channels: int, weights: Mapping[str, Array]) -> Array:
        """The weights as laid over the input, [*size, channels / groups, out], whatever form the layer has."""
        if self.bank is not None:
            return np.tile(np.moveaxis(self.bank, 0, -1), channels)[..., None, :]
        if self._taps is not None:
            return self._taps
        taps = weights["weight"].transpose(*range(2, 2 + len(self.stride)), 1, 0)
        return taps[(slice(None, None, -1),) * len(self.stride)] if self.flip else taps

    def window(self, shape: Shape) -> Window:
        geometry = (self.kernel_size, self.stride, self.dilation, self.padding)
        return slide(spatial(shape), *geometry, self.mode, flip=bool(self.flip))

    def output_shape(self, shape: Shape) -> Shape:
        channels, groups = shape[-1], self.group_count(shape[-1])
        if self._taps is None:
            out = self.filters or 0
        elif self.bank is not None:
            out = channels * len(self.bank)
        else:
            *_, inputs, out = self._taps.shape
            if inputs * groups != channels:
                raise ShapeError(
                    f"a {dims(self._taps.shape)} kernel [{fixed_kernel.axis_names(len(self.stride))}, in, out] reads "
                    f"{inputs * groups} channels, but its input has {channels}"
                )
        require_whole_groups(groups, channels, out)
        return (*self.window(shape).output, out)

    def weights(self, shape: Shape) -> dict[str, Weight]:
        if self.filters is None:
            return {}
        groups, taps = self.group_count(shape[-1]), math.prod(self.kernel_size)
        init = initializer(self.init, shape[-1] // groups * taps, self.filters * taps)
        weight = Weight((self.filters, shape[-1] // groups, *self.kernel_size), init)
        return {"weight": weight} | ({"bias": Weight((self.filters,), constant(0))} if self.bias else {})

    def flops(self, shape: Shape) -> int:
        taps = math.prod(self.kernel_size) * shape[-1] // self.group_count(shape[-1])
        return 2 * taps * math.prod(self.output_shape(shape))

    def apply(self, x: Array, scope: Scope) -> Array:
        from jax import lax

        channels, sides = x.shape[-1], self.window(x.shape[1:]).padding
        y = lax.conv_general_dilated(
            x if self.boundary == "zero" else self.pad(x, sides),
            self.correlation(channels, scope.weights).astype(x.dtype),
            self.stride,
            sides if self.boundary == "zero" else "VALID",
            rhs_dilation=self.dilation,
            dimension_numbers=channels_last_numbers(len(sides)),
            feature_group_count=self.group_count(channels),
            precision=scope.precision,
        )
        return y + along(scope.weights["bias"], -1, y.ndim) if self.bias else y

    def reference(self, x: np.ndarray, weights: Arrays) -> np.ndarray:
        window, groups = self.window(x.shape[1:]), self.group_count(x.shape[-1])
        taps = self.correlation(x.shape[-1], weights)
        taps = taps.reshape(*taps.shape[:-1], groups, -1)
        y = np.zeros((len(x), *window.output, *taps.shape[-2:]))
        for cell, seen in window.taps(self.pad(x, window.padding)):
            seen = seen.reshape(*seen.shape[:-1], groups, -1)
            y += np.einsum("...gi,igo->...go", seen, taps[cell], optimize=taps.shape[-3] > 1)
        return y.reshape(*y.shape[:-2], -1) + weights.get("bias", 0)

    def files(self) -> list[Path]:
        return [path for path in map(fixed_kernel.file_of, fixed_kernel.entries(self.kernel)) if path]

    def describe(self) -> str:
        names = [fixed_kernel.name_of(entry) for entry in fixed_kernel.entries(self.kernel)]
        named = "+".join(dict.fromkeys(filter(None, names)))
        what = f"{self.filters} filters" if self.filters else named or "kernel"
        size = dims(self.kernel_size) if self.kernel_size[1:] else f"of {self.kernel_size[0]} taps"
        defaults = {"stride": 1, "dilation": 1, "padding": 0, "boundary": "zero", "groups": 1}
        return ", ".join([f"{what} {size}", self.mode, *self.changed_from(defaults)])
