"""ONNX Runtime with all its graph optimisations, on its own channels-first layout."""

from collections.abc import Iterator

import numpy as np
import onnxruntime

from benchmarks.case import Case
from benchmarks.peers import Variant
from runner.formats.onnx.export import to_onnx
from runner.machine import usable_cores


def session(case: Case) -> Iterator[Variant]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = usable_cores()
    options.add_free_dimension_override_by_name("batch", case.shape[0])
    model = to_onnx(case.nodes, case.weights(), layout="nchw").SerializeToString()
    runtime = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    feed = {"input": np.ascontiguousarray(np.moveaxis(case.input(), -1, 1))}
    yield Variant("", lambda: runtime.run(None, feed), lambda outputs: np.moveaxis(outputs[0], 1, -1))
