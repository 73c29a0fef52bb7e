"""What reports hold, for every kind of folder."""

import html
import json
import math
import random
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from commands import QUICK, record_of, refusal
from PIL import Image

import runner
from runner.errors import ShapeError
from runner.graph.expansion import expand
from runner.graph.nodes import declared_weights, infer_shapes, reference_outputs
from runner.report import example as examples
from runner.report.colours import Scale
from runner.report.forward_sums import forward_equation
from runner.report.grids import grids
from runner.report.groups import estimate, pareto_front
from runner.report.maps import lines
from runner.report.page import make_report
from runner.runtime.job_cache import JobCache

CONV = {"type": "conv", "filters": 2, "size": 3}
TRAINING = {
    "input": {"source": "digits", "limit": 64},
    "layers": [CONV, {"type": "dense", "units": 10}],
    "train": {"epochs": 2},
}


def report_of(folder):
    """The page's text, and the names of its figures."""
    made = make_report(Path(folder))
    return html.unescape(re.sub(r"data:image[^\"]+", "", made.html)), {picture.file for picture in made.pictures}


def change_record(folder, **changes):
    (folder / "result.json").write_text(json.dumps(record_of(folder) | changes))


def test_a_training_run():
    result = runner.run(TRAINING, QUICK)
    make_report(result.dir).write(Path("elsewhere"))
    assert {path.name for path in Path("elsewhere/figures").iterdir()} == {
        *("loss.svg", "accuracy.svg", "f1.svg", "gradient-norm.svg", "confusion-matrix.svg", "timing.svg"),
        *("saliency.png", *(f"mistake-{rank}.png" for rank in range(1, 7))),
        *("input.png", "kernels-conv1.png", "maps-conv1.png", "maps-dense1.svg"),
    }
    text = Path("elsewhere/report.html").read_text(encoding="utf-8")
    assert f"{result.record['metrics']['test_accuracy']:.2%}" in text
    assert f"python -m runner rerun {result.dir.name}" in text
    *_, (_, scores) = examples.recover(result.dir, result.record, JobCache()).outputs()
    np.testing.assert_allclose(scores, result.output[0], atol=1e-5)

    (result.dir / "weights.safetensors").unlink()
    change_record(result.dir, status="running", input=None, output=None, metrics={}, timing={"compile_ms": 1})
    text, figures = report_of(result.dir)
    assert ">interrupted<" in text
    assert figures == {"loss.svg", "accuracy.svg", "f1.svg", "gradient-norm.svg"}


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


def test_a_sweep_with_finished_failed_and_pending_jobs():
    grid = {"set.dense.units": [10, 3], "train.lr": [0.001, 0.01], "seed": [0, 1]}
    folder = runner.run(TRAINING | {"sweep": {"grid": grid}}, QUICK).dir
    shutil.rmtree(folder / "3")
    text, figures = report_of(folder)
    assert {"test_accuracy-by-train.lr.svg", "pareto-median_ms.svg", "learning-curves.svg", "output-2.svg"} <= figures
    assert all(f">{status}<" in text for status in ("unfinished", "completed", "failed", "pending"))
    assert f"python -m runner resume {folder.name}" in text
    assert "its 3 outputs stand for labels" in report_of(folder / "4")[0]
    for job in "012":
        shutil.rmtree(folder / job)
    assert report_of(folder)[1] == set()


def test_a_search():
    pytest.importorskip("optuna")
    search = {"metric": "output_mean", "trials": 3, "space": {"set.activation.slope": {"low": 0.1, "high": 0.9}}}
    config = {"input": {"source": [[-1]]}, "layers": [{"type": "activation", "fn": "leaky_relu"}]}
    result = runner.run(config | {"sweep": {"search": search}}, QUICK)
    text, figures = report_of(result.dir)
    assert {"search.svg", "output_mean-by-set.activation.slope.svg"} <= figures
    assert f"The best is job {np.argmin([row['output_mean'] for row in result.rows])}," in text


def test_another_folder_is_refused():
    assert "is not the folder of a run or a sweep" in refusal("report", ".")


def test_intervals_are_over_seeds():
    # The seeds' means are 1, 2 and 3, and Student's t for 2 degrees of freedom is 4.3027.
    rows = [{"seed": seed, "loss": seed + offset} for seed in (1, 2, 3) for offset in (-10, 10)]
    assert estimate(rows, "loss") == pytest.approx((2, 4.3027 / math.sqrt(3)), rel=1e-4)


def test_the_pareto_front():
    assert pareto_front([(3, 0.9), (1, 0.5), (2, 0.4), (1, 0.6), (4, 0.9), (5, 0.95)]) == [3, 0, 5]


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
    config = {"stack": "unet", "input": {"source": "random", "shape": [16, 8, 8], "layout": "dhw"}}
    text, figures = report_of(runner.run(config, [*QUICK, "vars.width=2"]).dir)
    assert {"kernels-up1.up.png", "maps-up1.concat1.png"} <= figures
    assert "16x8x8x4, the first 2 channels, slices 1, 3, 5, 7, 9, 11, 13, 15 from left to right" in text
    assert "concat, from up1.up, down1.activation2" in text


@pytest.mark.parametrize(("layout", "shape"), [("w", [40]), ("dhw", [6, 8, 8])])
def test_a_sweep_of_signals_or_volumes(layout, shape):
    config = {"input": {"source": "random", "shape": shape, "layout": layout}, "layers": [CONV]}
    text, figures = report_of(runner.run(config | {"sweep": {"grid": {"set.conv.size": [1, 3]}}}, QUICK).dir)
    assert {"output-0.png", "output-1.png"} <= figures
    assert ("4x6x6x2, the first channel, slices 0, 2, 3 from" in text) == (layout == "dhw")
