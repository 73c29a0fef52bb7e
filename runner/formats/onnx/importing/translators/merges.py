"""Joining tensors, and repeating one to fit another."""

import math
from collections.abc import Sequence
from dataclasses import replace

from runner.formats.onnx.importing import bounds
from runner.formats.onnx.importing.operations import InexpressibleError, Operation
from runner.formats.onnx.importing.sketch import Sketch
from runner.formats.onnx.importing.views import Draft, View
from runner.layers.base import Shape


def concat(sketch: Sketch, operation: Operation) -> View:
    if any(values.size for values in operation.constants):
        raise InexpressibleError("it joins a constant to its input, and no layer holds one")
    views = [sketch.views[source] for source in operation.sources]
    return merge(sketch, "concat", views, operation.lengths, operation.attributes["axis"] % len(operation.lengths))


def expand(sketch: Sketch, operation: Operation) -> View:
    """Expand and Tile."""
    view, shape = sketch.input(operation), operation.lengths
    if math.prod(view.shape) == math.prod(shape):
        return view
    pairs = zip(view.shape, shape, strict=False)
    if len(view.shape) != len(shape) or view.shape[0] != shape[0] or any(old not in (1, new) for old, new in pairs):
        raise InexpressibleError("layers repeat only a single channel, row or column")
    is_one_cell = 1 < view.shape[1] == math.prod(view.shape[1:])
    axis = 1 if is_one_cell else sketch.channel_axis(view)
    return sketch.view(_filling(sketch, view, shape, axis), axis)


def merge(sketch: Sketch, kind: str, views: Sequence[View], shape: Shape, axis: int | None = None) -> View:
    """`shape` is that of the result. Only concat has an `axis` of its own."""
    if len(views) == 1:
        return views[0]
    if plain := _with_one_channel_axis(views, shape, axis):
        return merge(sketch, kind, *plain, axis).reshaped(*shape)
    if axis is None and len({(view.shape, view.order, view.source.shape) for view in views}) == 1:
        views = [sketch.settled(view) for view in views]
        return replace(views[0], source=_joined(sketch, kind, [view.source for view in views]))
    axis = sketch.channel_axis(*views) if axis is None else axis
    parts = [_filling(sketch, view, view.shape if kind == "concat" else shape, axis) for view in views]
    return sketch.view(_joined(sketch, kind, parts), axis)


def maximum(sketch: Sketch, views: Sequence[View], shape: Shape) -> View:
    axis = sketch.channel_axis(*views)
    joined = sketch.add("concat", *(_filling(sketch, view, shape, axis) for view in views))
    paired = sketch.add("channel_shuffle", joined, groups=len(views))
    return sketch.view(sketch.add("channel_pool", paired, size=len(views)), axis)


def _with_one_channel_axis(views: Sequence[View], shape: Shape, axis: int | None) -> tuple[list[View], Shape] | None:
    """The views and the shape, if several of their axes together are the channels, as after torch.stack."""
    cells = max((view.source.shape[:-1] for view in views), key=math.prod)
    end = len(shape) - len(cells)
    shared = slice(1 if axis is None else 2, end)
    if end <= 2 or shape[end:] != cells or axis not in (None, 1):
        return None
    if not all(view.is_plain and view.shape[shared] == shape[shared] for view in views):
        return None
    joined = [view.reshaped(view.shape[0], -1, *view.shape[end:]) for view in views]
    return joined, (shape[0], math.prod(shape[1:end]), *cells)


def _filling(sketch: Sketch, view: View, shape: Shape, axis: int) -> Draft:
    """The tensor repeated along its axes of length 1, to fill `shape`, whose channels are on `axis`."""
    draft = sketch.arrange(view, axis)
    cells = tuple(length for index, length in enumerate(shape) if index not in (0, axis))
    if draft.shape[:-1] != cells:
        draft = sketch.add("upsample", draft, size=cells)
    if draft.shape[-1] != shape[axis]:
        sketch.allowance.spend(bounds.BYTES_PER_SOURCE * shape[axis], sketch.operation.where)
        draft = sketch.add("concat", *[draft] * shape[axis])
    return draft


def _joined(sketch: Sketch, kind: str, parts: Sequence[Draft]) -> Draft:
    whole = sketch.add(kind, *parts)
    compact = sketch.add(kind, *(_unrepeated(part, kind) for part in parts))
    return compact if compact.shape == whole.shape else whole


def _unrepeated(draft: Draft, kind: str) -> Draft:
    """Without the layers that only repeat values, where a merge of this `kind` does so itself."""
    if kind == "multiply" and draft.type == "concat" and len(set(draft.sources)) == draft.sources[0].shape[-1] == 1:
        draft = draft.sources[0]
    if draft.type == "upsample" and draft.sources[0].cells == 1:
        draft = draft.sources[0]
    if draft.type == "reshape" and draft.sources[0].shape == draft.shape[-1:]:
        draft = draft.sources[0]
    return draft
