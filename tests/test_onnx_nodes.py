"""ONNX's own node tests, imported and run as stacks."""

import importlib

import numpy as np
import pytest

import runner
from runner.graph.nodes import initial_weights, reference_outputs

onnx = pytest.importorskip("onnx")

from onnx.backend.test.case import node as node_cases  # noqa: E402

from runner.formats.onnx.importing.conversion import from_onnx  # noqa: E402


def cases_of(*modules):
    """Importing a module makes its cases. `collect_testcases` would spend ten seconds on those of every operator."""
    before = len(node_cases._NodeTestCases)
    for module in modules:
        importlib.import_module(f"{node_cases.__name__}.{module}")
    made = node_cases._NodeTestCases[before:]
    return {case.name: case for case in made if case.data_sets[0][0][0].dtype == np.float32}


WINDOWS = cases_of("conv", "convtranspose", "maxpool", "averagepool", "lppool", "globalaveragepool", "globalmaxpool")
OTHERS = cases_of(
    "resize", "depthtospace", "spacetodepth", "groupnormalization", "instance_normalization", "lrn", "selu", "elu"
)
COUNTS_OVERHANG = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"


def imported(case):
    """The conversion, an input and its output, channels last. The case's other inputs become weights."""
    model, ((x, *others), (y, *_)) = onnx.ModelProto(), case.data_sets[0]
    model.CopyFrom(case.model)
    for port, values in zip(model.graph.input[1:], others, strict=True):
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(values), port.name))
    return from_onnx(model, layout="nchw"), np.moveaxis(x, 1, -1), np.moveaxis(y, 1, -1)


def test_the_cases_cover_one_to_three_axes():
    covered = {(case.model.graph.node[0].op_type, case.data_sets[0][0][0].ndim - 2) for case in WINDOWS.values()}
    assert covered >= {(kind, axes) for kind in ("ConvTranspose", "MaxPool", "AveragePool") for axes in (1, 2, 3)}


@pytest.mark.parametrize("name", WINDOWS)
def test_convolution_and_pooling(name):
    model, x, expected = imported(case := WINDOWS[name])
    assert len(model.layers) == 1 or "lppool" in name
    if name == COUNTS_OVERHANG:
        assert model.difference < 1e-5
        pytest.xfail("its data counts the cells past the end, which ONNX Runtime and PyTorch do not")
    actual = runner.build(model.layers, x.shape, weights=model.weights or None)(x)
    np.testing.assert_allclose(np.reshape(actual, expected.shape), expected, rtol=case.rtol, atol=1e-6)


def test_other_operators_are_right_or_refused():
    right = 0
    for name, case in OTHERS.items():
        try:
            model, x, expected = imported(case)
        except runner.ConfigError as error:
            assert "resize" in name or "expanded" in name or "_example" in name, error
            continue
        *_, (_, actual) = reference_outputs(model.nodes, initial_weights(model.nodes, 0, model.weights), x)
        np.testing.assert_allclose(actual, expected, rtol=case.rtol, atol=1e-5, err_msg=name)
        right += 1
    assert right >= 25
