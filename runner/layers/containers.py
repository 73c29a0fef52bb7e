"""Layers that hold other layers. `runner.graph.expansion` lays their contents out in line."""

from typing import Annotated, Any, Literal

from runner.config.spec import Whole, one_of
from runner.layers.base import Layer

MergeType = Literal["add", "concat", "multiply"]


class Block(Layer):
    """A sequence of layers. `repeat` makes copies of it, each with its own weights."""

    layers: list[Any]
    repeat: Whole | None = None


class Residual(Layer):
    """Merges the input, or the result of `shortcut`, with the result of `layers`."""

    layers: list[Any]
    shortcut: list[Any] = []  # noqa: RUF012 (pydantic copies defaults)
    merge: Annotated[MergeType, one_of(MergeType)] = "add"
