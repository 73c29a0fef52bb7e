"""The layers that a region of operations may be. Each proposal is a guess, which `recognition.py` tests."""

import math
from collections.abc import Callable, Iterator, Mapping
from itertools import product
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from runner.formats.onnx.importing.folding import ELEMENTWISE, REDUCES, RESHAPES
from runner.formats.onnx.importing.regions import Region, is_vector
from runner.formats.onnx.importing.translators.elementwise import clip_settings
from runner.formats.onnx.importing.translators.scales import neutral
from runner.formats.onnx.importing.views import Settings
from runner.layers.activation import FORMULAS
from runner.layers.base import Arrays

_KINDS = ("avg", "max", "l2")
_MOST_STARTS = 64


class Proposal(NamedTuple):
    kind: str
    settings: Mapping[str, Any]
    axis: int = 1  # That holds the channels of the region's input.
    weights: Arrays = MappingProxyType({})


def activations(x: np.ndarray, y: np.ndarray) -> list[Settings]:
    """For a function that takes `x`, whose first value is negative, to `y`."""
    named: list[Settings] = [{"fn": fn} for fn in FORMULAS if fn != "clip"]
    return [*named, {"fn": "leaky_relu", "slope": y[0] / x[0]}, clip_settings(y.min(), y.max())]


def _channel_axes(region: Region) -> list[int]:
    return list(dict.fromkeys([1, len(region.start.lengths) - 1]))


def _norms(region: Region) -> Iterator[Proposal]:
    given = region.start.lengths
    if math.prod(given) != math.prod(region.end.lengths):
        return
    steps = region.operations
    statistics = {math.prod(step.lengths) // given[0] for step in steps if step.type in _STATISTICS}
    vectors = {step.type: values.ravel() for step in steps for values in step.constants if is_vector(values)}
    epsilons = [scalar for scalar in region.scalars if 0 < scalar < 0.5]
    for kind, axis in product(("softmax", "grn", "layernorm", "groupnorm"), _channel_axes(region)):
        if kind == "softmax" and region.types & {"Exp", "Softmax"} and not vectors:
            yield Proposal("log_softmax" if "Log" in region.types else kind, {}, axis)
        elif kind == "grn" and len(statistics) == 2 and vectors.keys() == {"Mul", "Add"}:
            weights = {"weight": vectors["Mul"], "bias": vectors["Add"]}
            yield from (Proposal(kind, {"eps": eps}, axis, weights) for eps in epsilons)
        elif kind.endswith("norm") and len(statistics) == 1 and not vectors:
            groups = {"groups": min(statistics)} if kind == "groupnorm" else {}
            yield from (Proposal(kind, groups | {"eps": eps}, axis, neutral(given[axis])) for eps in epsilons)


def _local_response(region: Region) -> Iterator[Proposal]:
    steps = {step.type: step for step in region.operations if step.constants or step.type == "AveragePool"}
    numbers = {key: steps[kind].constants[0].item() for key, kind in (("alpha", "Mul"), ("beta", "Pow"), ("k", "Add"))}
    yield Proposal("lrn", {"size": max(steps["AveragePool"].attributes["kernel_shape"]), **numbers})


def _pools(region: Region) -> Iterator[Proposal]:
    given, size = region.start.lengths, math.prod(region.end.lengths)
    for axis, kind in product(_channel_axes(region), _KINDS):
        if size == given[0] * given[axis] < math.prod(given):
            yield Proposal("global_pool", {"kind": kind}, axis)
        if size < size * given[axis] == math.prod(given):
            yield Proposal("channel_pool", {"kind": kind}, axis)


def _gathered(region: Region) -> Iterator[Proposal]:
    """What indexing can do: adaptive pools, nearest resampling, and padding that repeats cells."""
    given, result = region.start.lengths, region.end.lengths
    if len(given) != len(result) or given[:2] != result[:2] or given == result:
        return
    if not region.types <= {"Slice", "Gather", "Concat"}:
        yield from (Proposal("pool", {"kind": kind, "output": result[2:]}) for kind in _KINDS)
        return
    numbers = np.arange(math.prod(given[2:])).reshape(given[2:])
    places = np.unravel_index(region.run(np.broadcast_to(numbers, given))[0, 0].astype(int), given[2:])
    # For each axis: the input cell that each output cell copies, and the input's length.
    picks = [(each.swapaxes(axis, -1).ravel()[: each.shape[axis]], given[axis + 2]) for axis, each in enumerate(places)]
    if region.types == {"Gather"}:
        yield Proposal("upsample", {"size": result[2:]})
        yield Proposal("upsample", {"scale": [_scale(*pick) for pick in picks]})
    for boundary in ("wrap", "symmetric", "reflect", "edge"):
        if all(sides := [_sides(*pick, boundary) for pick in picks]):
            yield Proposal("pad", {"padding": sides, "boundary": boundary})


def _scale(picked: np.ndarray, length: int) -> float:
    """The middle of the factors with which nearest resampling gives the cells `picked`."""
    counts = np.arange(1, len(picked))
    low = (picked[1:] / counts).max(initial=length / (len(picked) + 1))
    return float(2 / (low + ((picked[1:] + 1) / counts).min(initial=length / len(picked))))


def _sides(picked: np.ndarray, length: int, boundary: Any) -> tuple[int, int] | None:
    """The padding with which `boundary` gives the cells `picked`; the most even one, if there are several."""
    added = len(picked) - length
    starts = np.flatnonzero(picked[: max(added + 1, 0)] == 0)
    for before in starts[np.argsort(abs(2 * starts - added), kind="stable")][:_MOST_STARTS].tolist():
        if np.array_equal(np.pad(np.arange(length), (before, added - before), boundary), picked):
            return before, added - before
    return None


class Family(NamedTuple):
    """The regions that `propose` is asked about. The sets hold types of operation."""

    propose: Callable[[Region], Iterator[Proposal]]
    ends_with: frozenset[str]
    needs_one_of: frozenset[str]
    may_hold: frozenset[str]
    most: int  # Operations.
    takes_vectors: bool = True  # Constants with several values.


_STATISTICS = REDUCES | {"GlobalAveragePool"}
_PICKS = frozenset({"Gather", "GatherND", "Slice"})
FAMILIES = (
    Family(
        _norms,
        ends_with=frozenset({"Add", "Mul", "Div", "Sub", "Log"}),
        needs_one_of=_STATISTICS | {"Softmax"},
        may_hold=ELEMENTWISE | RESHAPES | _STATISTICS | {"Expand", "Softmax"},
        most=24,
    ),
    Family(
        _local_response,
        ends_with=frozenset({"Div"}),
        needs_one_of=frozenset({"AveragePool"}),
        may_hold=ELEMENTWISE | RESHAPES | {"Pad", "AveragePool"},
        most=16,
    ),
    Family(
        _gathered,
        ends_with=REDUCES | {"Div", "Mul", "Concat", "Gather"},
        needs_one_of=_PICKS,
        may_hold=_PICKS | RESHAPES | REDUCES | {"Transpose", "Concat", "Add", "Mul", "Div", "Where", "Cast"},
        most=4_000,  # PyTorch's exporter spends three on each cell of an adaptive pool's window.
    ),
    Family(
        _pools,
        ends_with=REDUCES | {"Sqrt", "Pow", "Div", "Mul"},
        needs_one_of=REDUCES,
        may_hold=REDUCES | RESHAPES | {"Abs", "Pow", "Sqrt", "Mul", "Div"},
        most=8,
        takes_vectors=False,
    ),
)
