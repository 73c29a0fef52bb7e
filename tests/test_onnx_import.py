"""`python -m runner import` on files written by hand: other frameworks' habits, refusals, and bad files."""

import json
import math
import os
import random
import re
from pathlib import Path

import numpy as np
import pytest
from commands import QUICK, cli, failure_under_caps, refusal, rows_of
from PIL import Image

import runner

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

from onnx import numpy_helper, parser  # noqa: E402

from runner.formats.onnx.importing import bounds  # noqa: E402
from runner.formats.onnx.importing.conversion import from_onnx  # noqa: E402
from runner.formats.onnx.importing.translators import elementwise  # noqa: E402

SMALL = "c = Conv <pads = [1, 1, 1, 1]> (x, w) p = GlobalAveragePool(c) y = Flatten(p)"


def build(body=SMALL, shape="N, 3, 8, 8", opset=17, outputs="float[] y", functions="", **tensors):
    """Each of `tensors` is an array, or the shape of a random one."""
    header = f'<ir_version: 8, opset_import: ["" : {opset}, "own" : 1]>'
    model = parser.parse_model(f"{header} model (float[{shape}] x) => ({outputs}) {{ {body} }} {functions}")
    rng = np.random.default_rng(0)
    for name, values in ({"w": (2, 3, 3, 3)} | tensors).items():
        values = rng.standard_normal(values, np.float32) if isinstance(values, tuple) else np.asarray(values)
        model.graph.initializer.append(numpy_helper.from_array(values, name))
    return model


def saved(model, path="model.onnx"):
    Path(path).write_bytes(model.SerializeToString())
    return path


def message_for(model, *arguments):
    with pytest.raises(runner.ConfigError) as caught:
        runner.import_model(model if isinstance(model, str) else saved(model), "mine", *arguments)
    assert not Path("configs").exists() and "\n" not in str(caught.value)
    return str(caught.value)


def test_the_experiment_runs_on_random_input_and_on_photos_and_is_not_overwritten():
    said = cli("import", saved(build()), "--name", "mine").stdout
    assert "2, from 8x8x3 to 2" in said and "+experiment=mine" in said
    assert runner.run("mine", QUICK).output.shape == (1, 2)
    Path("photos").mkdir()
    Image.new("RGB", (30, 20), "red").save("photos/a.jpg")
    Image.new("L", (5, 9), 200).save("photos/b.png")
    assert runner.run("mine", ["input.source=photos", "+set.conv.boundary=reflect", *QUICK]).output.shape == (2, 2)
    (stack := Path("configs/stack/mine.yaml")).write_text("edited")
    assert "mine.yaml exists; choose another name, or replace it with --force" in refusal(
        "import", "model.onnx", "--name", "mine"
    )
    assert stack.read_text() == "edited"
    runner.import_model("model.onnx", "mine", force=True)
    assert "global_pool" in stack.read_text()


@pytest.mark.parametrize(
    ("body", "shape", "weight", "output"),
    [
        ("y = Conv(x, w)", "1, 2, 9", (4, 2, 3), (1, 7, 4)),
        ("y = Conv(x, w)", "N, 1, 4, 5, 6", (2, 1, 3, 3, 3), (1, 2, 3, 4, 2)),
        ("y = Conv(x, w)", "4, 16, 5, 6", (2, 16, 3, 3), (1, 3, 4, 2)),
        ("y = Conv(x, w)", "N, 1, 5, 6", (2, 1, 3, 3), (1, 3, 4, 2)),
        ("y = MatMul(x, w)", "N, 10", (10, 3), (1, 3)),
        ("f = Flatten(x) y = MatMul(f, w)", "N, 5, 6", (30, 3), (1, 3)),
    ],
)
def test_other_kinds_of_input_run_at_once(body, shape, weight, output):
    runner.import_model(saved(build(body, shape, w=weight)), "mine")
    assert runner.run("mine", QUICK).output.shape == output


def test_a_model_as_tensorflow_writes_it():
    body = """
        scaled = Mul(x, factors) first = Transpose <perm = [0, 3, 1, 2]> (scaled)
        c = Conv <auto_pad = "SAME_UPPER", strides = [2, 2]> (first, w)
        last = Transpose <perm = [0, 2, 3, 1]> (c) biased = Add(last, b) r = Clip <min = 0.0, max = 6.0> (biased)
        gate = ReduceMean <axes = [1, 2]> (r) gated = Mul(r, gate)
        flat = Reshape(gated, row) product = MatMul(flat, m) scores = Add(product, b) y = Softmax(scores)
    """
    model = build(body, "N, 8, 6, 3", 9, factors=(3,), b=(2,), m=(24, 2), row=[-1, 24])
    done = runner.import_model(saved(model), "mine")
    assert [layer.get("fn", layer["type"]) for layer in done.layers] == (
        ["scale", "conv", "relu6", "pool", "multiply", "dense", "softmax"]
    )
    assert done.layers[1] == {"type": "conv", "name": "conv1", "filters": 2, "size": 3, "stride": 2, "mode": "same"}
    np.save("x.npy", x := np.random.default_rng(1).standard_normal((3, 8, 6, 3), np.float32) / 9)
    (expected,) = onnxruntime.InferenceSession("model.onnx").run(None, {"x": x})
    np.testing.assert_allclose(runner.run("mine", ["input.source=x.npy", *QUICK]).output, expected, atol=1e-5)


def test_linear_upsampling_as_old_opsets_do_it():
    done = runner.import_model(
        saved(build('y = Upsample <mode = "linear"> (x, s)', opset=9, s=np.float32([1, 1, 2, 3]))), "mine"
    )
    assert done.output_shape == (16, 24, 3) and done.difference < 1e-5


def test_functions_and_nodes_out_of_order():
    swish = '<domain: "own", opset_import: ["" : 17]> swish (a) => (b) { s = Sigmoid(a) b = Mul(a, s) }'
    done = runner.import_model(saved(build("y = own.swish(c) c = Conv(x, w)", functions=swish)), "mine")
    assert [layer.get("fn", layer["type"]) for layer in done.layers] == ["conv", "silu"]


def test_sizes_and_outputs_are_chosen(capsys):
    model = build(f"{SMALL} best = ArgMax <axis = 1> (y)", "N, 3, H, W", outputs="float[] y, int64[] best")
    assert "choose one with input_shape H W C" in message_for(model)
    assert "the channels come last" in message_for(model, (3, 8, 8))
    assert "this model takes H W C" in message_for(model, (8, 3))
    assert "is empty" in message_for(build("y = Conv(x, w)"), (2, 2, 3))
    assert runner.import_model(saved(model), "a", (5, 6, 3)).output_shape == (2,)
    assert "the first output, 'y'; the model also has 'best'" in capsys.readouterr().err
    assert runner.import_model("model.onnx", "b", (5, 6, 3), output="c").output_shape == (5, 6, 2)


def test_every_node_without_a_layer_is_listed():
    body = """
        [one] a = Sin(x) [fine] b = Conv(a, w) [two] c = Add(b, positions) [three] d = ReduceMean <axes = [0]> (c)
        [four] e = Resize <mode = "cubic"> (d, , scales) [five] f = own.Magic(e) size = Shape(f) g = Reshape(f, size)
        [six] y = Sin(g)
    """
    message = message_for(build(body, positions=(6, 6), scales=np.float32([1, 1, 2, 2])))
    assert "6 of its nodes" in message and "fine" not in message
    assert all(f"'{name}'" in message for name in ("one", "two", "three", "four", "five", "six"))


def test_a_wrong_translation_is_never_written(monkeypatch):
    monkeypatch.setitem(elementwise._NAMES, "Tanh", "sigmoid")
    model = build("[bent] t = Tanh(x) c = Mul(t, tiny) y = Add(c, large)", tiny=np.float32(1e-6), large=(3, 1, 1))
    assert "node 'bent' (Tanh) cannot be written as layers: as activation it differs" in message_for(model)


def test_a_model_too_large_to_compare_says_so():
    done = runner.import_model(saved(build(shape="1, 3, 10000, 10000")), "mine")
    assert done.difference is None and "NOT compared" in done.notes[0]


def test_names_and_metadata_stay_text():
    model, text = build(), ["${oc.env:HOME}", "../../$arg: {x}\n# ???"]
    model.graph.node[0].name, model.graph.node[1].name = text
    model.graph.node[0].input[1] = model.graph.initializer[0].name = "${oc.env:HOME}/../os.system.weight"
    onnx.helper.set_model_props(model, {"convrunner.classes": json.dumps(text)})
    done = runner.import_model(saved(model), "mine")
    assert [layer["name"] for layer in done.layers] == ["oc.env_HOME_.os.system", "arg_x"]
    row = rows_of(runner.run("mine", QUICK).dir / "predictions.csv")[0]
    assert {row["class_1"], row["class_2"]} == {"${oc.env:HOME}", "../../$arg: {x} # ???"}


@pytest.mark.parametrize(
    "properties",
    [
        {"preprocessing": '{"source": "x.npy"}'},
        {"preprocessing": '{"mean": "${seed}"}'},
        {"classes": '"names.txt"'},
        {"classes": "["},
    ],
)
def test_metadata_sets_nothing_else(properties):
    onnx.helper.set_model_props(model := build(), {f"convrunner.{key}": value for key, value in properties.items()})
    assert "its metadata" in message_for(model)


@pytest.mark.parametrize("name", ["../up", "a/b", "${x}", "", "null", "12"])
def test_a_name_is_one_word(name):
    with pytest.raises(runner.ConfigError, match="is not valid; use a word"):
        runner.import_model(saved(build()), name)


def test_external_data_is_read_from_the_models_own_folder_alone():
    Path("own").mkdir()
    onnx.save(build(), "own/model.onnx", save_as_external_data=True, location="data", size_threshold=0)
    model = onnx.load("own/model.onnx", load_external_data=False)
    Path("outside").write_bytes(Path("own/data").read_bytes())
    Path("own/link").symlink_to("../outside")
    Path("own/up").symlink_to("..")
    os.mkfifo("own/pipe")
    for location in ("../outside", str(Path("outside").absolute()), "link", "up/outside", "pipe", "lost"):
        model.graph.initializer[0].external_data[0].value = location
        reason = "is missing" if location in ("pipe", "lost") else "lies outside its folder"
        assert reason in message_for(saved(model, "own/other.onnx"))
    assert runner.import_model("own/model.onnx", "mine").difference < 1e-5


def calling(name, body):
    return f'<domain: "own", opset_import: ["" : 17, "own" : 1]> {name} (a) => (b) {{ {body} }}'


DOUBLING = " ".join(calling(f"f{n}", f"h = own.f{n + 1}(a) b = own.f{n + 1}(h)") for n in range(40))
BAD = {
    "nodes form a cycle": build("a = Add(x, y) y = Relu(a)"),
    "call each other in a cycle": build("y = own.f(x)", functions=calling("f", "b = own.f(a)")),
    f"limit of {bounds.NODES:,} nodes": build("y = own.f0(x)", functions=DOUBLING + calling("f40", "b = Relu(a)")),
    "writing out its functions": build(
        f"y = own.f30 <k = {[1.5] * 50_000}> (x)",
        functions=DOUBLING.replace("(a) =>", "<k> (a) =>").replace("(a) b", "<k: floats = @k> (a) b")
        + calling("f40", "b = Relu(a)"),
    ),
    "nothing gives the value 'lost'": build("y = Add(x, lost)"),
    r"'ConstantOfShape'": build("[ConstantOfShape] c = ConstantOfShape(n) y = Add(x, c)", n=[10**5, 10**4]),
    r"(Expand) takes the constants": build("c = Expand(one, n) y = Add(x, c)", one=(1,), n=[10**9, 10**9]),
    r"(Range) takes the constants": build("c = Range(a, b, a) y = Add(x, c)", a=np.float32(1), b=np.float32(1e12)),
    r"(Add) takes the constants": build("c = Add(a, b) y = Add(x, c)", a=(30_000, 1), b=(30_000,)),
    r"(Resize) gives 1x3x800000x800000": build("y = Resize(x, , s)", s=np.float32([1, 1, 1e5, 1e5])),
    "an input of 1x3x100000x100000 is past the limit": build(shape="1, 3, 100000, 100000"),
    "its weight should be [2, 3, 3, 3]": build(w=(2, 4, 3, 3)),
    "does not depend on the values": build("s = Shape(x) y = Cast <to = 1> (s)"),
}


@pytest.mark.parametrize("message", BAD)
def test_a_bad_file_gets_one_message(message):
    assert message in message_for(BAD[message])


def test_a_tiny_file_takes_little_memory_and_time():
    path = saved(BAD["'ConstantOfShape'"])
    said = failure_under_caps("import", path, "--name", "mine", code=2, AS=2 * 2**30, CPU=20)
    assert said.startswith("error: model.onnx: ") and len(said.splitlines()) == 1


def test_files_that_are_no_models():
    Path("empty.onnx").touch()
    Path("page.onnx").write_text("<html>Not found</html>")
    with Path("huge.onnx").open("wb") as file:
        file.truncate(bounds.MODEL_BYTES + 1)
    assert "not an ONNX model" in message_for("empty.onnx") and "not an ONNX model" in message_for("page.onnx")
    assert "past the limit of 2.0 GB" in message_for("huge.onnx")
    assert "does not exist" in message_for("lost.onnx") and "not a file" in message_for(".")


def test_a_damaged_file_is_imported_or_refused():
    body = "c = Conv <pads = [1, 1, 1, 1], strides = [2, 2]> (x, w) s = Sigmoid(c) m = Mul(c, s) r = Reshape(m, n)"
    model = build(
        f"{body} t = Transpose <perm = [0, 2, 1]> (r) y = Softmax <axis = 2> (t)", w=(2, 3, 1, 1), n=[0, 2, -1]
    )
    whole, draw, refused = model.SerializeToString(), random.Random(0), 0
    for turn in range(300):
        content = bytearray(whole[: draw.randrange(len(whole))] if turn < 30 else whole)
        for _ in range(draw.randint(1, 3) if turn >= 30 else 0):
            content[draw.randrange(len(content))] = draw.choice([0, 1, 2, 127, 255, draw.randrange(256)])
        Path("model.onnx").write_bytes(content)
        try:
            runner.import_model("model.onnx", "mine", force=True)
        except runner.ConfigError as error:
            refused += 1
            assert "\n" not in str(error)
    assert 100 < refused < 300


def random_step(draw, shape):
    """A node from `a` to `b`, and its constant `k`."""
    axes, (axis, other) = list(range(1, len(shape))), draw.choices(range(1, len(shape)), k=2)
    lengths, left = [shape[0]], math.prod(shape[1:])
    while len(lengths) < 5 and draw.random() < 0.7:
        lengths.append(draw.choice([n for n in range(1, left + 1) if left % n == 0]))
        left //= lengths[-1]
    along_axis = [length if index == axis else 1 for index, length in enumerate(shape)]
    return draw.choice(
        [
            *[("b = Reshape(a, k)", [*lengths, left])] * 2,
            *[(f"b = Transpose <perm = {[0, *draw.sample(axes, len(axes))]}> (a)", [0])] * 2,
            ("b = Mul(a, k)", tuple(along_axis)),
            ("b = MatMul(a, k)", (shape[-1], 4)),
            (f"b = Softmax <axis = {axis}> (a)", [0]),
            (f"b = ReduceMax <axes = {sorted({axis, other})}> (a)", [0]),
            (f"m = ReduceMean <axes = {sorted({axis, other})}> (a) b = Sub(a, m)", [0]),
            (f"t = Tanh(a) b = Concat <axis = {axis}> (a, t)", [0]),
            (f"b = Gather <axis = {axis}> (a, k)", list(range(shape[axis] - 1, -1, -2))[::-1]),
            (f"b = LayerNormalization <axis = {axis}, epsilon = 0.1> (a, k)", np.ones(shape[axis:], np.float32)),
        ]
    )


def test_random_reshapes_and_transposes_are_right_or_refused():
    draw, right = random.Random(0), 0
    for _ in range(150):
        given = shape = (draw.choice([1, 2]), draw.choice([1, 4, 6]), draw.choice([1, 2, 4]), 6)
        body, tensors = "", {}
        for step in range(draw.randint(1, 5)):
            text, tensors[f"k{step}"] = random_step(draw, shape)
            body += re.sub(r"\b[bkmt]\b", rf"\g<0>{step}", text).replace("(a", f"(b{step - 1}" if step else "(x") + " "
            model = build(f"{body} y = Identity(b{step})", str(given)[1:-1], **tensors)
            inferred = onnx.shape_inference.infer_shapes(model).graph.value_info
            shape = next(
                [axis.dim_value for axis in each.type.tensor_type.shape.dim]
                for each in inferred
                if each.name == f"b{step}"
            )
        try:
            assert from_onnx(model, layout="nchw").difference < 1e-4, body
            right += 1
        except runner.ConfigError as error:
            assert re.search("no layer|spatial axes|layers normalise", str(error)), (given, body, tensors, error)
    assert right > 100
