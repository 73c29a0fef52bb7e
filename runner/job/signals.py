"""Noticing a signal that was read as an image one cell wide."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from runner.config.input import InputSpec
from runner.data.arrays import ARRAY_SUFFIXES
from runner.data.inputs import Input
from runner.errors import ConfigError
from runner.graph.nodes import Node
from runner.layers.conv import Conv


def refuse_kernels_across_a_signal(settings: InputSpec, source: Input, nodes: Sequence[Node]) -> None:
    is_matrix = not isinstance(settings.source, str) or Path(settings.source).suffix.lower() in ARRAY_SUFFIXES
    if settings.layout or settings.shape or not is_matrix or source.count > 1:
        return
    if (sizes := source.stored_shapes[0][:-1]).count(1) != 1:
        return
    across = sizes.index(1)
    if node := next((node for node in nodes if _lies_across(node, across)), None):
        raise ConfigError(
            f"{node.where}: the input is one {('row', 'column')[across]}, and the kernel lies across it, partly on "
            "padding; set input.layout=w if it is a signal, or input.layout=hw if it is an image"
        )


def _lies_across(node: Node, axis: int) -> bool:
    """Whether it gives something other than the signal filtered along its length."""
    layer = node.layer
    if not isinstance(layer, Conv) or layer.filters or node.input_shape[axis] > 1 or node.output_shape[axis] > 1:
        return False
    taps = np.moveaxis(layer.correlation(node.input_shape[-1], {}), axis, 0)
    on_padding = np.arange(len(taps)) * layer.dilation[axis] != layer.window(node.input_shape).padding[axis][0]
    # Padding that repeats the signal only sums the kernel across it, which does no harm if it has a length as well.
    return bool(taps[on_padding].any()) and (layer.boundary in ("zero", "constant") or taps.shape[1] == 1)
