"""Groups of operations with one input and one result, and running them."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import onnxruntime
from onnx import ModelProto, TensorProto, helper, numpy_helper

from runner.formats.onnx.importing.folding import evaluate
from runner.formats.onnx.importing.operations import Operation


def open_session(model: ModelProto) -> Callable[[Mapping[str, np.ndarray]], list[np.ndarray]]:
    """A function that runs the model in ONNX Runtime, node by node as written."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level, options.enable_cpu_mem_arena = 1, 4, False
    model.ir_version = min(max(model.ir_version, 4), 10)  # It refuses a later one, whatever the model holds.
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"], enable_fallback=False
    )
    return lambda inputs: list(session.run(None, inputs))


def is_vector(values: np.ndarray) -> bool:
    return values.size > 1 and values.dtype == np.float32


@dataclass
class Region:
    """Operations that read one tensor, `start`, besides constants and each other."""

    start: Operation
    operations: Sequence[Operation]  # In order. The last gives the result.
    opset: int
    _samples: dict[float, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)

    @property
    def end(self) -> Operation:
        return self.operations[-1]

    @cached_property
    def types(self) -> set[str]:
        return {operation.type for operation in self.operations}

    @cached_property
    def scalars(self) -> list[float]:
        constants = (values for operation in self.operations for values in operation.constants)
        return sorted({values.item() for values in constants if values.size == 1 and values.dtype == np.float32})

    @cached_property
    def size(self) -> int:
        """The values of all its tensors."""
        return sum(math.prod(operation.lengths) for operation in (self.start, *self.operations))

    @property
    def formula(self) -> str:
        """Equal for regions that do the same to each value."""
        places = {operation: index for index, operation in enumerate((self.start, *self.operations))}

        def spelt(each: Operation) -> object:
            return places.get(each) if each.constant is None else each.constant.ravel()[:2].tolist()

        return str(
            [(step.type, step.attributes, [each and spelt(each) for each in step.inputs]) for step in self.operations]
        )

    def on_values(self, x: np.ndarray) -> np.ndarray:
        """Of a region that treats each value alone, for values of any shape."""
        results: dict[Operation, np.ndarray] = {self.start: x}
        for operation in self.operations:
            given = zip(operation.node.input, operation.inputs, strict=True)
            inputs = {name: results[each] if each.constant is None else each.constant for name, each in given if each}
            results[operation] = evaluate(operation.node, inputs, self.opset)[0]
        return results[self.end].reshape(x.shape)

    def sample(self, magnitude: float) -> tuple[np.ndarray, np.ndarray]:
        """A random input with that deviation, and its result."""
        if magnitude not in self._samples:
            x = np.random.default_rng(0).standard_normal(self.start.lengths, np.float32) * np.float32(magnitude)
            self._samples[magnitude] = x, self.run(x)
        return self._samples[magnitude]

    @cached_property
    def run(self) -> Callable[[np.ndarray], np.ndarray]:
        names = {operation: str(index) for index, operation in enumerate((self.start, *self.operations))}
        nodes, tensors = [], []
        for operation in self.operations:
            for each in operation.inputs:
                if each and each.constant is not None and each not in names:
                    names[each] = str(len(names))
                    tensors.append(numpy_helper.from_array(each.constant, names[each]))
            inputs = [names[each] if each else "" for each in operation.inputs]
            nodes.append(helper.make_node(operation.type, inputs, [names[operation]]))
            nodes[-1].attribute.extend(operation.node.attribute)
        ports = [[helper.make_tensor_value_info(names[end], TensorProto.FLOAT, None)] for end in (self.start, self.end)]
        graph = helper.make_graph(nodes, "region", ports[0], ports[1], tensors)
        session = open_session(helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)]))
        return lambda x: session({"0": x.astype(np.float32)})[0]


def regions_ending_at(
    end: Operation, may_hold: Callable[[Operation], bool], most: int, places: Mapping[Operation, int], opset: int
) -> Iterator[Region]:
    """The regions of up to `most` operations, the largest first. `places` number the operations in order."""
    held: list[Operation] = []
    starts, pending = [], {end}
    while pending and len(held) < most and may_hold(latest := max(pending, key=places.__getitem__)):
        held.append(latest)
        pending = pending - {latest} | set(latest.sources)
        if len(pending) == 1 and (len(held) > 1 or end.type == "Gather"):
            starts.append((min(pending, key=places.__getitem__), len(held)))
    return (Region(start, held[:count][::-1], opset) for start, count in reversed(starts))
