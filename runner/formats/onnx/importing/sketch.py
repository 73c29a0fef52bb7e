"""The stack as it grows, and the layers that bring a tensor's values into the order that the next layer needs."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from runner import limits
from runner.errors import dims
from runner.formats.onnx.importing.bounds import Allowance
from runner.formats.onnx.importing.operations import InexpressibleError, Operation
from runner.formats.onnx.importing.ports import Port
from runner.formats.onnx.importing.views import Draft, Settings, View
from runner.layers.base import Shape
from runner.layers.registry import BUILT_IN

ACROSS_BATCH = "it works along the batch, and layers treat each example alone"


class _Plan(NamedTuple):
    steps: list[tuple[str, Settings]]  # The type and settings of each layer.
    shape: Shape  # To reshape to at the end.
    regroups: bool  # Whether that reshape changes the channels.


class Sketch:
    def __init__(self, port: Port, given: Operation, opset: int, allowance: Allowance) -> None:
        self.port, self.batch, self.opset, self.allowance = port, port.shape[0], opset, allowance
        self.operation = given  # The one being translated.
        self.drafts = [Draft(port.example, given)]
        self.views = {given: View.of(self.drafts[0], self.batch, port.channel_axis or 1).reshaped(*port.shape)}
        self.read_once: set[Operation] = set()
        self.transposed_by: dict[Draft, Operation] = {}  # What a shuffle of that draft is named after.
        self._arranged: dict[tuple[View, int], Draft] = {}

    def add(self, kind: str, /, *sources: Draft, weights: Settings | None = None, **settings: Any) -> Draft:
        """A layer that reads `sources`. Settings that are None or at their default are left out."""
        fields = BUILT_IN[kind].model_fields
        spelt = {key: list(value) if key == "shape" else _shortest(value) for key, value in settings.items()}
        spelt = {key: value for key, value in spelt.items() if value not in (None, _shortest(fields[key].default))}
        layer = BUILT_IN[kind].parse(spelt).for_input(sources[0].shape)
        shape = layer.output_shape(*(source.shape for source in sources))
        tensors = {key: values for key, values in (weights or {}).items() if values is not None}
        for key, weight in layer.weights(sources[0].shape).items():
            if not weight.optional and (key not in tensors or tensors[key].shape != weight.shape):
                raise InexpressibleError(
                    f"on its {dims(sources[0].shape)} input, its {key} should be {list(weight.shape)}"
                )
        self.drafts.append(Draft(shape, self.operation, {"type": kind, **spelt}, sources, tensors, layer))
        return self.drafts[-1]

    def view(self, draft: Draft, channel_axis: int = 1) -> View:
        return View.of(draft, self.batch, channel_axis)

    def input(self, operation: Operation) -> View:
        """Of its first input, which must be the only one that is not constant."""
        for index in range(1, len(operation.inputs)):
            operation.optional(index)
        if not operation.sources:
            raise InexpressibleError("it does not read the model's input, and is no constant")
        return self.views[operation.sources[0]]

    def arrange(self, view: View, channel_axis: int = 1) -> Draft:
        """A layer whose output is the tensor: its channels are those of `channel_axis`, and its cells the rest."""
        key = view, channel_axis % len(view.shape)
        if key not in self._arranged:
            draft, (steps, shape, _) = view.source, self._plan(*key)
            for kind, settings in steps:
                draft = self.add(kind, draft, **settings)
                draft.operation = self.transposed_by.get(view.source, self.operation)
            self._arranged[key] = self.reshape(draft, shape)
        return self._arranged[key]

    def reshape(self, draft: Draft, shape: Shape) -> Draft:
        while draft.type in ("reshape", "flatten") and draft.shape != shape:
            draft = draft.sources[0]
        if draft.shape == shape:
            return draft
        if draft.type == "global_pool" and shape == (*(1,) * len(draft.sources[0].shape[:-1]), *draft.shape):
            pooled = self.add("pool", *draft.sources, kind=draft.layer.kind, output=1)
            pooled.operation = draft.operation
            return pooled
        return self.add("flatten", draft) if len(shape) == 1 else self.add("reshape", draft, shape=shape)

    def channel_axis(self, *views: View) -> int:
        """The axis that can hold the channels of all `views` with the least rearranging."""

        def effort(axis: int) -> tuple[float, ...]:
            try:
                plans = [self._plan(view, axis) for view in views]
            except InexpressibleError:
                return (math.inf,)
            reshapes = sum(plan.shape != view.source.shape for plan, view in zip(plans, views, strict=True))
            return sum(plan.regroups for plan in plans), sum(len(plan.steps) for plan in plans), reshapes

        return min(dict.fromkeys([1, len(views[0].shape) - 1]), key=effort)

    def settled(self, view: View) -> View:
        """The same tensor, with any shuffle that it is waiting for done now."""
        with suppress(InexpressibleError):
            plan = self._plan(view, axis := self.channel_axis(view))
            if plan.steps and not plan.regroups:
                return self.view(self.arrange(view, axis), axis)
        return view

    def on_values(self, view: View, kind: str, /, **settings: Any) -> View:
        """After a layer that treats each value alone."""
        view = self.settled(view)
        return replace(view, source=self.add(kind, view.source, **settings))

    def on_channels(self, view: View, axis: int, kind: str, /, **settings: Any) -> View:
        """After a layer that works along `axis` alone."""
        axis %= len(view.shape)
        if view.has_channels_on(axis):
            return view.resized([axis], self.add(kind, view.source, **settings))
        return self.view(self.add(kind, self.arrange(view, axis), **settings), axis)

    def _plan(self, view: View, channel_axis: int) -> _Plan:
        if not 0 < channel_axis < len(view.shape) or view.shape[0] != self.batch:
            raise InexpressibleError(ACROSS_BATCH)
        if len(view.shape) > limits.AXES + 2:
            raise InexpressibleError(f"it works on {len(view.shape) - 2} spatial axes, and layers take {limits.AXES}")
        wanted = view.moved(channel_axis, 1)
        shape = (*wanted.shape[2:], wanted.shape[1])
        for steps in _rearrangements(view.source.shape, shape, [run.length for run in wanted.order]):
            with suppress(InexpressibleError):
                moved = self.view(view.source)
                for kind, settings in steps:
                    moved = _rearranged(moved, kind, **settings)
                if moved.order == wanted.order:
                    return _Plan(steps, shape, moved.shape[1] != shape[-1])
        raise InexpressibleError("its input is transposed in a way that no layer can do")


def _rearrangements(given: Shape, wanted: Shape, factors: Sequence[int]) -> Iterator[list[tuple[str, Settings]]]:
    """The ways that layers have to get from one shape to another, the simplest first."""
    yield []
    shuffles = [("channel_shuffle", {"groups": groups}) for groups in factors]
    yield from ([shuffle] for shuffle in shuffles)
    if len(given) == len(wanted) > 1:
        up = [new // old for old, new in zip(given[:-1], wanted, strict=False)]
        down = [old // new for old, new in zip(given[:-1], wanted, strict=False)]
        if all(up):
            yield [("pixel_shuffle", {"scale": up})]
            yield [("channel_shuffle", {"groups": math.prod(up)}), ("pixel_shuffle", {"scale": up})]
        if all(down):
            yield [("pixel_unshuffle", {"scale": down})]
            yield [("pixel_unshuffle", {"scale": down}), ("channel_shuffle", {"groups": given[-1]})]
    yield from ([("flatten", {}), shuffle] for shuffle in shuffles)


def _rearranged(view: View, kind: str, groups: int = 1, scale: Sequence[int] = ()) -> View:
    """What a rearranging layer makes of a [batch, channels, *cells] tensor."""
    batch, channels, *cells = view.shape
    if kind == "flatten":
        return view.reshaped(batch, -1)
    if kind == "channel_shuffle":
        grouped = view.reshaped(batch, groups, -1, math.prod(cells))
        return grouped.transposed((0, 2, 1, 3)).reshaped(*view.shape)
    axes, pairs = len(cells), list(zip(cells, scale, strict=True))
    paired = [0, 1, *(place for axis in range(2, axes + 2) for place in (axis + axes, axis))]
    if kind == "pixel_shuffle":
        blocks = view.reshaped(batch, -1, *scale, *cells).transposed(paired)
        return blocks.reshaped(batch, -1, *(length * factor for length, factor in pairs))
    blocks = view.reshaped(batch, channels, *(n for length, factor in pairs for n in (length // factor, factor)))
    return blocks.transposed(np.argsort(paired).tolist()).reshaped(batch, -1, *(n // factor for n, factor in pairs))


def _shortest(value: Any) -> Any:
    """As a person writes it: 3 for (3, 3), and 1e-05 for the float32 nearest to that."""
    if isinstance(value, list | tuple | np.ndarray):
        items = [_shortest(item) for item in value]
        return items[0] if not isinstance(items[0], list) and items.count(items[0]) == len(items) else items
    if isinstance(value, float | np.floating):
        with np.errstate(over="ignore"):
            number = float(str(np.float32(value)))
        return int(number) if number.is_integer() and abs(number) < 1e9 else number
    return value.item() if isinstance(value, np.generic) else value
