"""Exported models against the float64 reference and hand-worked values, in ONNX Runtime and imported again."""

import random

import numpy as np
import pytest

from runner.errors import ConfigError
from runner.graph.expansion import expand
from runner.graph.nodes import declared_weights, infer_shapes, initial_weights, reference_outputs
from runner.layers.activation import FORMULAS
from runner.layers.registry import BUILT_IN

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

from runner.formats.onnx.export import to_onnx  # noqa: E402
from runner.formats.onnx.importing.conversion import from_onnx  # noqa: E402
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
    model, first = to_onnx(nodes, weights, layout=layout), 1 if layout == "nchw" else -1
    exported = np.moveaxis(in_onnx_runtime(model, np.moveaxis(x, -1, first)), first, -1)
    back = from_onnx(model)
    *_, (_, imported) = reference_outputs(back.nodes, initial_weights(back.nodes, 0, back.weights), x)
    for actual in (exported, imported):
        assert actual.shape == expected.shape, layers
        np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5 * np.abs(expected).max(), err_msg=str(layers))
    assert back.difference is not None, back.notes
    return back.layers


def test_every_built_in_layer_has_operators():
    assert OPERATORS.keys() == BUILT_IN.keys() - {"block", "residual"}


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


SHAPES = [(10, 8), (6, 10, 8), (4, 6, 2, 8)]
ANY_INPUT = [
    *({"type": "activation", "fn": fn, "slope": 0.3, "min": -0.5} for fn in FORMULAS if fn != "identity"),
    *({"type": "channel_pool", "kind": kind, "size": size} for kind in KINDS for size in (None, 2)),
    *({"type": name} for name in ("softmax", "log_softmax", "prelu", "scale")),
    *({"type": name, "eps": 0.01} for name in ("batchnorm", "layernorm")),
    {"type": "scale", "bias": False},
    {"type": "power", "exponent": 3},
    {"type": "lrn", "size": 4, "alpha": 0.5, "beta": 0.6, "k": 2},
    {"type": "groupnorm", "groups": 2, "eps": 0.01},
    {"type": "channel_slice", "start": 1, "stop": -1, "step": 2},
    {"type": "channel_shuffle", "groups": 2},
    {"type": "reshape", "shape": [-1, 2, 4]},
    {"type": "dense", "units": 5},
    {"type": "dense", "units": 5, "bias": False},
]
SPATIAL = [
    *({"type": "global_pool", "kind": kind} for kind in KINDS),
    *({"type": "pool", "kind": kind, "output": output} for kind in KINDS for output in (1, 2, 3, 7)),
    *({"type": "pad", "padding": [[3, -1]], "boundary": boundary} for boundary in BOUNDARIES),
    *({"type": name} for name in ("pixel_shuffle", "pixel_unshuffle", "grn", "flatten")),
    *({"type": "upsample", "scale": scale, "kind": kind} for scale in (2, 0.7, 1.25) for kind in ("nearest", "linear")),
    *({"type": "upsample", "size": 7, "kind": kind} for kind in ("nearest", "linear")),
    {"type": "upsample", "size": 7, "kind": "linear", "align_corners": True},
]


@pytest.mark.parametrize("layer", ANY_INPUT + SPATIAL, ids=lambda layer: "-".join(map(str, layer.values())))
def test_each_layer_on_one_to_three_axes_comes_back_as_itself(layer):
    for shape, layout in zip(SHAPES, ["nhwc", "nchw", "nhwc"], strict=True):
        back = assert_same_as_reference([layer | {"name": "a.0"}], shape, layout)
        assert {(each["type"], each.get("fn")) for each in back} == {(layer["type"], layer.get("fn"))}
        assert back[-1]["name"] == "a.0" or len(back) > 1
    if layer in ANY_INPUT:
        assert_same_as_reference([{"type": "flatten"}, layer])


@pytest.mark.parametrize("layout", ["nhwc", "nchw"])
def test_layers_that_do_nothing(layout):
    for layer in ({"type": "dropout"}, {"type": "activation", "fn": "identity"}, {"type": "pad", "padding": 0}):
        assert_same_as_reference([layer], layout=layout)
    for kind in KINDS:
        assert_same_as_reference([{"type": "channel_pool", "kind": kind, "size": 1}], layout=layout)


@pytest.mark.parametrize("shape", SHAPES)
def test_merges_with_channels_only_values_and_a_gate(shape):
    layers = [
        {"type": "channel_pool", "name": "gate"},
        {"type": "pool", "name": "cell", "kind": "l2", "output": 1, "from": "input"},
        {"type": "global_pool", "name": "flat", "from": "input"},
        {"type": "multiply", "name": "product", "from": ["gate", "flat", "input"]},
        {"type": "add", "name": "sum", "from": ["cell", "product", "input"]},
        {"type": "concat", "from": ["cell", "gate", "sum", "flat"]},
    ]
    assert {layer["type"] for layer in assert_same_as_reference(layers, shape)} <= {layer["type"] for layer in layers}


def test_blocks_and_residuals():
    body = [{"type": "conv", "filters": 4, "size": 3, "mode": "same"}, {"type": "batchnorm"}, {"type": "dropout"}]
    shortcut = [{"type": "conv", "filters": 4, "size": 1}]
    residuals = [{"type": "residual", "layers": body}, {"type": "residual", "layers": body, "shortcut": shortcut}]
    layers = [{"type": "block", "name": "input", "repeat": 2, "layers": residuals}, {"type": "dropout"}]
    assert_same_as_reference(layers)
    assert_same_as_reference(layers, layout="nchw")


def random_geometry(draw, axes):
    def some(low, high, count=axes):
        return [draw.randint(low, high) for _ in range(count)]

    most = draw.choice([0, 1, 5])
    padding = [some(0, most, 2) for _ in range(axes)]
    return {"size": some(1, 4), "stride": some(1, 3), "dilation": draw.choice([1, some(1, 3)]), "padding": padding}


def random_conv(draw, boundary, axes, channels):
    layer = {
        "type": "conv",
        "boundary": boundary,
        "fill": 1.5 * (boundary == "constant"),
        **random_geometry(draw, axes),
    }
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


def random_pool(draw, kind, axes):
    switches = {"ceil": draw.random() < 0.5, "count_padding": draw.random() < 0.5}
    return {
        "type": "pool",
        "kind": kind,
        "mode": draw.choice(["valid", "same"]),
        **switches,
        **random_geometry(draw, axes),
    }


def random_conv_transpose(draw, axes, channels):
    switches = {"groups": draw.choice([1, "depthwise"]), "bias": draw.random() < 0.5}
    sizes = {"filters": 2 * channels, "output_padding": draw.choice([0, 1, 3]), **random_geometry(draw, axes)}
    return {"type": "conv_transpose", **switches, **sizes}


@pytest.mark.parametrize("variant", [*BOUNDARIES, *KINDS, "conv_transpose"])
def test_random_windows(variant):
    draw, compared = random.Random(variant), 0
    while compared < 60:
        # ONNX Runtime has separate kernels for channel counts that fill its vectors.
        axes, channels = draw.randint(1, 3), draw.choice([1, 3, 16])
        if variant == "conv_transpose":
            layer = random_conv_transpose(draw, axes, channels)
        else:
            layer = random_pool(draw, variant, axes) if variant in KINDS else random_conv(draw, variant, axes, channels)
        shape = (*(draw.randint(1, 9) for _ in range(axes)), channels)
        try:
            infer_shapes(expand([layer]).links, shape)
        except ConfigError:
            continue
        assert_same_as_reference([layer], shape, draw.choice(["nhwc", "nchw"]))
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
