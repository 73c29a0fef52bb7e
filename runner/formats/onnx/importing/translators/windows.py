"""Convolution, pooling and padding."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from runner.formats.onnx.importing.operations import InexpressibleError, Operation
from runner.formats.onnx.importing.sketch import Sketch
from runner.formats.onnx.importing.translators.scales import affine
from runner.formats.onnx.importing.views import Draft, Settings, View
from runner.formats.onnx.windows import POOLS
from runner.layers.window import Sizes, slide, span_of

_KINDS = {operator: kind for kind, operator in POOLS.items()}
_BOUNDARIES = ("constant", "reflect", "edge", "wrap")
_LOWEST = np.finfo(np.float32).min  # A config holds no infinity.
_LARGEST_LOCAL_POOL = 3  # One this small is an ordinary pool, even if it happens to cover the last, tiny image.
_LARGEST_FIXED_POOL = 64  # A larger one is meant to cover any image, as in the EfficientNet of Hugging Face.


@dataclass(frozen=True)
class _Sliding:
    """An operation's window over the output of `source`."""

    source: Draft
    size: Sizes
    stride: Sizes
    dilation: Sizes
    pads: np.ndarray  # Before and after, for each axis.
    follows_size: bool  # Whether the model works the pads out from the size of its input.

    @classmethod
    def of(cls, sketch: Sketch, operation: Operation, size: Sequence[int]) -> "_Sliding":
        attributes, source = operation.attributes, sketch.arrange(sketch.input(operation))
        stride, dilation = (tuple(attributes.get(key, [1] * len(size))) for key in ("strides", "dilations"))
        pads, rule = np.reshape(attributes.get("pads", [0, 0] * len(size)), (2, -1)).T, attributes.get("auto_pad", "")
        sliding = cls(source, tuple(size), stride, dilation, pads, rule.startswith("SAME"))
        if not sliding.follows_size:
            return sliding
        return replace(sliding, pads=sliding.same_pads()[:, :: -1 if rule == "SAME_LOWER" else 1])

    def same_pads(self) -> np.ndarray:
        none = ((0, 0),) * len(self.size)
        return np.array(slide(self.source.shape[:-1], self.size, self.stride, self.dilation, none, "same").padding)

    @property
    def follows_pad(self) -> bool:
        """Whether its source is a pad layer that crops nothing."""
        return self.source.type == "pad" and np.min(self.source.layer.padding) >= 0

    def with_pad(self) -> "_Sliding":
        """Over the input of that pad layer, whose work it takes on."""
        pad = self.source
        follows_size = any(each and each.follows_size for each in pad.operation.inputs[1:2])
        return replace(self, source=pad.sources[0], pads=self.pads + pad.layer.padding, follows_size=follows_size)

    def settings(self) -> Settings:
        is_same = self.follows_size and np.array_equal(self.pads, self.same_pads())
        padding = {"mode": "same"} if is_same else {"padding": self.pads}
        return {"size": self.size, "stride": self.stride, "dilation": self.dilation, **padding}


def _with_filters(sketch: Sketch, kind: str, source: Draft, settings: Settings) -> View:
    operation = sketch.operation
    filters, groups, bias = operation.lengths[1], operation.attributes.get("group", 1), operation.optional(2)
    if bias is not None and not bias.any() and not operation.has_key("bias"):
        bias = None  # PyTorch's exporter makes one up.
    if groups == source.shape[-1] > 1:
        settings = {"filters": None if filters == groups else filters, **settings, "groups": "depthwise"}
    else:
        settings = {"filters": filters, **settings, "groups": groups}
    weights = {"weight": operation.tensor(1), "bias": bias}
    return sketch.view(sketch.add(kind, source, **settings, bias=False if bias is None else None, weights=weights))


def conv(sketch: Sketch, operation: Operation) -> View:
    sliding, boundary = _Sliding.of(sketch, operation, operation.tensor(1).shape[2:]), {}
    before = sliding.source.layer
    if sliding.follows_pad and (before.boundary == "zero" or not sliding.pads.any()):
        sliding, boundary = sliding.with_pad(), {"boundary": before.boundary, "fill": before.fill}
    return _with_filters(sketch, "conv", sliding.source, sliding.settings() | boundary)


def conv_transpose(sketch: Sketch, operation: Operation) -> View:
    sliding, attributes = _Sliding.of(sketch, operation, operation.tensor(1).shape[2:]), operation.attributes
    pads, extra = sliding.pads, np.array(attributes.get("output_padding", [0] * len(sliding.size)))
    if sliding.follows_size or "output_shape" in attributes:
        spans = list(map(span_of, sliding.size, sliding.dilation))
        cut = np.subtract(sliding.source.shape[:-1], 1) * sliding.stride + spans + extra - operation.lengths[2:]
        before = np.maximum(cut // 2 if attributes.get("auto_pad") == "SAME_UPPER" else cut - cut // 2, 0)
        pads, extra = np.transpose([before, np.maximum(cut - before, 0)]), extra + np.maximum(-cut, 0)
    settings = replace(sliding, pads=pads, follows_size=False).settings() | {"output_padding": extra}
    return _with_filters(sketch, "conv_transpose", sliding.source, settings)


def _kind(operation: Operation) -> str:
    return _KINDS[operation.type.removeprefix("Global")]


def lp_pool(sketch: Sketch, operation: Operation) -> View:
    """Pools have the 2-norm. Any other is the root of a sum of powers."""
    is_global, exponent = operation.type.startswith("Global"), operation.attributes.get("p", 2)
    if exponent == 2:
        return (global_pool if is_global else pool)(sketch, operation)
    size = sketch.input(operation).shape[2:] if is_global else operation.attributes["kernel_shape"]
    sliding = _Sliding.of(sketch, operation, size)
    powers = sketch.add("power", sketch.add("activation", sliding.source, fn="abs"), exponent=exponent)
    means = sketch.view(sketch.add("pool", powers, kind="avg", **sliding.settings(), count_padding=True))
    return sketch.on_values(affine(sketch, means, math.prod(size), 0), "power", exponent=1 / exponent)


def global_pool(sketch: Sketch, operation: Operation) -> View:
    return sketch.view(sketch.add("global_pool", sketch.arrange(sketch.input(operation)), kind=_kind(operation)))


def pool(sketch: Sketch, operation: Operation) -> View:
    sliding, kind = _Sliding.of(sketch, operation, operation.attributes["kernel_shape"]), _kind(operation)
    source, ceil = sliding.source, bool(operation.attributes.get("ceil_mode"))
    counts_padding = bool(operation.attributes.get("count_include_pad")) and bool(sliding.pads.any())
    # For one input size, exporters write an adaptive pool as the ordinary one that fits it.
    any_size, is_plain = sketch.port.takes_any_size, max(sliding.dilation) == 1 and not counts_padding
    is_whole = math.prod(operation.lengths[2:]) == 1 and all(sliding.size - sliding.pads[:, 0] >= source.shape[:-1])
    if is_plain and is_whole and max(sliding.size) > (_LARGEST_FIXED_POOL if any_size else _LARGEST_LOCAL_POOL):
        return global_pool(sketch, operation)
    if not any_size and not sliding.pads.any() and max(*sliding.size, *sliding.stride) == 1:
        return sketch.view(sketch.add("pool", source, kind=kind, output=source.shape[:-1]))
    if sliding.follows_pad and not ceil and not sliding.pads.any():
        pad = source.layer
        is_neutral = np.float32(pad.fill) == _LOWEST if kind == "max" else pad.boundary == "zero"
        if is_neutral and all(np.max(pad.padding, 1) < sliding.size) and max(sliding.dilation) == 1:
            sliding, counts_padding = sliding.with_pad(), kind == "avg"
    settings = sliding.settings() | ({"stride": None} if sliding.stride == sliding.size else {})
    return sketch.view(
        sketch.add("pool", sliding.source, kind=kind, **settings, ceil=ceil, count_padding=counts_padding)
    )


def pad(sketch: Sketch, operation: Operation) -> View:
    view, mode = sketch.input(operation), operation.attributes.get("mode", "constant")
    pads = np.zeros((len(view.shape), 2), int)
    pads[operation.setting("axes", 3, slice(None))] = np.reshape(operation.setting("pads", 1), (2, -1)).T
    if not pads.any():
        return view
    (fill,) = operation.setting("value", 2, [0.0]) if mode == "constant" else [0.0]
    axis, boundary = sketch.channel_axis(view), "zero" if mode == "constant" and not fill else mode
    if pads[0].any() or mode not in _BOUNDARIES or (pads[axis].any() and boundary != "zero"):
        raise InexpressibleError("layers pad the spatial axes, and the channels with zeros alone")
    draft = sketch.arrange(view, axis)
    if (sides := np.delete(pads, [0, axis], 0)).any():
        draft = sketch.add("pad", draft, padding=sides, boundary=boundary, fill=max(fill, _LOWEST))
    if pads[axis].any():  # As in the shortcuts of CIFAR's ResNets: a conv that copies the channels.
        filters, channels = operation.lengths[axis], draft.shape[-1]
        sketch.allowance.spend(4 * filters * channels, operation.where)
        copying = np.eye(filters, channels, -pads[axis, 0], np.float32).reshape(filters, channels, *(1,) * len(sides))
        draft = sketch.add("conv", draft, filters=filters, size=1, bias=False, weights={"weight": copying})
    return sketch.view(draft, axis)
