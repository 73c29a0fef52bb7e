"""What reports hold, for every kind of folder."""

import argparse
import io
import json
import math
import random
import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from commands import QUICK, cli, record_of, refusal
from PIL import Image
from report_folders import CONV, TRAINING, report_of

import runner
from runner.cli import reporting
from runner.errors import ConfigError, ShapeError
from runner.graph.expansion import expand
from runner.graph.nodes import declared_weights, infer_shapes, reference_outputs
from runner.report import example as examples
from runner.report.colours import Scale, levels_of
from runner.report.figures import Gallery
from runner.report.forward_sums import forward_equation
from runner.report.grids import grids
from runner.report.layer_views import colour_picture, describe_planes
from runner.report.maps import as_drawn, lines, maps
from runner.report.page import make_report
from runner.report.step_figures import saved_steps
from runner.runtime.job_cache import JobCache


def change_record(folder, **changes):
    (folder / "result.json").write_text(json.dumps(record_of(folder) | changes))


def test_a_training_run():
    result = runner.run(TRAINING, [*QUICK, "train.batch_size=16"])
    make_report(result.dir).write(Path("elsewhere"))
    assert {path.name for path in Path("elsewhere/figures").iterdir()} == {
        *(
            "loss.svg",
            "loss-by-step.svg",
            "accuracy.svg",
            "f1.svg",
            "gradient-norm.svg",
            "confusion-matrix.svg",
            "timing.svg",
        ),
        *("saliency.png", *(f"mistake-{rank}.png" for rank in range(1, 7))),
        *("input.png", "step-1-conv1.svg", "kernels-conv1.png", "maps-conv1.png", "maps-dense1.svg"),
    }
    text = Path("elsewhere/report.html").read_text(encoding="utf-8")
    assert f"{result.record['metrics']['test_accuracy']:.2%}" in text
    assert "<dt>median time, batch of 64</dt>" in text and "gave the kept weights</dt><dd>epoch 2<" in text
    assert "kept: epoch 2" in Path("elsewhere/figures/loss.svg").read_text(encoding="utf-8")
    assert f"python -m runner rerun {result.dir.name}" in text
    *_, (_, scores) = examples.recover(result.dir, result.record, JobCache()).outputs()
    np.testing.assert_allclose(scores, result.output[0], atol=1e-5)

    (result.dir / "weights.safetensors").unlink()
    change_record(result.dir, status="running", input=None, output=None, metrics={}, timing={"compile_ms": 1})
    text, figures = report_of(result.dir)
    assert ">interrupted<" in text
    assert figures == {"loss.svg", "loss-by-step.svg", "accuracy.svg", "f1.svg", "gradient-norm.svg"}


def test_a_moved_run_of_photos_in_several_sizes():
    Path("photos").mkdir()
    for name, size in (("a<b>", (30, 20)), ("c", (18, 19))):
        Image.new("RGB", size, "teal").save(f"photos/{name}.png")
    shutil.move(runner.run({"input": {"source": "photos"}, "layers": [CONV]}, QUICK).dir, "moved")
    shutil.rmtree("photos")
    text, figures = report_of("moved")
    assert {"input.png", "kernels-conv1.png", "maps-conv1.png"} <= figures
    assert "The 2 inputs differ in size" in text
    assert "18x28x2" in text
    assert str(Path.cwd()) not in text


@pytest.mark.parametrize("fate", ["changed", "gone"])
def test_an_input_that_is_not_the_recorded_one_is_not_shown(fate):
    np.save("x.npy", np.ones((20, 20)))
    folder = runner.run({"input": {"source": "x.npy"}, "layers": [CONV]}, QUICK).dir
    shutil.rmtree(folder / "files")
    np.save("x.npy", np.zeros((20, 20))) if fate == "changed" else Path("x.npy").unlink()
    text, figures = report_of(folder)
    assert re.search("Feature maps cannot be recomputed: .*x.npy", text)
    assert figures == {"kernels-conv1.png", "output.png", "timing.svg"}


def test_a_large_example_is_cropped_about_its_centre(monkeypatch):
    monkeypatch.setattr(examples, "_MOST_VALUES", 2000)
    x = np.arange(1600, dtype=np.float32).reshape(40, 40)
    result = runner.run({"input": {"source": x}, "layers": [CONV]}, QUICK)
    example = examples.recover(result.dir, result.record, JobCache())
    np.testing.assert_array_equal(example.input[..., 0], x[5:35, 5:35])
    assert "central 30x30 pixels" in example.note


def test_values_that_are_not_finite():
    layers = [{"type": "conv", "kernel": [[1, 0]]}, {"type": "flatten"}]
    result = runner.run({"input": {"source": [[1, "nan", 0, 2, "inf"]]}, "layers": layers}, ["timing.repeats=0"])
    text, figures = report_of(result.dir)
    assert " = nan" in text
    assert "maps-flatten1.svg" in figures


def test_another_folder_is_refused():
    assert "is not the folder of a run or a sweep" in refusal("report", ".")


def test_the_output_is_a_folder_or_a_page_and_old_figures_go():
    folder = runner.run("textbook", QUICK).dir
    cli("report", folder, "-o", "to/mine.html")
    assert [path.as_posix() for path in Path("to").rglob("*")] == ["to/mine.html"]
    Path("notes.txt").write_text("mine")
    for below in ("", "/deeper", "/page.html"):
        with pytest.raises(ConfigError, match=r"notes\.txt is a file; give a folder"):
            reporting.report(argparse.ArgumentParser(), [str(folder), "-o", f"notes.txt{below}"])
    Path("to/figures").mkdir()
    Path("to/figures/own.png").touch()
    make_report(folder).write(Path("to"))
    assert Path("to/figures/step-1-conv1.svg").exists()
    (other := make_report(runner.run("pooling", QUICK).dir)).write(Path("to"))
    assert {path.name for path in Path("to/figures").iterdir()} == {"own.png", *(one.file for one in other.pictures)}


def test_the_scale_of_a_large_map_is_that_of_its_values_and_edges_survive_shrinking():
    stripes = np.zeros((1400, 1400, 1))
    stripes[:, 0::600], stripes[:, 1::600], stripes[:, 3::6] = 1.88, -1.88, 0.5
    picture, bar = maps(stripes).axes
    assert bar.get_ylim() == (-1.88, 1.88)
    assert picture.images[0].get_array()[..., :3].sum(-1).min() < 1  # The dark end of the scale.
    assert "values from -1.88 to 1.88" in describe_planes(stripes)


def test_colour_channels_are_a_photo_until_a_learned_layer_mixes_them():
    Image.new("RGB", (24, 24), (200, 60, 20)).save("photo.png")
    layers = [{"type": "conv", "kernel": "sharpen"}, {"type": "conv", "kernel": [[-1]]}, CONV | {"filters": 3}]
    made = make_report(runner.run({"input": {"source": "photo.png"}, "layers": layers}, ["timing.repeats=0"]).dir)
    pictures = {picture.file: picture for picture in made.pictures}
    for name in ("input.png", "maps-conv1.png"):
        image = Image.open(io.BytesIO(pictures[name].content)).convert("RGB")
        assert image.getpixel((image.width // 2, image.height // 2)) == pytest.approx((200, 60, 20), abs=1)
    assert pictures["maps-conv2.png"].caption.endswith("in colour. Black is -0.784 and white is 0.784")
    assert "colour" not in pictures["maps-conv3.png"].caption


def test_a_heavy_picture_is_light_in_the_page_and_exact_in_its_file():
    noise = np.random.default_rng(0).random((600, 600, 3))
    picture = colour_picture(Gallery(), "noise", noise, levels_of([noise]))
    assert len(picture.uri) < len(picture.content)
    assert len(Image.open(io.BytesIO(picture.content)).getcolors(10**6)) > 10_000


def test_a_long_row_or_column_is_a_line():
    shapes = {(1, 40, 2): (40, 2), (40, 1, 1): (40, 1), (1, 5, 1): (1, 5, 1), (1, 1, 64): (64,), (9, 40, 1): (9, 40, 1)}
    assert {shape: as_drawn(np.zeros(shape)).shape for shape in shapes} == shapes


def test_a_saved_step_ends_its_long_sum_with_the_result():
    (node,) = infer_shapes(expand([{"type": "conv", "kernel": np.ones((9, 9)).tolist()}]).links, (9, 9, 1))
    equation = forward_equation(node, np.full((9, 9, 1), -1.25), np.full((1, 1, 1), -101.25), {})
    ((_, picture),) = saved_steps(Gallery(), "step", [equation])
    texts = [text for text in ElementTree.fromstring(picture.content).itertext() if text.strip()]
    assert texts.count("-1.25") == 81 and texts[-1].endswith("… = -101.2")


def test_colour_scales_are_centred_on_zero_and_ignore_nan():
    assert Scale.of([np.array([-1, 4, np.nan]), np.array([np.inf])]) == Scale(-4, 4, "RdBu_r")
    assert Scale.of([np.array([2.0, 4.0])]) == Scale(0, 4, "magma")


def random_layer(draw):
    geometry = {key: [draw.randint(1, 2), draw.randint(1, 3)] for key in ("size", "stride", "dilation")}
    geometry |= {"padding": draw.randint(0, 1), "mode": draw.choice(["valid", "same"])}
    kind, switch = draw.choice(["max", "avg", "l2"]), draw.random() < 0.5
    boundary = draw.choice(["zero", "wrap", "symmetric"])
    return draw.choice(
        [
            {"type": "conv", "filters": 4, "groups": draw.choice([1, 2, 4]), "flip": switch, "boundary": boundary}
            | geometry,
            {"type": "pool", "kind": kind, "ceil": draw.random() < 0.5, "count_padding": switch} | geometry,
            {"type": "channel_pool", "kind": kind, "size": 2},
            {"type": "global_pool", "kind": kind},
        ]
    )


def test_every_sum_shown_adds_up_and_points_at_its_own_terms():
    draw, rng, checked = random.Random(0), np.random.default_rng(0), 0
    while checked < 60:
        try:
            (node,) = nodes = infer_shapes(expand([random_layer(draw)]).links, (4, 5, 4))
        except ShapeError:
            continue
        weights = {key: rng.integers(-9, 9, weight.shape) * 1.0 for key, weight in declared_weights(nodes).items()}
        x = rng.integers(-9, 9, (1, 4, 5, 4)) * 1.0
        ((_, y),) = reference_outputs(nodes, weights, x)
        operands = forward_equation(node, x[0], y[0], node.own(weights)).operands
        *given, outputs = ([cell for grid in grids(each) for row in grid for cell in row] for each in operands)
        texts = {cell.id: cell.text for cells in given for cell in cells}
        for cell in outputs:
            working, _, result = cell.working.replace("bias ", "").rpartition(" = ")
            code = working.translate({0xD7: "*", ord("²"): "**2", ord("√"): "sqrt"})
            value = eval(code, {"sqrt": math.sqrt, "max": lambda *values: max(values)})
            assert value == pytest.approx(float(result), rel=1e-3), cell.working
            terms = re.findall(r"-?\d+", re.split(r" / | \+ bias| = ", cell.working)[0])
            assert sorted(terms) == sorted(filter(None, map(texts.get, cell.sources.split())))
        checked += 1


def test_a_signal_is_drawn_as_lines_and_worked_step_by_step():
    text, figures = report_of(runner.run("signal", QUICK).dir)
    assert {"input.png", "kernels-smooth.png", "maps-slope.png"} <= figures
    assert "1\N{MULTIPLICATION SIGN}0.25 + 8\N{MULTIPLICATION SIGN}0.5 + 9\N{MULTIPLICATION SIGN}0.25 = 6.5" in text
    spiky = np.zeros((100_000, 1))
    spiky[54_321] = 7
    assert lines(spiky).axes[0].lines[0].get_ydata().max() == 7


def test_a_graph_on_a_volume_is_drawn_as_slices():
    layers = [
        {"type": "conv_transpose", "name": "up", "filters": 2, "size": 2, "stride": 2},
        {"type": "activation", "fn": "relu"},
        {"type": "concat", "from": ["activation1", "up"]},
    ]
    config = {"layers": layers, "input": {"source": "random", "shape": [8, 4, 4], "layout": "dhw"}}
    text, figures = report_of(runner.run(config, ["timing.repeats=0"]).dir)
    assert {"graph.svg", "kernels-up.png", "maps-concat1.png"} <= figures
    assert "16x8x8x4, the first 2 channels, slices 1, 3, 5, 7, 9, 11, 13, 15 from left to right" in text
    assert "concat, from activation1, up" in text
