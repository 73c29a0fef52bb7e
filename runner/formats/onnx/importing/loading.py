"""From an ONNX file that anybody may have written to one flat, sorted graph in float32."""

import logging
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx import ModelProto, NodeProto, TensorProto, external_data_helper, numpy_helper
from onnx_ir.passes.common import InlinePass

from runner.errors import ConfigError, brief, offer
from runner.formats.onnx.importing import bounds
from runner.memory import in_units

_HALVES = (TensorProto.FLOAT16, TensorProto.BFLOAT16)
_WIDENED = (*_HALVES, TensorProto.DOUBLE)
_OLDEST_OPSET = 7  # Before it, broadcasting had other rules.


@contextmanager
def blaming(problem: str) -> Iterator[None]:
    """ONNX's libraries raise errors of many types on a bad model."""
    try:
        yield
    except (ConfigError, MemoryError):
        raise
    except Exception as error:
        cause = error.__cause__ or error
        raise ConfigError(f"{problem}: {' '.join(str(cause).split())[:200] or type(cause).__name__}") from None


@contextmanager
def quiet(*loggers: str) -> Iterator[None]:
    levels = {logger: logger.level for logger in map(logging.getLogger, loggers)}
    try:
        for logger in levels:
            logger.setLevel(logging.CRITICAL)
        yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)


def read_model(path: Path) -> ModelProto:
    """With its external data read in, so that nothing later opens a file."""
    if not path.is_file():
        raise ConfigError("it is not a file" if path.exists() else "it does not exist")
    if path.suffix.lower() in (".pt", ".pth", ".bin", ".safetensors"):
        raise ConfigError("it is not ONNX; load the module in Python, and pass it to runner.import_model")
    require_size(size := path.stat().st_size)
    with blaming("it is not an ONNX model, or it is damaged"):
        model = onnx.load_model_from_string(path.read_bytes())
    if not model.graph.node or not model.graph.output or not opset_of(model):
        raise ConfigError("it is not an ONNX model, or it is cut short: it lacks nodes, outputs or an opset")
    folder = path.absolute().parent.resolve()
    external = [part for part in _parts(model) if isinstance(part, TensorProto) and part.data_location]
    with blaming("its external data cannot be read"):
        require_size(size + sum(_external_size(tensor, folder) for tensor in external))
        for tensor in external:
            external_data_helper.load_external_data_for_tensor(tensor, str(folder))
            tensor.data_location = TensorProto.DEFAULT
            del tensor.external_data[:]
    return model


def opset_of(model: ModelProto) -> int:
    return max((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), default=0)


def has_half_precision(model: ModelProto) -> bool:
    return any(isinstance(part, TensorProto) and part.data_type in _HALVES for part in _parts(model))


def flattened(model: ModelProto, output: str | None) -> ModelProto:
    """The nodes that lead to `output`, or to the first output, in order and with functions written out."""
    if (opset := opset_of(model)) > onnx.defs.onnx_opset_version():
        raise ConfigError(f"it uses opset {opset}, which onnx {onnx.__version__} does not know; upgrade onnx")
    _require_few_nodes(model)
    with blaming("it is damaged"), quiet("onnx_ir"):
        _widen(model)
        if opset < _OLDEST_OPSET:
            model = onnx.version_converter.convert_version(model, _OLDEST_OPSET + 1)
        flat = InlinePass()(ir.from_proto(model)).model
        try:
            flat.graph.sort()
        except ValueError:
            raise ConfigError("its nodes form a cycle") from None
        _keep_only(flat.graph, output)
        flat.functions.clear()
        model = ir.to_proto(flat)
    del model.graph.value_info[:]  # Shapes are inferred afresh; these may be for another input size.
    model.graph.output[0].ClearField("type")
    return model


def _keep_only(graph: ir.Graph, output: str | None) -> None:
    results = {value.name: value for node in graph for value in node.outputs if value.name}
    if output is not None and output not in results:
        choices = offer(output, (value.name or "" for value in graph.outputs))
        raise ConfigError(f"no output or node's result is called {brief(output)}; {choices}")
    graph.outputs[:] = [graph.outputs[0] if output is None else results[output]]
    for node in reversed(graph):
        if not any(value.uses() or value.is_graph_output() for value in node.outputs):
            graph.remove(node, safe=True)
    graph.inputs[:] = [value for value in graph.inputs if value.uses() and not value.is_initializer()]


def _parts(model: ModelProto) -> Iterator[Any]:
    """Every message in the model, however deep."""
    pending: list[Any] = [model]
    for _ in range(bounds.PARTS):
        if not pending:
            return
        yield (part := pending.pop())
        for field, value in () if isinstance(part, TensorProto) else part.ListFields():
            if field.message_type:
                pending += [value] if hasattr(value, "ListFields") else value[: bounds.PARTS]
            elif field.type == field.TYPE_STRING and not _is_text(value):
                raise ConfigError("it is damaged: a name in it is not UTF-8 text")
    raise ConfigError(f"it is past the limit of {bounds.PARTS:,} nodes, attributes and tensors")


def _is_text(value: Any) -> bool:
    """Protobuf gives bytes for a string that it cannot decode."""
    return isinstance(value, str) or (not isinstance(value, bytes) and all(isinstance(each, str) for each in value))


def require_size(size: int) -> None:
    if size > bounds.MODEL_BYTES:
        raise ConfigError(f"it takes {in_units(size)}, which is past the limit of {in_units(bounds.MODEL_BYTES)}")


def _external_size(tensor: TensorProto, folder: Path) -> int:
    entry = external_data_helper.ExternalDataInfo(tensor)
    path = (folder / entry.location).resolve()
    if not path.is_relative_to(folder):
        raise ConfigError(f"its external data {brief(entry.location)} lies outside its folder, so it is not read")
    if not path.is_file():
        raise ConfigError(f"its external data {brief(entry.location)} is missing; keep that file beside it")
    return int(entry.length or path.stat().st_size)


def _callee(node: NodeProto) -> tuple[str, str, str]:
    return node.domain, node.op_type, node.overload


def _require_few_nodes(model: ModelProto) -> None:
    """Functions that call functions multiply, so what they stand for is counted before any is written out."""
    functions = {(function.domain, function.name, function.overload): function for function in model.functions}
    defaults = [attribute for function in model.functions for attribute in function.attribute_proto]
    calls = (part for part in _parts(model) if isinstance(part, NodeProto) and _callee(part) in functions)
    passed = max((each.ByteSize() for each in chain(defaults, *(call.attribute for call in calls))), default=0)

    @cache
    def called(key: tuple[str, str, str]) -> tuple[int, int]:
        return measured(functions[key].node) if key in functions else (0, 0)

    def measured(nodes: Iterable[NodeProto]) -> tuple[int, int]:
        """Their number, and their bytes."""
        sizes = [(0, 0)]
        for node in nodes:
            sizes += [(1, node.ByteSize()), called(_callee(node))]
            for attribute in node.attribute:
                if attribute.ref_attr_name and attribute.type in (attribute.GRAPH, attribute.GRAPHS):
                    raise ConfigError("it passes a graph to a function, which is not supported")
                sizes += [(0, passed)] if attribute.ref_attr_name else []
                sizes += [measured(graph.node) for graph in (attribute.g, *attribute.graphs) if graph.node]
        return sum(count for count, _ in sizes), sum(size for _, size in sizes)

    try:
        count, size = measured(model.graph.node)
    except RecursionError:
        raise ConfigError("its functions call each other in a cycle") from None
    if count > bounds.NODES:
        raise ConfigError(f"it is past the limit of {bounds.NODES:,} nodes")
    bounds.Allowance(model.ByteSize()).spend(size, "writing out its functions")


def _widen(model: ModelProto) -> None:
    """Every floating-point type becomes float32."""
    parts = list(_parts(model))
    tensors = [part for part in parts if isinstance(part, TensorProto) and part.data_type in _WIDENED]
    require_size(sum(4 * math.prod(tensor.dims) for tensor in tensors))
    for tensor in tensors:
        with np.errstate(over="ignore"):
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float32), tensor.name))
    for part in parts:
        if isinstance(part, onnx.TypeProto.Tensor) and part.elem_type in _WIDENED:
            part.elem_type = TensorProto.FLOAT
        elif isinstance(part, onnx.AttributeProto) and part.name in ("to", "output_dtype") and part.i in _WIDENED:
            part.i = TensorProto.FLOAT
