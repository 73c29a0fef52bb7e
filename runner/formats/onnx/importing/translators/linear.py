"""Gemm and MatMul: a dense layer on whole examples, or a conv of size 1 on the channels of each cell."""

import math

import numpy as np

from runner.formats.onnx.importing.operations import InexpressibleError, Operation
from runner.formats.onnx.importing.sketch import Sketch
from runner.formats.onnx.importing.translators.scales import affine
from runner.formats.onnx.importing.views import Run, View


def linear(sketch: Sketch, operation: Operation) -> View:
    view, weight, attributes = sketch.input(operation), operation.tensor(1), operation.attributes
    if weight.ndim != 2 or attributes.get("transA"):
        raise InexpressibleError("layers multiply each example, or each cell's channels, by one matrix")
    weight = weight if attributes.get("transB") else weight.T
    if attributes.get("alpha", 1) != 1:
        sketch.allowance.spend(weight.nbytes, operation.where)
        weight = weight * np.float32(attributes["alpha"])
    is_one_cell = view.source.cells == 1 < len(view.source.shape) == len(view.shape) - 1
    if math.prod(view.shape[:-1]) == sketch.batch and not is_one_cell:
        result = _dense(sketch, view.reshaped(sketch.batch, -1), weight)
    else:
        axes = len(view.source.shape) - 1 if view.has_channels_on(-1) else len(view.shape) - 2
        weights = {"weight": weight.reshape(*weight.shape, *(1,) * axes)}
        result = sketch.on_channels(view, -1, "conv", filters=len(weight), size=1, bias=False, weights=weights)
    if (bias := operation.optional(2)) is None:
        return result
    return affine(sketch, result.reshaped(*operation.lengths), 1, bias * attributes.get("beta", 1), may_fuse=True)


def _dense(sketch: Sketch, view: View, weight: np.ndarray) -> View:
    source, (batch, features) = view.source, view.shape
    if not view.is_plain and (batch == 1 or view.run_of([0]) == Run(batch, features)):
        # As after the Flatten of Keras: the columns are put in the order of the layer's values.
        sketch.allowance.spend(weight.nbytes + 8 * batch * features, sketch.operation.where)
        weight = weight[:, np.argsort(view.places_in(np.arange(batch * features)).ravel()[:features])]
    elif not view.is_plain:
        source = sketch.arrange(view)
    return sketch.view(sketch.add("dense", source, units=len(weight), bias=False, weights={"weight": weight}))
