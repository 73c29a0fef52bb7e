"""Wiring, users' blocks, arithmetic and swapping layers: what a config's graph means."""

import numpy as np
import pytest
from commands import ROOT, cli, folder_of, record_of, refusal, rows_of, write_config

import runner
from runner.config.interpolation import interpolate
from runner.config.yaml_file import read_yaml
from runner.graph.expansion import expand
from runner.graph.nodes import infer_shapes

RELU, POOL = {"type": "activation", "fn": "relu"}, {"type": "pool"}
RANDOM = {"input": {"source": "random", "shape": [2, 8, 8, 3]}, "timing": {"repeats": 0}}


def conv(filters=4, size=3, **settings):
    return {"type": "conv", "filters": filters, "size": size, "mode": "same", **settings}


def reading(source, layer):
    return layer | {"from": source}


def wiring(layers, sets=(), **blocks):
    """Each layer's sources. The resolved config, which is all that a rerun has, must give the same."""
    expansion = expand(layers, sets, blocks)
    found, again = ([(link.name, link.sources) for link in e.links] for e in (expansion, expand(expansion.resolved)))
    assert found == again
    return {name: [source.strip("<>") for source in sources] for name, sources in found}


def nodes_of(layers, shape, sets=(), **blocks):
    return {node.name: node for node in infer_shapes(expand(expand(layers, sets, blocks).resolved).links, shape)}


def shipped(name, shape):
    stack = interpolate(read_yaml(ROOT / "configs" / "stack" / f"{name}.yaml"), {})
    return infer_shapes(expand(stack["layers"], blocks=stack["blocks"]).links, shape)


SKIP = [
    conv(name="skip"),
    POOL,
    conv(),
    {"type": "upsample", "name": "up", "scale": 2},
    {"type": "concat", "from": ["up", "skip"]},
]


def test_names_are_looked_up_from_the_innermost_block_outwards():
    inner = [conv(), {"type": "add", "from": ["conv1", "input", "stem"]}]
    layers = [conv(name="stem"), conv(name="conv1"), {"type": "block", "name": "b", "repeat": 2, "layers": inner}]
    found = wiring([*layers, {"type": "concat", "from": ["b", "b.0", "b.1.conv1", "conv1", "input"]}])
    assert found["b.0.add1"] == ["b.0.conv1", "conv1", "stem"]
    assert found["b.1.add1"] == ["b.1.conv1", "b.0.add1", "stem"]
    assert found["concat1"] == ["b.1.add1", "b.0.add1", "b.1.conv1", "conv1", "input"]


def test_input_is_that_of_each_copy_of_an_unnamed_block():
    found = wiring([{"type": "block", "repeat": 2, "layers": [{"type": "add", "from": ["input", "input"]}]}])
    assert found == {"add1": ["input", "input"], "add2": ["add1", "add1"]}


def test_a_disabled_layer_stands_for_its_first_input():
    assert wiring(SKIP, [{"skip.enabled": False}])["concat1"] == ["up", "input"]
    assert list(wiring([*SKIP, RELU], [{"concat.enabled": False}])) == ["skip", "pool1", "conv2", "up", "activation1"]
    # The branch that a disabled merge alone reads goes with it.
    assert list(wiring(SKIP, [{"concat.from": ["skip", "up"], "concat.enabled": False}])) == ["skip"]
    block = {"type": "block", "name": "b", "enabled": False, "layers": [reading("conv1", RELU)]}
    assert wiring([conv(), POOL, block, RELU])["activation1"] == ["pool1"]


@pytest.mark.parametrize("merge", ["add", "multiply", "concat"])
def test_residual_is_shorthand(merge):
    x = np.random.default_rng(0).standard_normal((2, 6, 6, 4), np.float32)
    short = runner.build([{"type": "residual", "merge": merge, "layers": [conv(), RELU]}], x.shape)
    long = runner.build([conv(), RELU, {"type": merge, "from": ["input", "activation1"]}], x.shape)
    np.testing.assert_array_equal(short(x), long(x))


def test_blocks_take_arguments_defaults_and_first():
    unit = {"args": {"width": None, "size": 3}, "layers": [conv("$width * 2", "$size")]}
    pair = {"args": {"n": 1}, "layers": [{"type": "unit", "width": "$n + 1", "repeat": 2, "first": {"size": [1, 5]}}]}
    nodes = nodes_of([{"type": "pair"}, {"type": "pair"}], (8, 8, 1), [{"pair2.n": 4}], unit=unit, pair=pair)
    assert {name: (node.layer.filters, node.layer.size) for name, node in nodes.items()} == {
        "pair1.unit1.0.conv1": (4, (1, 5)),
        "pair1.unit1.1.conv1": (4, (3, 3)),
        "pair2.unit1.0.conv1": (10, (1, 5)),
        "pair2.unit1.1.conv1": (10, (3, 3)),
    }


def test_arithmetic_keeps_each_reference_whole():
    config = {
        "name": "${vars.width}-1",
        "vars": {"width": 2, "more": "${vars.width}+1"},
        "layers": [conv("${vars.more} * 2", ["7 // 2", "0.1 * 30"], stride="(1 + 3) / 2")],
        "train": {"lr": "1/8"},
    }
    record = runner.run(RANDOM | config).record
    assert record["output"]["shape"] == [2, 4, 4, 6]
    assert (record["name"], record["settings"]["train.lr"]) == ("2-1", 0.125)


@pytest.mark.parametrize("text", ["2 ** 3", "1 / 0", "7 / 2", "__import__('os')", "(" * 200 + "1", "1e999 * 1", "3 +"])
def test_other_expressions_are_refused(text):
    with pytest.raises(runner.ConfigError, match=r"layers\[0\] \(conv1\): filters: "):
        expand([conv(text)])


def test_a_swapped_layer_keeps_its_name_and_renames_no_other():
    swap = {"pool1.type": "conv", "pool1.filters": 4, "pool1.size": 2, "pool1.stride": 2}
    nodes = nodes_of([conv(), POOL | {"kind": "avg"}, conv(), POOL], (8, 8, 1), [{"pool1.ceil": True}, swap])
    assert {name: node.type for name, node in nodes.items()} == {
        "conv1": "conv",
        "pool1": "conv",
        "conv2": "conv",
        "pool2": "pool",
    }
    residual = {"type": "residual", "layers": [RELU]}
    found = wiring([residual, residual, reading("residual2", RELU)], [{"residual1.type": "dropout"}])
    assert found["residual1"] == ["input"] and "residual2" in found


@pytest.mark.parametrize("key", ["+set.pool1", "layers.1"])
def test_a_sweep_swaps_a_layer(key):
    write_config("experiment/net", RANDOM | {"layers": [conv(), POOL | {"kind": "avg"}]})
    values = "{type:pool,size:4},{type:conv,filters:5,size:2,stride:2},{type:upsample,scale:2}"
    folder = folder_of(cli("-m", "+experiment=net", f"{key}={values}"))
    assert [row["output_shape"] for row in rows_of(folder / "results.csv")] == ["2x2x2x4", "2x4x4x5", "2x16x16x4"]


LOOP = {"a": [{"type": "b"}], "b": [RELU, {"type": "a"}]}
BOMB = {f"b{n}": {"args": {"x": 1}, "layers": [{"type": f"b{n + 1}", "x": ["$x"] * 90}]} for n in range(15)}
WIDE = {f"b{n}": [{"type": f"b{n + 1}"}] * 90 for n in range(15)} | {"b15": [RELU]}
FAULTS = {
    "rules out a cycle": {"layers": [reading("b", conv(name="a")), conv(name="b")]},
    "from: a does not come before it": {"layers": [reading("a", conv(name="a"))]},
    "no layer is called skpi; did you mean skip?": {"layers": [*SKIP[:4], {"type": "add", "from": ["up", "skpi"]}]},
    "8x8x4 and 4x4x4 differ in size": {"layers": [conv(), POOL, {"type": "add", "from": ["conv1", "pool1"]}]},
    "8x8x3 and 8x8x1 differ in channels": {"layers": [{"type": "residual", "layers": [conv(1)]}]},
    "(conv1): nothing reads it": {"layers": [conv(), reading("input", conv())]},
    "add needs two or more names": {"layers": [conv(), {"type": "add"}]},
    "conv takes one input": {"layers": [RELU, reading(["input", "activation1"], conv())]},
    "contains itself (a > b > a)": {"blocks": LOOP, "layers": [{"type": "a"}]},
    "(u1): n is required": {"blocks": {"u": {"args": {"n": None}, "layers": []}}, "layers": [{"type": "u"}]},
    "unknown key m; ": {"blocks": {"u": {"args": {"n": 1}, "layers": []}}, "layers": [{"type": "u", "m": 1}]},
    "$m is not among its args": {"blocks": {"u": [conv("$m")]}, "layers": [{"type": "u"}]},
    "'pool' cannot name a block": {"blocks": {"pool": [RELU]}, "layers": [POOL]},
    "arguments expand past the limit": {"blocks": BOMB, "layers": [{"type": "b0"}]},
    "past the limit of 2,000 layers": {"blocks": WIDE, "layers": [{"type": "b0"}]},
    "size has 3 values, but its input is an image": {"layers": [conv(size=[3, 3, 3])]},
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_faulty_graph_gets_one_message(message):
    write_config("experiment/bad", RANDOM | FAULTS[message])
    assert message in refusal("+experiment=bad", timeout=60)


def test_receptive_fields_follow_every_branch():
    """Against the input cells that really move an output cell, in a stack without ties or dead units."""
    average = POOL | {"kind": "avg"}
    up = {"type": "conv_transpose", "name": "up", "filters": 2, "size": 4, "stride": 2, "padding": 1}
    layers = [conv(2, [3, 1], name="skip"), average, conv(2), up, {"type": "concat", "from": ["skip", "up"]}, conv(1)]
    for depth in (4, 5):
        stack = runner.build(layers[:depth], (1, 32, 32, 1), lowering="plain")
        spikes = np.eye(32 * 32, dtype=np.float32).reshape(-1, 32, 32, 1)
        rows, columns = np.nonzero(np.asarray(stack(spikes))[:, 16, 16].any(-1).reshape(32, 32))
        assert stack.nodes[-1].receptive_field == (np.ptp(rows) + 1, np.ptp(columns) + 1)


@pytest.mark.parametrize(
    ("name", "parameters"), [("resnet18", 11_689_512), ("resnet50", 25_557_032), ("mobilenet_v2", 3_504_872)]
)
def test_shipped_stacks_have_their_published_size(name, parameters):
    nodes = shipped(name, (224, 224, 3))
    assert sum(node.params for node in nodes) == parameters
    assert nodes[-2].input_shape[:2] == (7, 7)


@pytest.mark.parametrize("size", [(16,), (8, 12), (4, 8, 8)])
def test_the_unet_runs_checks_times_and_reruns_on_any_axes(size):
    layout = {1: "nwc", 2: "nhwc", 3: "ndhwc"}[len(size)]
    write_config(
        "experiment/u", {"stack": "unet", "input": {"source": "random", "shape": [2, *size, 1], "layout": layout}}
    )
    folder = folder_of(cli("+experiment=u", "check=true", "vars.width=4", "save.layers=true", "timing.repeats=1"))
    record = record_of(folder)
    assert record["output"]["shape"] == [2, *size, 2] and record["check"]["passed"]
    assert np.load(folder / "layers" / "up1.concat1.npy").shape == (2, *size, 8)
    assert "identical" in cli("rerun", folder).stdout


def test_each_layer_of_a_graph_is_timed_on_its_own_inputs():
    result = runner.run(
        RANDOM | {"layers": [*SKIP[:2], conv(6), *SKIP[3:]], "timing": {"repeats": 1, "per_layer": True}}
    )
    assert [layer["name"] for layer in result.record["timing"]["per_layer"]][-1] == "concat1"


@pytest.mark.parametrize("init", ["he", "glorot", "orthogonal", "zeros"])
@pytest.mark.parametrize("layer", [conv(48), {"type": "dense", "units": 48}])
def test_initial_weights(layer, init):
    shape = (1, 9, 9, 32) if layer["type"] == "conv" else (1, 3, 3, 32)
    (weight,) = (
        np.reshape(w, (48, -1)) for w in runner.build([layer | {"init": init}], shape).params.values() if w.ndim > 1
    )
    fan_out = 48 * 9 if layer["type"] == "conv" else 48
    variance = {"he": 2 / 288, "glorot": 2 / (288 + fan_out), "orthogonal": 1 / 288, "zeros": 0}[init]
    assert weight.var() == pytest.approx(variance, rel=0.05)
    if init == "orthogonal":
        np.testing.assert_allclose(weight @ weight.T, np.eye(48), atol=1e-5)
