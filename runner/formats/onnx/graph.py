"""Collecting an ONNX graph's operators and tensors under readable names."""

from collections import Counter
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper


class Graph:
    def __init__(self) -> None:
        self.operators: list[NodeProto] = []
        self.tensors: list[TensorProto] = []
        self.layer = ""  # The layer being written. Its operators and tensors are named after it.
        self._uses: Counter[str] = Counter()

    def add(self, operator: str, *inputs: str, **attributes: Any) -> str:
        """Append an operator, and return the name of its result."""
        name = self._unique(f"{self.layer}/{operator}")
        self.operators.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def tensor(self, key: str, values: Any, dtype: type = np.float32) -> str:
        name = self._unique(f"{self.layer}.{key}")
        self.tensors.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def integers(self, key: str, values: Any) -> str:
        return self.tensor(key, values, np.int64)

    def _unique(self, name: str) -> str:
        self._uses[name] += 1
        return name if self._uses[name] == 1 else f"{name}:{self._uses[name]}"
