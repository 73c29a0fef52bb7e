"""The type of a layer without weights."""

from collections.abc import Callable

from runner.layers.base import Array

Function = Callable[[Array], Array]
