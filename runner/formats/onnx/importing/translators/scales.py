"""Factors, offsets and slopes that are constant, and at most differ from channel to channel."""

from dataclasses import replace
from typing import Any

import numpy as np

from runner.formats.onnx.importing.operations import InexpressibleError, Operation
from runner.formats.onnx.importing.sketch import Sketch
from runner.formats.onnx.importing.views import Draft, View

_ENDS_IN_SCALE = ("groupnorm", "layernorm", "scale")
_MAY_HAVE_BIAS = ("conv", "conv_transpose", "dense")


def neutral(channels: int) -> dict[str, np.ndarray]:
    """The weights of a norm that neither scales nor shifts."""
    return {"weight": np.broadcast_to(np.float32(1), channels), "bias": np.broadcast_to(np.float32(0), channels)}


def _by_channel(sketch: Sketch, view: View, *constants: Any) -> tuple[View, list[np.ndarray]]:
    """The same tensor from a layer whose channels the constants follow, and their value for each channel."""
    shape = np.broadcast_shapes((1,) * len(view.shape), *map(np.shape, constants))
    axes = [axis for axis, length in enumerate(shape) if length > 1]
    if len(axes) > 1:
        raise InexpressibleError("its constant differs from cell to cell, and layers have a value for each channel")
    if np.broadcast_shapes(shape, view.shape) != view.shape:
        raise InexpressibleError("its constant is larger than its input")
    if not axes:
        view = sketch.settled(view)
    elif not view.has_channels_on(axes[0]):
        view = sketch.view(sketch.arrange(view, axes[0]), axes[0])
    channels = view.source.shape[-1]
    sketch.allowance.spend(8 * channels, sketch.operation.where)
    return view, [np.broadcast_to(np.ravel(each).astype(np.float32), channels) for each in constants]


def affine(sketch: Sketch, view: View, factor: Any, offset: Any, *, may_fuse: bool = False) -> View:
    """`view * factor + offset`. With `may_fuse`, it may become part of the layer before."""
    is_neutral = np.size(factor) == np.size(offset) == 1 and factor == 1 and offset == 0
    if is_neutral and not sketch.operation.has_key("weight", "bias"):
        return view
    view, (factor, offset) = _by_channel(sketch, view, factor, offset)
    has_offset = sketch.operation.type in ("Add", "Sub") or bool(offset.any())
    before, is_shift = view.source, bool((factor == 1).all())
    lacks_bias = before.type in _MAY_HAVE_BIAS and "bias" not in before.weights
    if may_fuse and (before.type in _ENDS_IN_SCALE or (lacks_bias and is_shift)):
        return replace(
            view, source=_fused(sketch, before, None if is_shift else factor, offset if has_offset else None)
        )
    start = factor[0] if np.ptp(factor) == 0 else 1  # So that the stack shows the 0.2 of `x * 0.2`.
    settings = {"init": None if is_shift or start == 1 else start, "bias": has_offset}
    weights = {"weight": factor, "bias": offset if has_offset else None}
    return replace(view, source=sketch.add("scale", before, **settings, weights=weights))


def _fused(sketch: Sketch, before: Draft, factor: np.ndarray | None, offset: np.ndarray | None) -> Draft:
    settings, weights = {key: value for key, value in before.settings.items() if key != "type"}, dict(before.weights)
    if factor is not None:
        weights = {key: values * factor for key, values in weights.items()}
        settings.pop("init", None)
    if offset is not None:
        weights["bias"] = weights.get("bias", 0) + offset
        settings.pop("bias", None)
    fused = sketch.add(before.type, *before.sources, **settings, weights=weights)
    if before.operation.has_key("weight") or not sketch.operation.has_key("weight"):
        fused.operation = before.operation
    return fused


def prelu(sketch: Sketch, operation: Operation) -> View:
    view, (slopes,) = _by_channel(sketch, sketch.input(operation), operation.tensor(1))
    return replace(view, source=sketch.add("prelu", view.source, weights={"weight": slopes}))
