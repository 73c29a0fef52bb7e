"""From an ONNX model to layers and weights that are known to compute the same."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from onnx import ModelProto

from runner import limits
from runner.errors import ConfigError, brief
from runner.formats.onnx.importing import bounds
from runner.formats.onnx.importing.folding import fold
from runner.formats.onnx.importing.loading import flattened, has_half_precision, opset_of, require_size
from runner.formats.onnx.importing.naming import layer_names
from runner.formats.onnx.importing.operations import Operation, leading_to
from runner.formats.onnx.importing.ports import Port, input_port
from runner.formats.onnx.importing.recognition import recognise
from runner.formats.onnx.importing.sketch import Sketch
from runner.formats.onnx.importing.translation import translate
from runner.formats.onnx.importing.verification import NotComparedError, compare
from runner.formats.onnx.importing.views import Draft, Settings
from runner.formats.onnx.metadata import Layout, Metadata
from runner.graph.expansion import expand
from runner.graph.nodes import Node, infer_shapes
from runner.graph.wiring import INPUT, INPUT_NAME

# How closely pieces must match a layer. Constants such as 1/6 are coarse in a model of 16-bit numbers.
_TOLERANCE, _HALF_TOLERANCE = 1e-5, 4e-4


@dataclass(frozen=True)
class Conversion:
    layers: list[Settings]
    weights: dict[str, np.ndarray]
    nodes: Sequence[Node]
    port: Port
    metadata: Metadata
    difference: float | None  # From ONNX Runtime, as a share of a layer's largest value. None if not compared.
    notes: list[str]


@np.errstate(all="ignore")
def from_onnx(
    model: ModelProto,
    shape: Sequence[int] | None = None,
    output: str | None = None,
    shape_option: str = "--shape",
    layout: Layout | None = None,
) -> Conversion:
    """`shape` is that of one example, channels last. `model` is used up."""
    metadata = Metadata.read({entry.key: entry.value for entry in model.metadata_props})
    allowance, outputs = bounds.Allowance(model.ByteSize()), [each.name for each in model.graph.output]
    tolerance = _HALF_TOLERANCE if has_half_precision(model) else _TOLERANCE
    model = flattened(model, output)
    port = input_port(model.graph, shape, layout or metadata.layout, shape_option)
    given = Operation(port.name, port.shape)
    unfolded, last = fold(model, given, allowance)
    operations = recognise(leading_to(last, unfolded), opset_of(model), tolerance)
    sketch = Sketch(port, given, opset_of(model), allowance)
    result = translate(sketch, operations)
    drafts = _leading_to(result.source, sketch.drafts)
    require_size(size := sum(values.nbytes for draft in drafts for values in draft.weights.values()))
    allowance.spend(size, "giving each layer its own weights")

    names = layer_names(drafts)
    layers = _wired(drafts, names)
    weights = {f"{names[draft]}.{key}": values for draft in drafts for key, values in draft.weights.items()}
    nodes = infer_shapes(expand(layers).links, port.example)
    results = {names[view.source]: (each, view) for each, view in sketch.views.items() if view.source in names}
    results |= {INPUT: (given, sketch.views[given]), nodes[-1].name: (last, result)}
    notes, difference = [], None
    if output is None and len(outputs) > 1:
        others = ", ".join(map(brief, outputs[1:9]))
        notes.append(f"the stack gives the first output, {brief(outputs[0])}; the model also has {others}")
    try:
        difference = compare(model, unfolded, nodes, weights, results)
    except NotComparedError as error:
        notes.append(f"the stack was NOT compared with the model: {error}")
    return Conversion(layers, weights, nodes, port, metadata, difference, notes)


def _leading_to(last: Draft, drafts: Sequence[Draft]) -> list[Draft]:
    """Without the stack's input, and the drafts that later ones replaced."""
    needed = {last}
    for draft in reversed(drafts):
        needed.update(draft.sources if draft in needed else ())
    if len(needed) - 1 > limits.LAYERS:
        raise ConfigError(f"it makes {len(needed) - 1:,} layers, which is past the limit of {limits.LAYERS:,}")
    return [draft for draft in drafts[1:] if draft in needed]


def _wired(drafts: Sequence[Draft], names: dict[Draft, str]) -> list[Settings]:
    layers, previous = [], INPUT_NAME
    for draft in drafts:
        sources = [names.get(source, INPUT_NAME) for source in draft.sources]
        wiring = {} if sources == [previous] else {"from": sources if len(sources) > 1 else sources[0]}
        layers.append({"type": draft.type, "name": (previous := names[draft]), **wiring, **draft.settings})
    return layers
