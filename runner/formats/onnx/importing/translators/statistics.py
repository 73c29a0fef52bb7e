"""Reductions, softmax and normalisations."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from runner.formats.onnx.importing.operations import InexpressibleError, Operation
from runner.formats.onnx.importing.sketch import ACROSS_BATCH, Sketch
from runner.formats.onnx.importing.translators.scales import affine, neutral
from runner.formats.onnx.importing.views import Run, View
from runner.formats.onnx.windows import REDUCTIONS

_KINDS = {operator: kind for kind, operator in REDUCTIONS.items()} | {"ReduceSum": "avg"}
_BATCHNORM_KEYS = ("weight", "bias", "running_mean", "running_var")


def _long_axes(sketch: Sketch, view: View, axes: Sequence[int]) -> list[int]:
    axes = sorted({axis % len(view.shape) for axis in axes})
    if 0 in axes and view.shape[0] == sketch.batch and (sketch.batch > 1 or sketch.port.takes_any_batch):
        raise InexpressibleError(ACROSS_BATCH)
    return [axis for axis in axes if view.shape[axis] > 1]


def reduce(sketch: Sketch, operation: Operation) -> View:
    view = sketch.input(operation)
    every = [] if operation.attributes.get("noop_with_empty_axes") else range(len(view.shape))
    result = pooled(sketch, view, operation.setting("axes", 1) or every, _KINDS[operation.type])
    count = math.prod(view.shape) // math.prod(operation.lengths)
    return affine(sketch, result, count, 0) if operation.type == "ReduceSum" else result


def pooled(sketch: Sketch, view: View, axes: Sequence[int], kind: str) -> View:
    long, source = _long_axes(sketch, view, axes), view.source
    if not long and source.cells == 1 and len(axes) == len(source.shape) - 1 > 0:  # A larger input has more cells.
        return replace(view, source=sketch.add("global_pool", source, kind=kind))
    if not long:
        return sketch.on_values(view, "activation", fn="abs") if kind == "l2" else view
    run = view.run_of(long)
    if run == Run(source.cells, 1):
        return view.resized(long, sketch.add("global_pool", source, kind=kind))
    if run == Run(source.shape[-1], source.cells):
        return view.resized(long, sketch.add("channel_pool", source, kind=kind))
    if run and (place := run.place_in_channels(source)):
        source = sketch.add("channel_shuffle", source, groups=run.length) if place == "first" else source
        return view.resized(long, sketch.add("channel_pool", source, kind=kind, size=run.length))
    axis = sketch.channel_axis(view)
    draft, cells = sketch.arrange(view, axis), [other for other in range(1, len(view.shape)) if other != axis]
    window = [view.shape[other] if other in long else 1 for other in cells]
    if math.prod(window) == draft.cells > 1:
        draft = sketch.reshape(sketch.add("global_pool", draft, kind=kind), (*(1,) * len(cells), draft.shape[-1]))
    elif math.prod(window) > 1:
        draft = sketch.add("pool", draft, kind=kind, size=window)
    return sketch.view(sketch.add("channel_pool", draft, kind=kind) if axis in long else draft, axis)


def softmax(sketch: Sketch, operation: Operation) -> View:
    view = sketch.input(operation)
    axis = operation.attributes.get("axis", -1 if sketch.opset >= 13 else 1) % len(view.shape)
    if len(view.shape) == 1 == sketch.batch:  # Squeezed.
        view, axis = view.reshaped(1, -1), 1
    elif sketch.opset < 13:  # It was over all the axes from that one on.
        view = view.reshaped(*view.shape[:axis], -1)
    _long_axes(sketch, view, [axis])
    return sketch.on_channels(view, axis, "softmax" if operation.type == "Softmax" else "log_softmax")


def lrn(sketch: Sketch, operation: Operation) -> View:
    given = operation.attributes
    if given["size"] % 2 == 0:
        raise InexpressibleError("its window has an even size, which ONNX and PyTorch centre differently")
    settings = {"size": given["size"], "alpha": given.get("alpha"), "beta": given.get("beta"), "k": given.get("bias")}
    return sketch.on_channels(sketch.input(operation), 1, "lrn", **settings)


def _epsilon(operation: Operation) -> float:
    return float(max(operation.attributes.get("epsilon", 1e-5), 1e-30))  # Layers refuse 0.


def batchnorm(sketch: Sketch, operation: Operation) -> View:
    if operation.attributes.get("training_mode") or any(operation.node.output[1:]):
        raise InexpressibleError("it uses the statistics of the batch; export the model after model.eval()")
    weights = {key: operation.tensor(index) for index, key in enumerate(_BATCHNORM_KEYS, start=1)}
    settings = {"eps": _epsilon(operation), "momentum": round(1 - operation.attributes.get("momentum", 0.9), 6)}
    return sketch.on_channels(sketch.input(operation), 1, "batchnorm", **settings, weights=weights)


def norm(sketch: Sketch, operation: Operation) -> View:
    """LayerNormalization, InstanceNormalization and GroupNormalization. Each is over the axes from `first` on."""
    whole, offset = sketch.input(operation), operation.optional(2)
    shape, tensors = whole.shape, [operation.tensor(1), np.zeros(1) if offset is None else offset]
    if operation.type == "LayerNormalization":
        first = operation.attributes.get("axis", -1) % len(shape)
        channel_axis = first if first == len(shape) - 1 else 1
    else:
        first, channel_axis, groups = 2, 1, operation.attributes.get("num_groups", shape[1])
        tensors = [each.repeat(shape[1] // each.size).reshape(-1, *(1,) * (len(shape) - 2)) for each in tensors]
        shape = (shape[0], groups, math.prod(shape[1:]) // groups)
    view = whole.reshaped(*shape)
    axes = _long_axes(sketch, view, range(first, len(shape)))
    if not _norm_kind(view, axes):
        view = sketch.view(sketch.arrange(whole, channel_axis), channel_axis).reshaped(*shape)
    if not (kind := _norm_kind(view, axes)):
        raise InexpressibleError("layers normalise the channels of a cell, or groups of channels over all cells")
    source = view.source
    grouping = {"groups": math.prod(source.shape) // math.prod(shape[first:])} if kind == "groupnorm" else {}
    normal = sketch.add(kind, source, **grouping, eps=_epsilon(operation), weights=neutral(source.shape[-1]))
    factor, offset = (np.ravel(each)[:1] if np.ptp(each) == 0 else each for each in tensors)
    return affine(sketch, replace(view, source=normal).reshaped(*whole.shape), factor, offset, may_fuse=True)


def _norm_kind(view: View, axes: Sequence[int]) -> str | None:
    source, run = view.source, view.run_of(axes) if axes else Run(1, 1)
    if run == Run(source.shape[-1], source.cells) or (not axes and source.shape[-1] == 1):
        return "layernorm"
    is_groups = run and run.stride == 1 and run.length % source.cells == 0 == math.prod(source.shape) % run.length
    return "groupnorm" if is_groups else None
