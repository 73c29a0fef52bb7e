"""Finding layers that a file holds in pieces, such as silu as a sigmoid and a product.

Every exporter and opset spells them differently, so a region is run, and becomes a layer if that gives the same values.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from runner.formats.onnx.importing import bounds
from runner.formats.onnx.importing.folding import ELEMENTWISE
from runner.formats.onnx.importing.operations import Operation, leading_to
from runner.formats.onnx.importing.proposals import FAMILIES, Family, Proposal, activations
from runner.formats.onnx.importing.regions import Region, is_vector, regions_ending_at
from runner.layers.activation import Activation
from runner.layers.registry import BUILT_IN

RECOGNISED = "<recognised>"  # The type of an operation that stands for a region.
_LONGEST_ACTIVATION = 16
_FAR = 1.5 * np.geomspace(1e-6, 1e29, 71)  # None is near 100, where e^-x is subnormal.
_POINTS = np.concatenate([np.linspace(-12, 12, 385), _FAR, -_FAR]).astype(np.float32)
_OVERFLOW = 80  # Further from 0, a plain formula may overflow where the layer does not.
_MAGNITUDES = (1, 1e-3, 100)  # Of the random inputs: epsilons show in small values, and powers in large ones.


def recognise(operations: Sequence[Operation], opset: int, tolerance: float) -> list[Operation]:
    """The operations, with each region that is one layer replaced by one operation."""
    search, needed = _Search(operations, opset, tolerance), {operations[-1]}
    for operation in reversed(operations):
        if operation not in needed:
            continue
        if found := search.layer_ending_at(operation):
            region, proposal = found
            stored = [each for step in region.operations for each in step.inputs if each and each.key]
            operation.type, operation.attributes = RECOGNISED, {"proposal": proposal}
            operation.inputs = [region.start, *stored]
        needed.update(operation.sources)
    return leading_to(operations[-1], operations)


class _Search:
    def __init__(self, operations: Sequence[Operation], opset: int, tolerance: float) -> None:
        self._places = {operation: index for index, operation in enumerate(operations)}
        self._opset, self._tolerance = opset, tolerance
        self._activations: dict[str, Proposal | None] = {}
        self._steps = self._values = 0

    def layer_ending_at(self, end: Operation) -> tuple[Region, Proposal] | None:
        for family in (family for family in FAMILIES if end.type in family.ends_with):
            for region in self._regions(end, family.may_hold, family.most, family.takes_vectors):
                if region.types & family.needs_one_of and (proposal := self._first_right(family, region)):
                    return region, proposal
        for region in self._regions(end, ELEMENTWISE, _LONGEST_ACTIVATION, False):
            if (formula := region.formula) not in self._activations:
                self._activations[formula] = self._activation(region)
            if proposal := self._activations[formula]:
                return region, proposal
        return None

    def _affords(self, steps: int) -> bool:
        self._steps += steps
        return self._steps <= bounds.SEARCH_STEPS

    def _regions(self, end: Operation, types: frozenset[str], most: int, takes_vectors: bool) -> Iterator[Region]:
        def may_hold(operation: Operation) -> bool:
            is_simple = takes_vectors or not any(map(is_vector, operation.constants))
            return operation.type in types and is_simple and self._affords(1)

        for region in regions_ending_at(end, may_hold, most, self._places, self._opset):
            if not self._affords(len(region.operations)):
                return
            yield region

    def _may_run(self) -> bool:
        return self._values <= bounds.SEARCH_VALUES and self._affords(bounds.STEPS_TO_RUN)

    def _activation(self, region: Region) -> Proposal | None:
        with suppress(Exception):  # Whatever cannot be run stays in pieces.
            if self._affords(bounds.STEPS_TO_RUN * len(region.operations)):
                y = region.on_values(_POINTS)
                errors = [(_error(settings, y), settings) for settings in activations(_POINTS, y)]
                error, settings = min(errors, key=lambda pair: round(pair[0], 6))
                return Proposal("activation", settings) if error < self._tolerance else None
        return None

    def _first_right(self, family: Family, region: Region) -> Proposal | None:
        with suppress(Exception):
            for proposal in family.propose(region) if region.size <= bounds.REGION_VALUES and self._may_run() else ():
                with suppress(ValueError):  # The layer does not take this input.
                    if all(self._agrees(region, proposal, magnitude) for magnitude in _MAGNITUDES):
                        return proposal
        return None

    def _agrees(self, region: Region, proposal: Proposal, magnitude: float) -> bool:
        self._values += region.size
        self._steps += bounds.STEPS_TO_RUN
        x, y = region.sample(magnitude)
        x = np.moveaxis(x, proposal.axis, -1)
        layer = BUILT_IN[proposal.kind].parse(proposal.settings).for_input(x.shape[1:])
        layer.output_shape(x.shape[1:])
        own = layer.reference(x, proposal.weights)
        own = np.moveaxis(own, -1, proposal.axis) if own.ndim > 2 else own
        errors = abs(own.reshape(y.shape) - y)[np.isfinite(y) | (magnitude <= 1)]
        return bool(errors.max(initial=0) <= 5 * self._tolerance * abs(own).max())


def _error(settings: dict[str, object], y: np.ndarray) -> float:
    """How far the activation is from giving `y`."""
    try:
        own = Activation.parse(settings).reference(_POINTS.astype(float), {})
    except ValueError:
        return np.inf
    scale = min(abs(own[abs(_POINTS) < _OVERFLOW]).max(), 1)
    errors = np.nan_to_num(abs(own - y) / (scale + abs(own) + np.finfo(np.float32).tiny), nan=np.inf)
    return float(errors[np.isfinite(y) | (abs(_POINTS) < _OVERFLOW)].max())
