"""The model's input: which of its axes holds the channels, and how long each axis is."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from onnx import GraphProto, TensorProto

from runner import limits
from runner.errors import ConfigError, brief, dims
from runner.formats.onnx.importing import bounds
from runner.formats.onnx.importing.folding import ELEMENTWISE
from runner.formats.onnx.metadata import Layout
from runner.layers.base import Shape

_CHANNELS_FIRST = ("Conv", "ConvTranspose", "Pool", "BatchNormalization", "InstanceNormalization")  # Ends of names.
_USUAL_CHANNELS = (1, 3, 4)


@dataclass(frozen=True)
class Port:
    name: str
    shape: Shape  # In the file's order. A batch of any size counts as 1.
    channel_axis: int | None  # None if there is no such axis, which makes one channel.
    takes_any_batch: bool
    takes_any_size: bool

    @property
    def example(self) -> Shape:
        """As the stack takes it."""
        cells = (length for axis, length in enumerate(self.shape) if axis not in (0, self.channel_axis))
        return (*cells, self.shape[self.channel_axis] if self.channel_axis else 1)


def input_port(graph: GraphProto, wanted: Sequence[int] | None, layout: Layout | None, option: str) -> Port:
    """`wanted` is the shape of one example, channels last, as the user gave it through `option`."""
    if len(graph.input) != 1:
        names = "".join(f" {brief(each.name)}" for each in graph.input[:8])
        raise ConfigError(f"it has {len(graph.input)} inputs{names}, and a stack takes one")
    name, tensor = graph.input[0].name, graph.input[0].type.tensor_type
    if tensor.elem_type != TensorProto.FLOAT:
        raise ConfigError(f"its input {brief(name)} does not take floating-point numbers; export it with one that does")
    declared = [max(axis.dim_value, 0) for axis in tensor.shape.dim] or [0] * (len(wanted or "hwc") + 1)
    if not 2 <= len(declared) <= limits.AXES + 2:
        raise ConfigError(f"its input has {len(declared)} axes; a stack takes a batch, up to three more, and channels")
    axis = _channel_axis(graph, declared, layout)
    order = [*(other for other in range(1, len(declared)) if other != axis), *([axis] if axis else [])]
    spelling = " ".join(("DHWC" if axis else "DHW")[-len(order) :])
    lengths = dict(enumerate(declared)) | {0: declared[0] or 1}
    if wanted is not None:
        if tuple(wanted[len(order) :]) not in ((), () if axis else (1,)) or len(wanted) < len(order) or min(wanted) < 1:
            raise ConfigError(f"{option}: {dims(wanted)} is not valid; this model takes {spelling}, each 1 or more")
        if axis and declared[axis] not in (0, wanted[-1]):
            raise ConfigError(
                f"{option}: the channels come last, as in {spelling}, and the model takes {declared[axis]}"
            )
        lengths |= dict(zip(order, wanted, strict=False))
    if not all(shape := tuple(lengths.values())):
        raise ConfigError(f"it takes input of any size; choose one with {option} {spelling}")
    if math.prod(shape) > bounds.VALUES:
        raise ConfigError(f"an input of {dims(shape)} is past the limit of {bounds.VALUES:,} values")
    tensor.shape.ClearField("dim")
    for length in shape:
        tensor.shape.dim.add(dim_value=length)
    return Port(name, shape, axis, not declared[0], not all(declared[1:]))


def _channel_axis(graph: GraphProto, declared: Sequence[int], layout: Layout | None) -> int | None:
    """By the first node that tells the axes apart, or else by their lengths. The import is exact either way."""
    last = len(declared) - 1
    if last == 1:
        return None
    if layout:
        return last if layout == "nhwc" else 1
    same_axes = {graph.input[0].name}
    for node in graph.node:
        if not same_axes.intersection(node.input):
            continue
        if node.op_type.endswith(_CHANNELS_FIRST):
            return 1
        if node.op_type == "Transpose":
            return last if any(list(attribute.ints[1:2]) == [last] for attribute in node.attribute) else 1
        if node.op_type in (*ELEMENTWISE, "Pad"):
            same_axes.update(node.output)
    if declared[1] in _USUAL_CHANNELS:
        return 1
    return last if declared[last] in _USUAL_CHANNELS else None if last == 2 else 1
