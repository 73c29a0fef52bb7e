"""A stack and its weights as an ONNX model, for inference in float32."""

import math
from collections.abc import Iterable, Sequence
from typing import Literal

from onnx import ModelProto, TensorProto, ValueInfoProto, checker, helper

import runner
from runner.errors import ConfigError
from runner.formats.onnx.graph import Graph
from runner.formats.onnx.operators import OPERATORS
from runner.graph.expansion import INPUT
from runner.graph.nodes import Node, declared_weights
from runner.layers.base import Arrays, Shape
from runner.layers.registry import is_import_path

Layout = Literal["nhwc", "nchw"]
OPSET = 20  # The first with Gelu.


def to_onnx(nodes: Sequence[Node], weights: Arrays, *, layout: Layout = "nhwc") -> ModelProto:
    """A model from "input" to "output" for any batch size. `layout` is that of both; inside, it is NCHW."""
    require_built_in(node.type for node in nodes)
    _require_one_file(nodes)
    graph, given, result = Graph(), nodes[0].input_shape, nodes[-1].output_shape
    outputs = {INPUT: graph.add("Transpose", "input", perm=(0, 3, 1, 2)) if layout == "nhwc" else "input"}
    for node in nodes:
        graph.layer = node.name
        write = OPERATORS[node.type]
        outputs[node.name] = write(graph, node.layer, node.input_from(outputs), node.input_shape, node.own(weights))
    last = outputs[nodes[-1].name]
    if layout == "nhwc" and len(result) == 3:
        graph.add("Transpose", last, perm=(0, 2, 3, 1))
    elif last == "input":
        graph.add("Identity", last)
    graph.operators[-1].output[0] = "output"
    ports = [_port("input", given, layout)], [_port("output", result, layout)]
    return helper.make_model_gen_version(
        helper.make_graph(graph.operators, "stack", *ports, graph.tensors),
        opset_imports=[helper.make_opsetid("", OPSET)],
        producer_name="convrunner",
        producer_version=runner.__version__,
    )


def _port(name: str, shape: Shape, layout: Layout) -> ValueInfoProto:
    axes = shape if layout == "nhwc" else (shape[-1], *shape[:-1])
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", *axes])


def require_built_in(types: Iterable[str]) -> None:
    if custom := [kind for kind in types if is_import_path(kind)]:
        raise ConfigError(f"{custom[0]} is a custom layer, which ONNX cannot express; export takes built-in ones only")


def _require_one_file(nodes: Sequence[Node]) -> None:
    size = 4 * sum(math.prod(weight.shape) for weight in declared_weights(nodes).values())
    if size > checker.MAXIMUM_PROTOBUF:
        largest = max(nodes, key=lambda node: node.params)
        raise ConfigError(f"{largest.where}: the weights take {size / 1e9:.1f} GB, and an ONNX file holds 2 GB")
