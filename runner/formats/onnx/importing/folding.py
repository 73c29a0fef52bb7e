"""Every shape, and every value that does not depend on the input's, by ONNX's own inference and evaluator."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from runner.errors import ConfigError, brief, dims
from runner.formats.onnx.importing import bounds
from runner.formats.onnx.importing.loading import blaming, opset_of
from runner.formats.onnx.importing.operations import Operation
from runner.layers.base import Shape

ELEMENTWISE = frozenset({
    "Abs", "Add", "And", "Cast", "CastLike", "Ceil", "Clip", "Div", "Elu", "Equal", "Erf", "Exp", "Floor", "Gelu",
    "Greater", "GreaterOrEqual", "HardSigmoid", "HardSwish", "Identity", "IsNaN", "LeakyRelu", "Less", "LessOrEqual",
    "Log", "Max", "Min", "Mod", "Mul", "Neg", "Not", "Or", "Pow", "Reciprocal", "Relu", "Round", "Sigmoid", "Sign",
    "Softplus", "Sqrt", "Sub", "Tanh", "Where",
})  # fmt: skip
RESHAPES = frozenset({"Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity"})
REDUCES = frozenset({"ReduceMean", "ReduceSum", "ReduceMax", "ReduceL2", "ReduceSumSquare"})
# Their work is about the size of their inputs and result, and that is known beforehand.
_FOLDABLE = ELEMENTWISE | RESHAPES | REDUCES | {
    "BatchNormalization", "Concat", "ConstantOfShape", "DequantizeLinear", "Expand", "Gather", "InstanceNormalization",
    "MatMul", "Pad", "Range", "ReduceMin", "ReduceProd", "Slice", "Softmax", "Split", "Tile", "Transpose",
}  # fmt: skip
_SETTING_SIZE = 64  # A larger input is no shape, axes or pads, so inference does without its values.
_TRAINING_MODE = 14  # The opset that made it an attribute. The evaluator lacks it in earlier ones.
_LATEST_RULES = ("MaxPool", "AveragePool", "LpPool")  # Old opsets infer a last window that no runtime computes.


def evaluate(node: NodeProto, inputs: Mapping[str, np.ndarray], opset: int) -> list[np.ndarray]:
    if node.op_type == "BatchNormalization" and opset < _TRAINING_MODE:  # BiT standardises its weights with it.
        settings: dict[str, Any] = {each.name: each.f for each in node.attribute if each.name == "epsilon"}
        settings["training_mode"] = int(len(node.output) > 1)
        node, opset = helper.make_node(node.op_type, node.input, node.output[:3], **settings), _TRAINING_MODE
    given, made = (
        [helper.make_empty_tensor_value_info(name) for name in names if name] for names in (inputs, node.output)
    )
    evaluator = ReferenceEvaluator(helper.make_graph([node], "node", given, made), opsets={"": opset})
    with warnings.catch_warnings(action="ignore"):
        results = evaluator.run(None, dict(inputs))
    return list(map(np.asarray, results))


def fold(model: ModelProto, given: Operation, allowance: bounds.Allowance) -> tuple[list[Operation], Operation]:
    """The operations that are left, in order from the input `given`, and the one that gives the model's output."""
    folder = _Folder(opset_of(model), given, allowance)
    (result,) = folder.walk(model.graph)
    if result.constant is not None:
        raise ConfigError("its output does not depend on the values of its input")
    return folder.operations, result


class _Folder:
    def __init__(self, opset: int, given: Operation, allowance: bounds.Allowance) -> None:
        self.operations, self._opset, self._allowance = [given], opset, allowance
        self._known = {given.name: given}

    def walk(self, graph: GraphProto) -> list[Operation]:
        for tensor in graph.initializer:
            with blaming(f"its tensor {brief(tensor.name)} is damaged"):
                self._known[tensor.name] = _constant(tensor.name, numpy_helper.to_array(tensor), tensor.name)
        for node in graph.node:
            inputs = [self._find(name) if name else None for name in node.input]
            call = Operation("".join(node.output[:1]), None, inputs=inputs, node=node)
            with blaming(f"{call.where} is not valid, or does not fit the input's shape"):
                call.type = node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"
                call.attributes = {attribute.name: _value(attribute) for attribute in node.attribute}
                call.follows_size = call.type in ("Shape", "Size") or _follows_size(call)
                self._known |= dict(zip(node.output, self._results(call), strict=False))
        return [self._find(output.name) for output in graph.output]

    def _find(self, name: str) -> Operation:
        if name not in self._known:
            raise ConfigError(f"it is damaged: nothing gives the value {brief(name)}")
        return self._known[name]

    def _results(self, call: Operation) -> list[Operation]:
        first = call.inputs[0] if call.inputs else None
        if call.type == "Constant":
            ((form, value),) = call.attributes.items()
            return [_constant(call.name, np.asarray(value, np.float32 if "float" in form else None))]
        if call.type == "If" and first and first.constant is not None:
            return self.walk(call.attributes["then_branch" if first.constant.item() else "else_branch"])
        if call.type in ("Shape", "Size") and first and first.shape is not None:
            lengths = np.array(first.shape, np.int64)[call.attributes.get("start") : call.attributes.get("end")]
            return [_constant(call.name, lengths if call.type == "Shape" else np.asarray(lengths.prod()), "", True)]
        if call.type == "SequenceAt" and first and first.type == "SplitToSequence" and first.sources[0].shape:
            results = [_part(call, first)]
        elif call.type == "CastLike" and first and first.constant is not None and (like := call.inputs[1]):
            values = first.constant.astype(helper.tensor_dtype_to_np_dtype(like.dtype), copy=False)
            self._allowance.spend(values.nbytes, call.where)
            return [_constant(call.name, values, first.key, first.follows_size)]
        else:
            results = self._inferred(call)
            is_sized = results[0].shape is not None and results[0].dtype != TensorProto.STRING
            if call.type in _FOLDABLE and not call.sources and is_sized:
                return self._evaluated(call, results)
        for result in results:
            if result.shape is not None and not 0 < math.prod(result.shape) <= bounds.VALUES:
                problem = f"is past the limit of {bounds.VALUES:,} values" if min(result.shape) > 0 else "is empty"
                raise ConfigError(f"{call.where} gives {dims(result.shape)}, which {problem}")
        self.operations += results
        return results

    def _inferred(self, call: Operation) -> list[Operation]:
        given, types = [each for each in call.inputs if each], {}
        has_graph = any(attribute.HasField("g") for attribute in call.node.attribute)
        if onnx.defs.has(call.type, self._opset) and not has_graph and all(each.shape is not None for each in given):
            opset = onnx.defs.onnx_opset_version() if call.type in _LATEST_RULES else self._opset
            named = {name: each for name, each in zip(call.node.input, call.inputs, strict=True) if each}
            types = onnx.shape_inference.infer_node_outputs(
                onnx.defs.get_schema(call.type, opset),
                call.node,
                {name: helper.make_tensor_type_proto(each.dtype, each.shape) for name, each in named.items()},
                {
                    name: numpy_helper.from_array(each.constant)
                    for name, each in named.items()
                    if each.constant is not None and each.constant.size <= _SETTING_SIZE
                },
            )
        results, start = [], 0
        for index, name in enumerate(call.node.output):
            tensor = types.get(name, onnx.TypeProto()).tensor_type
            is_known = tensor.HasField("shape") and all(axis.HasField("dim_value") for axis in tensor.shape.dim)
            shape = tuple(axis.dim_value for axis in tensor.shape.dim) if is_known else None
            results.append(replace(call, name=name, shape=shape, dtype=tensor.elem_type or call.dtype))
            if call.type == "Split" and shape:
                results[-1].attributes = call.attributes | {"start": start}
                start += shape[call.attributes.get("axis", 0)]
            elif index:
                results[-1].type = f"output {index + 1} of {call.type}"
        return results

    def _evaluated(self, call: Operation, results: list[Operation]) -> list[Operation]:
        inputs, stored = call.constants, [each for each in call.inputs if each]
        made = sum(math.prod(max(length, 1) for length in each.shape or ()) for each in results)
        products = made * inputs[0].shape[-1] if call.type == "MatMul" else 0
        work = max(made, sum(values.size for values in inputs) // 4, products // 16)  # Time counts as well as memory.
        self._allowance.spend(work * helper.tensor_dtype_to_np_dtype(results[0].dtype).itemsize, call.where)
        values = evaluate(call.node, dict(zip(filter(None, call.node.input), inputs, strict=True)), self._opset)
        key = max(stored, key=lambda each: math.prod(each.lengths)).key
        if call.type == "Identity" and call.name.endswith(("weight", "bias")):
            key = call.name  # Exporters store equal tensors once, and give the others their keys in this way.
        return [_constant(call.name, each, key, call.follows_size) for each in values]


def _constant(name: str, values: np.ndarray, key: str = "", follows_size: bool = False) -> Operation:
    values = values.astype(np.float32) if values.dtype == np.float64 else values
    dtype = helper.np_dtype_to_tensor_dtype(values.dtype)
    return Operation(name, values.shape, dtype, values, key=key, follows_size=follows_size)


def _follows_size(call: Operation) -> bool:
    given = [each for each in call.inputs if each]
    return any(each.follows_size for each in given) and all(each.follows_size for each in call.sources)


def _value(attribute: onnx.AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    if isinstance(value, TensorProto):
        return numpy_helper.to_array(value)
    return value.decode() if isinstance(value, bytes) else value


def _part(call: Operation, split: Operation) -> Operation:
    """An item of SplitToSequence, as the result of a Split."""
    whole, axis = split.sources[0], split.attributes.get("axis", 0)
    sizes, index, length = split.optional(1), int(call.tensor(1).item()), whole.lengths[axis]
    step = 1 if sizes is None else int(sizes.max())
    starts: Any = np.cumsum([0, *sizes[:-1]]) if sizes is not None and sizes.ndim else range(0, length, step)
    shape = list(whole.lengths)
    shape[axis] = int(sizes[index]) if sizes is not None and sizes.ndim else min(step, length - starts[index])
    if sizes is None and not split.attributes.get("keepdims", 1):
        del shape[axis]
    attributes = {"axis": axis, "start": int(starts[index])}
    return Operation(call.name, Shape(shape), type="Split", inputs=[whole], attributes=attributes, node=call.node)
