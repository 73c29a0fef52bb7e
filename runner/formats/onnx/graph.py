"""Collecting an ONNX graph's operators and tensors under readable names."""

from collections import Counter
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from runner.layers.base import Shape


def channels_first(shape: Shape) -> Shape:
    """An example's shape in ONNX's axis order."""
    return (shape[-1], *shape[:-1])


class Graph:
    def __init__(self) -> None:
        self.operators: list[NodeProto] = []
        self.tensors: list[TensorProto] = []
        self.layer = ""  # The layer being written. Its operators and tensors are named after it, as PyTorch does.
        self._uses: Counter[str] = Counter()

    def add(self, operator: str, *inputs: str, **attributes: Any) -> str:
        """Append an operator, and return the name of its result."""
        name = self._unique(f"/{self.layer}/{operator}")
        self.operators.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def tensor(self, key: str, values: Any, dtype: type = np.float32) -> str:
        name = self._unique(f"{self.layer}.{key}")
        self.tensors.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def integers(self, key: str, values: Any) -> str:
        return self.tensor(key, values, np.int64)

    def per_channel(self, key: str, values: np.ndarray, shape: Shape) -> str:
        """A vector that broadcasts over the cells of `shape`."""
        return self.tensor(key, values.reshape(-1, *(1,) * (len(shape) - 1)))

    def reshape(self, x: str, *lengths: int) -> str:
        """`lengths` are those after the batch axis."""
        return self.add("Reshape", x, self.integers("shape", [-1, *lengths]))

    def move_channels(self, x: str, shape: Shape, *, last: bool) -> str:
        """From the second axis to the last, or back."""
        axes = range(1, len(shape) + 1)
        order = (*axes[1:], 1) if last else (axes[-1], *axes[:-1])
        return self.add("Transpose", x, perm=(0, *order)) if len(shape) > 1 else x

    def _unique(self, name: str) -> str:
        self._uses[name] += 1
        return name if self._uses[name] == 1 else f"{name}:{self._uses[name]}"
