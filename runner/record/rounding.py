"""The float64 reference of a stack, and how far rounding may move each cell from it. See docs/accuracy.md."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from runner.graph.nodes import Node, reference_outputs
from runner.graph.wiring import INPUT
from runner.layers.activation import Activation
from runner.layers.base import Arrays
from runner.layers.batchnorm import BatchNorm
from runner.layers.conv import Conv
from runner.layers.conv_transpose import ConvTranspose
from runner.layers.dense import Dense
from runner.layers.merge import Add, Concat, Multiply
from runner.layers.normalization import Scale
from runner.layers.registry import is_import_path
from runner.record.difference import ROUNDINGS, Rounding

_WEIGHTED_SUMS = (Conv, ConvTranspose, Dense)
_CELL_BY_CELL = (Activation, BatchNorm, Scale, Add, Multiply, Concat)
_PIECEWISE_LINEAR = ("relu", "leaky_relu", "abs", "identity", "relu6", "clip")
_RANDOM_NUDGES = 3
_TYPICAL = 1 / 6  # The tolerance covers the worst of many cells. What piles up with depth is this share of it.


def reference_with_allowance(
    nodes: Sequence[Node], weights: Arrays, x: np.ndarray, rounding: Rounding
) -> tuple[np.ndarray, np.ndarray]:
    """The output, and the error allowed in each cell: what its layer may add, and what it inherits.

    Errors add by their squares, as independent ones do. Their worst cases would allow anything in a deep stack.
    """
    x = np.asarray(x, np.float64)
    known = {INPUT: (x, _with_own_rounding(np.zeros_like(x), x, rounding))}
    last_reader = {source: node for node in nodes for source in node.sources}
    summed_again = _summed_again(nodes)
    for node, y in reference_outputs(nodes, weights, x):
        values, errors = zip(*(known[source] for source in node.sources), strict=True)
        own = {key: np.asarray(value, np.float64) for key, value in node.own(weights).items()}
        with np.errstate(all="ignore"):
            if type(node.layer) in _WEIGHTED_SUMS:
                error = _through_sum(node, own, errors[0], rounding)
                if node.name not in summed_again:
                    error = np.maximum(error, _accuracy_rule(node, own, values[0], rounding))
            else:
                error = _through_any(node, own, values, errors, y, rounding)
            known[node.name] = y, _with_own_rounding(error, y, rounding)
        known = {name: pair for name, pair in known.items() if name == node.name or last_reader[name] is not node}
    return known[nodes[-1].name]


def _finite(values: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(values), values, 0)


def _with_own_rounding(error: np.ndarray, y: np.ndarray, rounding: Rounding) -> np.ndarray:
    own = rounding.tolerance * np.abs(_finite(y)) + rounding.underflow
    return np.maximum(np.hypot(_finite(error), _TYPICAL * own), own)


def _summed_again(nodes: Sequence[Node]) -> set[str]:
    """The layers whose errors a later weighted sum averages."""
    found: set[str] = set()
    for node in reversed(nodes):
        if node.name in found or type(node.layer) in _WEIGHTED_SUMS:
            found.update(node.sources)
    return found


def _changed_sum(node: Node, own: Arrays, x: np.ndarray, change: Callable[..., np.ndarray], share: float) -> np.ndarray:
    """The layer on `change(x)`, with `change` applied to its weights and to `share` of its bias and its fill."""
    layer = node.layer.model_copy()
    if isinstance(layer, Conv):
        layer.fill = float(change(share * layer.fill))
        layer._resolved = {axes: change(taps) for axes, taps in layer._resolved.items()}
    changed = {key: change(share * value if key == "bias" else value) for key, value in own.items()}
    return layer.reference(change(x), changed)


def _through_sum(node: Node, own: Arrays, error: np.ndarray, rounding: Rounding) -> np.ndarray:
    """Each term brings its value's error, and its weight and product are rounded as well."""
    independent = np.sqrt(_changed_sum(node, own, error, np.square, rounding.tolerance))
    if own:
        return independent
    # The cells of a flat region all err alike, and a fixed kernel such as a blur does not average that away.
    return np.maximum(independent, np.abs(_changed_sum(node, own, error, np.positive, rounding.tolerance)))


def _accuracy_rule(node: Node, own: Arrays, x: np.ndarray, rounding: Rounding) -> np.ndarray:
    """What any lowering may be off by in one cell. 16-bit types are summed in float32."""
    return min(rounding.tolerance, ROUNDINGS["float32"].tolerance) * _changed_sum(node, own, _finite(x), np.abs, 1)


def _through_any(
    node: Node,
    own: Arrays,
    values: Sequence[np.ndarray],
    errors: Sequence[np.ndarray],
    y: np.ndarray,
    rounding: Rounding,
) -> np.ndarray:
    """How far the output moves when each input is nudged by its error, and each weight by the tolerance."""

    def moved(inputs: Sequence[np.ndarray], tensors: Arrays) -> np.ndarray:
        given: Any = tuple(inputs) if len(inputs) > 1 else inputs[0]
        return _finite(np.abs(node.layer.reference(given, tensors) - y))

    total = _function_error(node, values[0], y, rounding)
    for index, error in enumerate(errors):
        furthest = np.zeros(y.shape)
        for nudge in _nudges(node, error):
            furthest = np.maximum(furthest, moved([*values[:index], values[index] + nudge, *values[index + 1 :]], own))
        total = np.hypot(total, furthest)
    for key in (key for key, tensor in own.items() if tensor.ndim):
        total = np.hypot(total, moved(values, {**own, key: own[key] * (1 + rounding.tolerance)}))
    return total


def _nudges(node: Node, error: np.ndarray) -> Iterator[np.ndarray]:
    """All up and all down bound a monotone layer. One that subtracts cells, as softmax does, needs uneven ones."""
    yield from (error, -error)
    rng = np.random.default_rng(0)
    for _ in range(0 if type(node.layer) in _CELL_BY_CELL else _RANDOM_NUDGES):
        yield error * rng.uniform(-1, 1, error.shape)


def _function_error(node: Node, x: np.ndarray, y: np.ndarray, rounding: Rounding) -> np.ndarray:
    """Formulas such as log(1 + x) pass through values near 1, and keep that rounding however small the result is."""
    if type(node.layer) is Activation and node.layer.fn not in _PIECEWISE_LINEAR:
        size = np.abs(_finite(x))
    elif is_import_path(node.type):
        size = np.abs(_finite(y)).max(tuple(range(1, y.ndim - 1)), keepdims=True)
    else:
        return np.zeros(())
    return 2 * rounding.epsilon * np.minimum(size, 1)
