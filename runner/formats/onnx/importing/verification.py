"""Comparing an imported stack with its ONNX model in ONNX Runtime, layer by layer."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from onnx import ModelProto, helper

from runner.errors import ConfigError
from runner.formats.onnx.graph import channels_first as onnx_order
from runner.formats.onnx.importing.loading import blaming
from runner.formats.onnx.importing.operations import Operation
from runner.formats.onnx.importing.regions import open_session
from runner.formats.onnx.importing.views import View
from runner.graph.nodes import Node
from runner.graph.wiring import INPUT
from runner.layers.base import Arrays, channels_last
from runner.layers.conv_transpose import ConvTranspose
from runner.layers.window import Window
from runner.memory import free_memory

TOLERANCE = 1e-3  # Of a layer's largest value. Rounding stays far below it, and a wrong layer far above.
_MOST_VALUES, _LARGEST_TENSOR, _MOST_FLOPS = 2**28, 2**25, 2 * 10**11
_FLOPS_PER_TAP = 10**5  # A reference loops over the cells of its window in Python,
_BYTES_PER_VALUE = 40  # and holds a few copies of its input in float64.


class NotComparedError(Exception):
    """The message says why."""


def compare(
    model: ModelProto,
    operations: Sequence[Operation],
    nodes: Sequence[Node],
    weights: Arrays,
    results: Mapping[str, tuple[Operation, View]],
) -> float:
    """The largest difference, as a share of a layer's largest value. Raises ConfigError past TOLERANCE.

    `results` are the model's tensors that INPUT and layers stand for. Each layer reads the model's values rather than
    the stack's, so that rounding does not add up, and a softmax or a large bias at the end hides nothing.
    """
    given, view = results[INPUT]
    _require_cheap(nodes, operations, batch := given.lengths[0])
    x = np.random.default_rng(0).standard_normal(given.lengths, np.float32)
    theirs = _run(model, {name: operation for name, (operation, _) in results.items()}, {given.name: x})
    outputs, largest = {INPUT: _as_output(x, view, batch)}, 0.0
    last_reader = {source: node for node in nodes for source in node.sources}
    for node in nodes:
        own = {key: weights[name] for key in node.weights if (name := f"{node.name}.{key}") in weights}
        outputs[node.name] = ours = node.layer.reference(node.input_from(outputs), own)
        if node.name in theirs:
            operation, view = results[node.name]
            outputs[node.name] = _as_output(theirs.pop(node.name), view, batch)
            difference = _difference(node, ours, outputs[node.name], outputs[node.sources[0]])
            if difference > TOLERANCE:
                raise ConfigError(
                    f"{operation.where} cannot be written as layers: as {node.type} it differs from ONNX Runtime's "
                    f"result by {difference:.2g} of the largest value"
                )
            largest = max(largest, difference)
        outputs = {name: value for name, value in outputs.items() if last_reader.get(name, node) is not node}
    return largest


def _run(model: ModelProto, wanted: Mapping[str, Operation], inputs: Arrays) -> dict[str, np.ndarray]:
    """The results of `wanted`, but for those inside the branch of an If."""
    computed = {name for node in model.graph.node for name in node.output}
    wanted = {name: operation for name, operation in wanted.items() if operation.name in computed}
    del model.graph.output[:]
    model.graph.output.extend(helper.make_empty_tensor_value_info(operation.name) for operation in wanted.values())
    try:
        with blaming("ONNX Runtime cannot run the model"):
            results = dict(zip(wanted, open_session(model)(inputs), strict=True))
    except ConfigError as error:
        raise NotComparedError(error) from None
    if odd := [operation for name, operation in wanted.items() if results[name].shape != operation.shape]:
        raise NotComparedError(f"ONNX Runtime gives {odd[0].where} another shape than the ONNX standard does")
    return results


def _require_cheap(nodes: Sequence[Node], operations: Sequence[Operation], batch: int) -> None:
    windows = [(node, window) for node in nodes if node.type != "global_pool" and (window := _window(node))]
    flops = batch * sum(node.flops for node in nodes) + _FLOPS_PER_TAP * sum(math.prod(w.size) for _, w in windows)
    kept = batch * sum(math.prod(node.output_shape) for node in nodes)
    sizes = [math.prod(operation.shape or ()) for operation in operations]
    for node, window in windows:
        padded = np.add(window.input, np.sum(window.margins, 1)).tolist()
        sizes.append(batch * math.prod(padded) * node.input_shape[-1])
    if flops > _MOST_FLOPS or max(kept, sum(sizes) // 8) > _MOST_VALUES or max(sizes) > _LARGEST_TENSOR:
        raise NotComparedError("at this input size that would take too long")
    if 4 * kept + _BYTES_PER_VALUE * max(sizes) > free_memory():
        raise NotComparedError("too little memory is free")


def _window(node: Node) -> Window | None:
    return (node.layer.adjoint if isinstance(node.layer, ConvTranspose) else node.layer.window)(node.input_shape)


def _as_output(values: np.ndarray, view: View, batch: int) -> np.ndarray:
    """A tensor of the model, as the output of the layer that it is a view of."""
    flat = np.empty(values.size, np.float32)
    places = view.places_in(flat)
    places[...] = values.reshape(places.shape)
    return np.ascontiguousarray(channels_last(flat.reshape(batch, *onnx_order(view.source.shape))))


def _difference(node: Node, ours: np.ndarray, theirs: np.ndarray, given: np.ndarray) -> float:
    """Over the values that are finite in both: what becomes of NaN is up to each runtime."""
    finite = np.isfinite(ours) & np.isfinite(theirs)
    errors = np.abs(ours - theirs, where=finite, out=np.zeros(ours.shape, np.float32))
    # A norm magnifies rounding in the odd place whose values are nearly equal.
    error = errors.mean() if node.type in ("layernorm", "groupnorm") else errors.max()
    # A tiny result keeps the rounding of what cancelled: its input, or the 1 in a formula such as e^x - 1.
    cancelled = 1 if node.type in ("activation", "log_softmax") else min(_largest(given), 1)
    return float(error / max(_largest(theirs), 1e-3 * cancelled, 1e-30))


def _largest(values: np.ndarray) -> float:
    return float(np.abs(values).max(initial=0, where=np.isfinite(values)))
