"""Operations that move values, or keep a part of them."""

import math
from collections.abc import Sequence

import numpy as np
from onnx import TensorProto

from runner.formats.onnx.importing.operations import InexpressibleError, Operation
from runner.formats.onnx.importing.sketch import Sketch
from runner.formats.onnx.importing.views import View

_MOST_PICKED = 8  # Channels out of order take a layer each.


def reshape(sketch: Sketch, operation: Operation) -> View:
    """Any operation that keeps the values and their order."""
    if operation.dtype != TensorProto.FLOAT:
        raise InexpressibleError("layers work on floating-point numbers alone")
    return sketch.views[operation.sources[0]] if operation.type == "CastLike" else sketch.input(operation)


def transpose(sketch: Sketch, operation: Operation) -> View:
    view = sketch.input(operation)
    order = operation.attributes.get("perm", range(len(view.shape))[::-1])
    sketch.transposed_by[view.source] = operation
    try:
        return view.transposed(order)
    except InexpressibleError:  # It cuts across a shuffle that is still to be done.
        return sketch.view(sketch.arrange(view)).transposed(order)


def depth_to_space(sketch: Sketch, operation: Operation) -> View:
    """And SpaceToDepth."""
    source, block = sketch.arrange(sketch.input(operation)), operation.attributes["blocksize"]
    by_position = operation.attributes.get("mode", "DCR") == "DCR"
    if operation.type == "SpaceToDepth":
        draft = sketch.add("pixel_unshuffle", source, scale=block)
        view = sketch.view(draft).reshaped(sketch.batch, -1, block**2, draft.cells)
        return view.moved(1, 2) if by_position else view
    if by_position and source.shape[-1] > block**2:
        source = sketch.add("channel_shuffle", source, groups=block**2)
    return sketch.view(sketch.add("pixel_shuffle", source, scale=block))


def select(sketch: Sketch, operation: Operation) -> View:
    """Slice, Split, Gather and GatherND."""
    view = sketch.input(operation)
    for axis, kept in _kept_indices(operation, view).items():
        if kept == range(view.shape[axis]):
            continue
        if isinstance(kept, range) and kept.step > 0:
            view = _part_of_channels(sketch, view, axis, kept) or _part(sketch, view, axis % len(view.shape), kept)
        elif len(kept) <= _MOST_PICKED and view.has_channels_on(axis):  # As from RGB to BGR.
            parts = [sketch.add("channel_slice", view.source, start=index, stop=index + 1) for index in kept]
            view = view.resized([axis], sketch.add("concat", *parts) if len(parts) > 1 else parts[0])
        else:
            raise InexpressibleError("layers keep evenly spaced channels or cells, in their order")
    return view


def _kept_indices(operation: Operation, view: View) -> dict[int, Sequence[int]]:
    axis = operation.attributes.get("axis", 0)
    if operation.type == "Split":
        length = view.shape[axis] * math.prod(operation.lengths) // math.prod(view.shape)
        return {axis: range(start := operation.attributes["start"], start + length)}
    if operation.type == "Slice":
        starts, ends = operation.setting("starts", 1), operation.setting("ends", 2)
        axes, steps = operation.setting("axes", 3, range(len(starts))), operation.setting("steps", 4, [1] * len(starts))
        parts = zip(axes, starts, ends, steps, strict=True)
        return {axis: range(view.shape[axis])[slice(*part)] for axis, *part in parts}
    if operation.type == "GatherND" and (operation.tensor(1).shape[-1] > 1 or operation.attributes.get("batch_dims")):
        raise InexpressibleError("layers index one axis at a time")
    indices = operation.tensor(1).ravel() % view.shape[axis]
    kept = range(indices[0], indices[-1] + 1, np.diff(indices).max(initial=1))
    return {axis: kept if len(kept) == len(indices) and np.array_equal(indices, kept) else indices.tolist()}


def _part_of_channels(sketch: Sketch, view: View, axis: int, kept: range) -> View | None:
    """One index of an axis that a reshape has split off the start or the end of the channels."""
    source, run = view.source, view.run_of([axis])
    if not run or len(kept) > 1 or not (place := run.place_in_channels(source)):
        return None
    size = source.shape[-1] // run.length
    if place == "first":
        part = sketch.add("channel_slice", source, start=kept.start * size, stop=kept.start * size + size)
    else:
        part = sketch.add("channel_slice", source, start=kept.start, step=run.length)
    return view.resized([axis], part)


def _part(sketch: Sketch, view: View, axis: int, kept: range) -> View:
    channel_axis = sketch.channel_axis(view)
    if axis in (0, channel_axis):
        stop = kept.stop if kept.stop < view.shape[axis] else None
        return sketch.on_channels(view, axis, "channel_slice", start=kept.start, stop=stop, step=kept.step)
    draft, index = sketch.arrange(view, channel_axis), axis - 1 - (channel_axis < axis)
    sides, steps = np.zeros((len(view.shape) - 2, 2), int), np.ones(len(view.shape) - 2, int)
    sides[index], steps[index] = (-kept.start, min(kept[-1] + kept.step - view.shape[axis], 0)), kept.step
    # Exporters slice an axis at a time; one crop and one stride serve for all.
    if draft.settings.keys() == {"type", "size", "stride"} and draft.settings["size"] == 1 == draft.layer.stride[index]:
        steps, (draft,) = steps * draft.layer.stride, draft.sources
    if draft.type == "pad" and np.max(draft.layer.padding) <= 0:
        sides, (draft,) = sides + draft.layer.padding, draft.sources
    draft = sketch.add("pad", draft, padding=sides) if sides.any() else draft
    return sketch.view(sketch.add("pool", draft, size=1, stride=steps) if steps.max() > 1 else draft, channel_axis)
