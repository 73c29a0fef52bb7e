"""Exported models against the float64 reference and hand-worked values, in ONNX Runtime."""

import random

import numpy as np
import pytest

from runner.errors import ConfigError, ShapeError
from runner.graph.expansion import expand
from runner.graph.nodes import declared_weights, infer_shapes, reference_outputs
from runner.layers.activation import FORMULAS
from runner.layers.registry import BUILT_IN

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

from runner.formats.onnx.export import to_onnx  # noqa: E402
from runner.formats.onnx.operators import OPERATORS  # noqa: E402

KINDS = ["max", "avg", "l2"]
BOUNDARIES = ["zero", "constant", "symmetric", "reflect", "wrap", "edge"]


def in_onnx_runtime(model, x):
    onnx.checker.check_model(model, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return session.run(["output"], {"input": np.ascontiguousarray(x, np.float32)})[0]


def assert_same_as_reference(layers, shape=(6, 7, 4), layout="nhwc"):
    nodes, rng = infer_shapes(expand(layers).links, shape), np.random.default_rng(0)
    weights = {key: rng.normal(size=weight.shape) for key, weight in declared_weights(nodes).items()}
    weights |= {key: values**2 + 0.1 for key, values in weights.items() if key.endswith("running_var")}
    x = rng.normal(size=(3, *shape)).astype(np.float32)
    *_, (_, expected) = reference_outputs(nodes, weights, x)
    if layout == "nchw":
        x, expected = np.moveaxis(x, -1, 1), np.moveaxis(expected, -1, 1)
    actual = in_onnx_runtime(to_onnx(nodes, weights, layout=layout), x)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5 * np.abs(expected).max(), err_msg=str(layers))
    assert actual.shape == expected.shape


def test_every_built_in_layer_has_operators():
    assert OPERATORS.keys() == BUILT_IN.keys() - {"block"}


ROW_POOL = {"type": "pool", "size": [1, 2]}


@pytest.mark.parametrize(
    ("row", "layer", "expected"),
    [
        ([1, 2, 3, 4], {"type": "conv", "kernel": [[1, 10]], "mode": "same"}, [1, 12, 23, 34]),
        ([1, 2, 3, 4], {"type": "conv", "kernel": [[1, 10]], "mode": "same", "flip": False}, [21, 32, 43, 4]),
        ([1, 2], {"type": "conv", "kernel": [[1] * 7], "mode": "same", "boundary": "wrap"}, [11, 10]),
        ([1, 2, 3], {"type": "conv", "kernel": [[1] * 3], "mode": "same", "boundary": "symmetric"}, [4, 6, 8]),
        ([-3, -5], {**ROW_POOL, "stride": 1, "padding": [[0, 0], [1, 1]]}, [-3, -3, -5]),
        ([1, 2, 3], {**ROW_POOL, "kind": "l2", "ceil": True}, [5**0.5, 3]),
        ([1, 2, 3], {**ROW_POOL, "kind": "avg", "ceil": True, "count_padding": True}, [1.5, 3]),
        ([-200, 200], {"type": "activation", "fn": "log_sigmoid"}, [-200, 0]),
    ],
)
def test_hand_worked_values(row, layer, expected):
    model = to_onnx(infer_shapes(expand([layer]).links, (1, len(row), 1)), {})
    np.testing.assert_allclose(in_onnx_runtime(model, np.reshape(row, (1, 1, -1, 1))).ravel(), expected, atol=1e-6)


POINTWISE = [
    *({"type": "activation", "fn": fn, "slope": 0.3} for fn in FORMULAS),
    *({"type": "channel_pool", "kind": kind, "size": size} for kind in KINDS for size in (None, 1, 2)),
    *({"type": name} for name in ("softmax", "dropout", "flatten")),
    {"type": "batchnorm", "eps": 0.01},
    {"type": "dense", "units": 5},
    {"type": "dense", "units": 5, "bias": False},
]


@pytest.mark.parametrize("layer", POINTWISE, ids=lambda layer: "-".join(map(str, layer.values())))
def test_layers_on_images_and_on_flat_input(layer):
    assert_same_as_reference([layer])
    assert_same_as_reference([layer], layout="nchw")
    assert_same_as_reference([{"type": "flatten"}, layer])


@pytest.mark.parametrize("kind", KINDS)
def test_global_pooling(kind):
    assert_same_as_reference([{"type": "global_pool", "kind": kind}])


def test_blocks_and_residuals():
    body = [{"type": "conv", "filters": 4, "size": 3, "mode": "same"}, {"type": "batchnorm"}, {"type": "dropout"}]
    shortcut = [{"type": "conv", "filters": 4, "size": 1}]
    residuals = [{"type": "residual", "layers": body}, {"type": "residual", "layers": body, "shortcut": shortcut}]
    layers = [{"type": "block", "name": "input", "repeat": 2, "layers": residuals}, {"type": "dropout"}]
    assert_same_as_reference(layers)
    assert_same_as_reference(layers, layout="nchw")


def random_geometry(draw):
    def pair(low, high):
        return [draw.randint(low, high), draw.randint(low, high)]

    padding = draw.choice([0, [pair(0, 1), pair(0, 1)], [pair(0, 5), pair(0, 5)]])
    return {"size": pair(1, 4), "stride": pair(1, 3), "dilation": draw.choice([1, pair(1, 3)]), "padding": padding}


def random_conv(draw, boundary, channels):
    layer = {"type": "conv", "boundary": boundary, "fill": 1.5 * (boundary == "constant"), **random_geometry(draw)}
    layer |= {"mode": draw.choice(["valid", "same", "full"]), "flip": draw.random() < 0.5}
    size, rng = layer.pop("size"), np.random.default_rng(draw.getrandbits(32))
    forms = [
        {"filters": 2 * channels, "size": size, "groups": draw.choice([1, "depthwise"]), "bias": draw.random() < 0.5},
        {"kernel": rng.normal(size=size)},
        {"kernel": rng.normal(size=(3, *size))},
        {"kernel": rng.normal(size=(*size, channels, 2))},
        {"kernel": ["sobel_x", "box"]},
    ]
    return layer | draw.choice(forms)


def random_pool(draw, kind):
    switches = {"ceil": draw.random() < 0.5, "count_padding": draw.random() < 0.5}
    return {"type": "pool", "kind": kind, "mode": draw.choice(["valid", "same"]), **switches, **random_geometry(draw)}


@pytest.mark.parametrize("variant", BOUNDARIES + KINDS)
def test_random_windows(variant):
    draw, compared = random.Random(variant), 0
    while compared < 80:
        # ONNX Runtime has separate kernels for channel counts that fill its vectors.
        shape = (draw.randint(1, 9), draw.randint(1, 9), draw.choice([1, 3, 16]))
        layer = random_pool(draw, variant) if variant in KINDS else random_conv(draw, variant, shape[2])
        try:
            assert_same_as_reference([layer], shape, draw.choice(["nhwc", "nchw"]))
        except ShapeError:
            continue
        compared += 1


def test_weights_past_the_size_of_an_onnx_file_are_refused():
    nodes = infer_shapes(expand([{"type": "dense", "units": 1000}]).links, (1000, 1000, 1))
    with pytest.raises(ConfigError, match=r"\(dense1\): the weights take 4\.0 GB"):
        to_onnx(nodes, {})


def test_a_usual_net_has_the_operators_of_a_pytorch_export():
    layers = [
        {"type": "conv", "filters": 4, "size": 3, "padding": 1},
        {"type": "activation", "fn": "relu"},
        {"type": "pool", "size": 3, "stride": 2, "padding": 1},
        {"type": "dense", "units": 2},
    ]
    nodes = infer_shapes(expand(layers).links, (8, 8, 1))
    weights = {key: np.zeros(weight.shape) for key, weight in declared_weights(nodes).items()}
    graph = to_onnx(nodes, weights, layout="nchw").graph
    assert [node.op_type for node in graph.node] == ["Conv", "Relu", "MaxPool", "Flatten", "Gemm"]
    assert [tensor.name for tensor in graph.initializer] == list(weights)
