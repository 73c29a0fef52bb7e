"""Activations and arithmetic."""

import math
from typing import Any

import numpy as np

from runner.formats.onnx.importing.operations import InexpressibleError, Operation
from runner.formats.onnx.importing.sketch import Sketch
from runner.formats.onnx.importing.translators.merges import maximum, merge
from runner.formats.onnx.importing.translators.scales import affine
from runner.formats.onnx.importing.views import Settings, View
from runner.formats.onnx.operators import FUNCTIONS

_NAMES = {operator: name for name, operator in FUNCTIONS.items() if name != "identity"}
ACTIVATIONS = (*_NAMES, "LeakyRelu", "HardSigmoid", "Clip", "Selu")
_EXPONENTS = {"Sqrt": 0.5, "Reciprocal": -1}
_SELU = {"alpha": 1.6732632, "gamma": 1.050701}
_NAMED_CLIPS: dict[Any, str] = {(0, None): "relu", (0, 6): "relu6", (None, None): "identity"}
UNBOUNDED = 1e28  # Exporters write the largest float32 for a clip's missing end.


def clip_settings(low: Any, high: Any) -> Settings:
    low, high = (end if abs(end) < UNBOUNDED else None for end in map(_scalar, (low, high)))
    return {"fn": _NAMED_CLIPS[low, high]} if (low, high) in _NAMED_CLIPS else {"fn": "clip", "min": low, "max": high}


def _scalar(values: Any) -> float:
    if np.size(values) != 1:
        raise InexpressibleError("an activation has one setting for all channels")
    return float(np.ravel(values)[0])


def activation(sketch: Sketch, operation: Operation) -> View:
    view, attributes = sketch.input(operation), operation.attributes

    def then(view: View, **settings: Any) -> View:
        return sketch.on_values(view, "activation", **settings)

    match operation.type:
        case "Clip":
            ends = operation.setting("min", 1, -math.inf), operation.setting("max", 2, math.inf)
            return then(view, **clip_settings(*ends))
        case "LeakyRelu":
            return then(view, fn="leaky_relu", slope=attributes.get("alpha", 0.01))
        case "Gelu" if attributes.get("approximate") == "tanh":
            return then(view, fn="gelu_tanh")
        case "HardSigmoid":
            factor, offset = 6 * attributes.get("alpha", 0.2), 6 * attributes.get("beta", 0.5) - 3
            is_usual = np.allclose([factor, offset], [1, 0])
            return then(view if is_usual else affine(sketch, view, factor, offset), fn="hardsigmoid")
        case "Selu" | "Elu" if operation.type == "Selu" or attributes.get("alpha", 1) != 1:
            factors = (_SELU if operation.type == "Selu" else {"gamma": 1}) | attributes
            return affine(
                sketch, then(then(view, fn="elu"), fn="leaky_relu", slope=factors["alpha"]), factors["gamma"], 0
            )
    return then(view, fn=_NAMES[operation.type])


def power(sketch: Sketch, operation: Operation) -> View:
    exponent = _EXPONENTS.get(operation.type) or _scalar(operation.tensor(1))
    return sketch.on_values(sketch.input(operation), "power", exponent=exponent)


def _operands(sketch: Sketch, operation: Operation) -> list[View]:
    """Each with as many axes as the result."""
    views = (sketch.views[source] for source in operation.sources)
    return [view.reshaped(*(1,) * (len(operation.lengths) - len(view.shape)), *view.shape) for view in views]


def arithmetic(sketch: Sketch, operation: Operation) -> View:
    """Sums and products. A difference adds the negative, and a quotient multiplies by the inverse."""
    kind, views, constants = operation.type, _operands(sketch, operation), operation.constants
    may_fuse = len(views) == 1 and operation.sources[0] in sketch.read_once
    if kind in ("Sub", "Div") and operation.inputs[1] not in operation.sources:
        constants = [-constants[0] if kind == "Sub" else 1 / constants[0]]
    elif kind in ("Sub", "Neg"):
        views[-1], may_fuse = affine(sketch, views[-1], -1, 0), len(views) == 1
    elif kind == "Div":
        views[-1] = sketch.on_values(views[-1], "power", exponent=-1)
    is_product = kind in ("Mul", "Div")
    view = merge(sketch, "multiply" if is_product else "add", views, operation.lengths)
    for values in constants:
        view = affine(sketch, view, *((values, 0) if is_product else (1, values)), may_fuse=may_fuse)
    return affine(sketch, view, 1 / len(operation.inputs), 0) if kind == "Mean" else view


def extreme(sketch: Sketch, operation: Operation) -> View:
    """Max and Min."""
    views, is_max = _operands(sketch, operation), operation.type == "Max"
    if len(views) > 1 and not is_max:
        raise InexpressibleError("no layer takes the minimum of two tensors")
    view = maximum(sketch, views, operation.lengths) if len(views) > 1 else views[0]
    for bound in operation.constants:
        settings = clip_settings(bound, math.inf) if is_max else clip_settings(-math.inf, bound)
        view = sketch.on_values(view, "activation", **settings)
    return view
