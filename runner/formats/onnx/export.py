"""A stack and its weights as an ONNX model, for inference in float32."""

import math
from collections.abc import Iterable, Sequence

from onnx import ModelProto, TensorProto, ValueInfoProto, checker, helper

import runner
from runner.errors import ConfigError
from runner.formats.onnx.graph import Graph, channels_first
from runner.formats.onnx.metadata import Layout, Metadata
from runner.formats.onnx.operators import OPERATORS
from runner.graph.nodes import Node, declared_weights
from runner.graph.wiring import INPUT
from runner.layers.base import Arrays, Shape
from runner.layers.registry import is_import_path

OPSET = 20  # The first with Gelu.


def to_onnx(
    nodes: Sequence[Node], weights: Arrays, *, layout: Layout = "nhwc", metadata: Metadata | None = None
) -> ModelProto:
    """A model from "input" to "output" for any batch size. `layout` is that of both; inside, channels come first."""
    require_built_in(node.type for node in nodes)
    _require_one_file(nodes)
    graph, given, result = Graph(), nodes[0].input_shape, nodes[-1].output_shape
    outputs = {INPUT: graph.move_channels("input", given, last=False) if layout == "nhwc" else "input"}
    for node in nodes:
        graph.layer = node.name
        shape = node.input_shapes if len(node.sources) > 1 else node.input_shape
        outputs[node.name] = OPERATORS[node.type](graph, node.layer, node.input_from(outputs), shape, node.own(weights))
    last = outputs[nodes[-1].name]
    if (graph.move_channels(last, result, last=True) if layout == "nhwc" else last) == "input":
        graph.add("Identity", last)
    graph.operators[-1].output[0] = "output"
    ports = [_port("input", given, layout)], [_port("output", result, layout)]
    model = helper.make_model_gen_version(
        helper.make_graph(graph.operators, "stack", *ports, graph.tensors),
        opset_imports=[helper.make_opsetid("", OPSET)],
        producer_name="convrunner",
        producer_version=runner.__version__,
    )
    helper.set_model_props(model, (metadata or Metadata()).model_copy(update={"layout": layout}).properties())
    return model


def _port(name: str, shape: Shape, layout: Layout) -> ValueInfoProto:
    axes = shape if layout == "nhwc" else channels_first(shape)
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", *axes])


def require_built_in(types: Iterable[str]) -> None:
    if custom := [kind for kind in types if is_import_path(kind)]:
        raise ConfigError(f"{custom[0]} is a custom layer, which ONNX cannot express; export takes built-in ones only")


def _require_one_file(nodes: Sequence[Node]) -> None:
    size = 4 * sum(math.prod(weight.shape) for weight in declared_weights(nodes).values())
    if size > checker.MAXIMUM_PROTOBUF:
        largest = max(nodes, key=lambda node: node.params)
        raise ConfigError(f"{largest.where}: the weights take {size / 1e9:.1f} GB, and an ONNX file holds 2 GB")
