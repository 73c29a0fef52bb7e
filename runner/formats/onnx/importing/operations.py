"""An ONNX graph as operations with one result each, whose shapes are known."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto

from runner.errors import ConfigError, brief
from runner.layers.base import Shape


class InexpressibleError(ConfigError):
    """No layer does what an operation does. The message says why."""


@dataclass(eq=False)
class Operation:
    """A node's result, the model's input, or a constant."""

    name: str  # Of the result.
    shape: Shape | None  # With the batch, in ONNX's order. None after a node that ONNX knows nothing of.
    dtype: int = TensorProto.FLOAT
    constant: np.ndarray | None = None
    type: str = ""
    inputs: Sequence["Operation | None"] = ()  # None for an optional one that is left out.
    attributes: dict[str, Any] = field(default_factory=dict)
    node: NodeProto = field(default_factory=NodeProto)
    key: str = ""  # Of a constant: the stored tensor that it comes from.
    follows_size: bool = False  # Whether it is worked out from shapes.

    @property
    def where(self) -> str:
        return f"node {brief(self.node.name or self.name)} ({self.node.op_type[:40]})"

    @property
    def lengths(self) -> Shape:
        assert self.shape is not None
        return self.shape

    @property
    def sources(self) -> list["Operation"]:
        """The inputs that depend on the model's input."""
        return [each for each in self.inputs if each and each.constant is None]

    @property
    def constants(self) -> list[np.ndarray]:
        return [each.constant for each in self.inputs if each and each.constant is not None]

    def has_key(self, *endings: str) -> bool:
        """Whether it reads a stored tensor whose name has one of `endings`."""
        return any(each and each.key.endswith(endings) for each in self.inputs)

    def optional(self, index: int) -> np.ndarray | None:
        """The value of an input that has to be constant."""
        given = self.inputs[index] if index < len(self.inputs) else None
        if given and given.constant is None:
            raise InexpressibleError(
                f"its input {index + 1} is computed from the model's input, and has to be constant"
            )
        return given.constant if given and given.constant is not None and given.constant.size else None

    def tensor(self, index: int) -> np.ndarray:
        if (values := self.optional(index)) is None:
            raise InexpressibleError(f"its input {index + 1} is empty")
        return values

    def setting(self, name: str, index: int, default: Any = None) -> Any:
        """A list that is an attribute in old opsets, and the input `index` in new ones."""
        values = self.attributes.get(name, self.optional(index))
        return default if values is None else np.ravel(values).tolist()


def leading_to(result: Operation, operations: Sequence[Operation]) -> list[Operation]:
    needed = {result}
    for operation in reversed(operations):
        needed.update(operation.sources if operation in needed else ())
    return [operation for operation in operations if operation in needed]
