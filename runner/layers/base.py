"""The one contract that every layer follows."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self, TypeAlias

import numpy as np
from pydantic import BeforeValidator

from runner.config.spec import Spec
from runner.errors import ShapeError, brief
from runner.jax_setup import on_host
from runner.layers.window import Sizes, Window, for_each_axis, sides_for_each_axis

Array: TypeAlias = Any  # A jax.Array, which cannot be named without importing JAX.
Shape: TypeAlias = tuple[int, ...]  # Of one example: one to three spatial axes and the channels, or (features,).
Arrays: TypeAlias = Mapping[str, np.ndarray]


# Which input cells an output cell reads: the one in its place, those under its window, those around the place that it
# maps to on a grid of another size, or any.
Locality = Literal["pointwise", "windowed", "resampled", "global"]


class Footprint(NamedTuple):
    """Along one axis, in cells of a layer's input."""

    span: int = 1  # Under one output cell.
    step: Fraction = Fraction(1)  # Between neighbouring output cells.


@dataclass(frozen=True)
class Weight:
    """A tensor that a layer owns, in PyTorch's axis order. One that is not trainable is state."""

    shape: Shape
    init: Callable[[np.random.Generator, Shape], np.ndarray]
    trainable: bool = True
    optional: bool = False  # A weights file may leave it out.


@dataclass
class Scope:
    """Everything besides its input that one call of a layer may use."""

    weights: Mapping[str, Array]  # By the names in Layer.weights. Trainable ones have the input's dtype.
    precision: Any = None  # For lax's products and convolutions.
    train: bool = False
    keys: Array = None  # In training, a random key per example, so that splitting the batch changes no draw.
    batch_axis: str | None = None  # The mesh axis over which the batch is split, if it is.
    updates: dict[str, Array] = field(default_factory=dict)  # New values of state, set by the layer.


def _read_name(value: Any) -> str:
    # Names become file names, so nothing in one may lead out of a folder.
    name = str(value)
    if not (name[:1].isalnum() and len(name) <= 128 and all(c.isalnum() or c in "_-." for c in name)):
        raise ValueError(f"{brief(value)} is not valid; use up to 128 letters, digits, '_', '-' and '.'")
    return name


Name = Annotated[str, BeforeValidator(_read_name, str | int)]


class Layer(Spec):
    """Subclass this, declare the settings as fields, and write `apply`. The rest has defaults."""

    name: Name | None = None
    enabled: bool = True

    @classmethod
    def takes(cls, key: str, declared: Mapping[str, Any]) -> bool:
        """Whether `set` may overwrite `key` in a layer written as `declared`."""
        return key in cls.model_fields and key != "name"

    def for_input(self, shape: Shape) -> "Layer":
        """The layer to use on `shape`, with the settings that depend on its axes and channels filled in."""
        return self

    def with_axes(self, shape: Shape, *keys: str) -> Self:
        """A copy in which each of the settings `keys` has an entry for every spatial axis of `shape`."""
        axes, given = len(spatial(shape)), {key: value for key in keys if (value := getattr(self, key)) is not None}
        spread = {
            key: sides_for_each_axis(value, axes) if key == "padding" else for_each_axis(key, value, axes)
            for key, value in given.items()
        }
        return self.model_copy(update=spread)

    def apply(self, x: Array, scope: Scope) -> Array:
        """The layer as a pure JAX function of a batch of any size."""
        raise NotImplementedError

    def reference(self, x: np.ndarray, weights: Arrays) -> np.ndarray:
        """Inference in float64, for `check`. Built-in layers work it out in NumPy, apart from `apply`."""
        import jax

        with jax.enable_x64(True), on_host():
            return np.asarray(self.apply(jax.numpy.asarray(x), Scope(weights)))

    def output_shape(self, shape: Shape) -> Shape:
        """Raises ShapeError if the layer cannot take `shape`."""
        return shape

    def weights(self, shape: Shape) -> dict[str, Weight]:
        return {}

    def flops(self, shape: Shape) -> int:
        """For one example. A multiply-add counts 2."""
        return math.prod(shape)

    def window(self, shape: Shape) -> Window | None:
        """The window that slides over the input, if there is one."""
        return None

    def locality(self) -> Locality | None:
        """None if it is not known. Only pointwise and windowed layers can work on tiles of an image."""
        return None

    def footprint(self, shape: Shape) -> list[Footprint]:
        """For the receptive field: an entry for each spatial axis."""
        if window := self.window(shape):
            return [Footprint(span, Fraction(step)) for span, step in zip(window.span, window.stride, strict=True)]
        return [Footprint(length if self.locality() == "global" else 1) for length in shape[:-1]]

    def files(self) -> list[Path]:
        """The files that the settings name."""
        return []

    def describe(self) -> str:
        """A few words for the shape table."""
        return ", ".join(self.changed_from(dict.fromkeys(self.model_dump(exclude={"name", "enabled"}))))

    def changed_from(self, usual: Mapping[str, Any]) -> list[str]:
        """`stride 2` and the like, for each setting that is not as in `usual`."""
        spelt = {key: _short(getattr(self, key)) for key in usual}
        return [f"{key} {text}" for key, text in spelt.items() if text != _short(usual[key])]


class Pointwise(Layer):
    """A layer that treats each cell alone, though it may mix the cell's channels."""

    def locality(self) -> Locality:
        return "pointwise"


class Global(Layer):
    """A layer whose every output may depend on the whole of an example."""

    def locality(self) -> Locality:
        return "global"


def _short(value: Any) -> str:
    if isinstance(value, tuple):
        return _short(value[0]) if len(set(value)) == 1 else f"[{', '.join(map(_short, value))}]"
    return str(value).lower() if isinstance(value, bool) else str(value)


def spatial(shape: Shape) -> Sizes:
    """The lengths of the axes before the channels."""
    if len(shape) < 2:
        raise ShapeError(f"it needs a signal, an image or a volume, but its input is flat ({shape[0]} features)")
    return shape[:-1]


def channels_first(x: Array) -> Array:
    """A NumPy or JAX batch in PyTorch's axis order."""
    return x.transpose(0, x.ndim - 1, *range(1, x.ndim - 1))


def channels_last(x: Array) -> Array:
    return x.transpose(0, *range(2, x.ndim), 1)


def widened(x: Array) -> Array:
    """`x` in at least float32: sums and squares overflow or stall in 16 bits."""
    return x if x.dtype.itemsize >= 4 else x.astype(np.float32)
