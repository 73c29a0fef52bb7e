"""What reports show of gradients and of models, for every objective."""

import random
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from commands import cli, refusal, rows_of
from PIL import Image
from report_folders import CONV, TRAINING, report_of
from test_report import random_layer

import runner
from runner.config.compute import Compute
from runner.errors import ShapeError
from runner.graph.expansion import expand
from runner.graph.nodes import infer_shapes, initial_weights
from runner.report.attributions import Attributions
from runner.report.backpropagation import backpropagation
from runner.report.example import NoSuchExampleError, _position, recover
from runner.report.grids import grids
from runner.report.page import make_report
from runner.runtime.job_cache import JobCache

UNTIMED = ["timing.repeats=0"]
RNG = np.random.default_rng(0)


def worked_backwards(config):
    """By title, the values of each gradient that is worked out; and the saved ones. Every sum must add up."""
    result = runner.run(config, [*UNTIMED, "save.gradients=true", "dtype=float64", "lowering=plain"])
    example, worked = recover(result.dir, result.record, JobCache()), {}
    for equation in backpropagation(example.job, example.weights, example.compute, 0, example.input):
        cells = [cell for operand in equation.operands for grid in grids(operand) for row in grid for cell in row]
        for cell in (cell for cell in cells if cell.working):
            assert set(cell.sources.split()) <= {cell.id for cell in cells}
            *_, working, total = cell.working.split(" = ")
            terms = working.replace("softmax ", "").replace("\N{MULTIPLICATION SIGN}", "*").replace(",", "")
            if not working.endswith("gradient"):
                scale = sum(abs(eval(term)) for term in terms.split(" + "))
                assert eval(terms) == pytest.approx(float(total.replace(",", "")), abs=2e-3 * scale + 1e-4), (
                    cell.working
                )
        worked |= {
            operand.title: operand.values for operand in equation.operands if operand.work or operand.letter == "w"
        }
    return worked, {path.stem: np.load(path) for path in (result.dir / "gradients").iterdir()}


def test_the_worked_gradients_of_random_layers_are_the_saved_ones():
    draw, checked = random.Random(1), 0
    while checked < 10:
        layers = [random_layer(draw), {"type": "activation", "fn": "tanh"}]
        try:
            worked, saved = worked_backwards({"input": {"source": "random", "shape": [1, 4, 5, 4]}, "layers": layers})
        except ShapeError:
            continue
        np.testing.assert_allclose(worked["gradient of the input"], saved["input"][0], atol=1e-12)
        checked += 1


def test_a_graph_is_worked_back_from_its_loss():
    layers = [
        {"type": "conv", "name": "bank", "kernel": RNG.integers(-2, 3, (2, 2, 3)).tolist(), "mode": "same"},
        {"type": "conv", "name": "inner", "filters": 2, "size": 2, "mode": "same", "boundary": "edge"},
        {"type": "multiply", "name": "gate", "from": ["bank", "inner"]},
        {"type": "conv_transpose", "name": "up", "filters": 1, "size": 2},
        {"type": "dense", "name": "head", "units": 3},
    ]
    np.savez("data.npz", x=RNG.normal(size=(1, 2, 3, 1)) / 3, y=[2])
    worked, saved = worked_backwards({"input": {"source": "data.npz"}, "layers": layers})
    expected = {
        "the input": saved["input"][0],
        "bank's output": saved["bank"][0],
        "head's output": saved["head"].T,
        "bank's kernel, turned back as it is written": saved["bank.kernel"].transpose(1, 2, 0),
        "inner's kernel, as laid over the input": saved["inner.weight"].reshape(4, 2, 2).transpose(1, 2, 0),
        "inner.bias": saved["inner.bias"][:, None],
        "up.weight": saved["up.weight"][:, 0].transpose(1, 2, 0),
        "head.weight": saved["head.weight"][..., None],
    }
    for what, values in expected.items():
        np.testing.assert_allclose(worked[f"gradient of {what}"], values, atol=1e-12, err_msg=what)


def test_saved_gradients_are_drawn_and_missing_ones_named():
    config = {"input": {"source": "random", "shape": [2, 20, 20, 1]}, "layers": [CONV], "save": {"gradients": True}}
    folder = runner.run(config, UNTIMED).dir
    (folder / "gradients/conv1.npy").write_bytes(b"")
    text, figures = report_of(folder)
    assert "gradient-of-input.png" in figures
    assert "Missing or damaged in gradients/: conv1." in text


def test_saliency_and_grad_cam_are_pytorchs():
    torch = pytest.importorskip("torch")
    layers = [CONV, {"type": "activation", "fn": "tanh"}, {"type": "dense", "units": 3}, {"type": "softmax"}]
    nodes, x = infer_shapes(expand(layers).links, (7, 9, 3)), RNG.normal(size=(7, 9, 3))
    weights = initial_weights(nodes, 0)
    found = Attributions(nodes, weights, Compute(), "softmax").of(x, 1)
    w, image = (
        {key: torch.tensor(value).double() for key, value in weights.items()},
        torch.tensor(x, requires_grad=True),
    )
    maps = torch.nn.functional.conv2d(image.permute(2, 0, 1), w["conv1.weight"], w["conv1.bias"]).tanh()
    by_image, by_maps = torch.autograd.grad(w["dense1.weight"][1] @ maps.flatten(), [image, maps])
    heat = (by_maps.mean((1, 2), keepdim=True) * maps).sum(0).relu().detach()
    enlarged = torch.nn.functional.interpolate(heat[None, None], (7, 9), mode="bilinear")[0, 0]
    np.testing.assert_allclose(found.saliency[..., 0], by_image.abs().amax(-1), atol=1e-6)
    np.testing.assert_allclose(found.grad_cam[..., 0], enlarged, atol=1e-6)


def test_the_worst_mistakes_are_found_with_or_without_saved_outputs():
    result = runner.run(TRAINING, UNTIMED)
    labels = np.array([int(row["label"]) for row in rows_of(result.dir / "predictions.csv")])
    losses = np.logaddexp.reduce(result.output, 1) - result.output[np.arange(len(labels)), labels]
    wrong = [index for index in np.argsort(-losses).tolist() if result.output[index].argmax() != labels[index]]
    for _ in range(2):
        text = report_of(result.dir)[0].partition("Worst mistakes")[2].partition("</section>")[0]
        assert f"{len(wrong)} of 64 are wrong" in text
        assert re.findall(r"example (\d+) .*true (\d)", text) == [
            (str(index), str(labels[index])) for index in wrong[:6]
        ]
        (result.dir / "output.npy").unlink(missing_ok=True)


# By objective: the input's layout, the targets' shape, the last layer, the leading metric, and what else the page has.
OBJECTIVES = {
    "numbers": ("nhwc", lambda: RNG.normal(size=(30, 2)), {"type": "dense", "units": 2}, "RMSE", "predicted-1.svg"),
    "labels": ("nwc", lambda: RNG.integers(0, 2, (30, 3)), {"type": "dense", "units": 3}, "F1", "mistake-1.png"),
    "masks": ("nhwc", lambda: RNG.integers(0, 3, (30, 4, 4)), CONV | {"filters": 3}, "mean IoU", "result-0.png"),
    "signals": ("nwc", lambda: RNG.random((30, 4, 2)), CONV, "PSNR", "result-0.png"),
    "volumes": ("ndhwc", lambda: RNG.random((30, 4, 4, 4, 2)), CONV, "PSNR", "result-0.png"),
}


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_every_objective_has_its_metrics_and_its_pictures(objective):
    layout, targets, last, metric, figure = OBJECTIVES[objective]
    np.savez("data.npz", x=RNG.random((30, *(4,) * (len(layout) - 2), 1)), y=targets())
    layers = [last | ({"mode": "same"} if last["type"] == "conv" else {})]
    config = {"input": {"source": "data.npz", "layout": layout}, "layers": layers, "train": {"epochs": 2}}
    config["train"] |= {"validation": 0} if objective == "numbers" else {}
    text, figures = report_of(runner.run(config, UNTIMED).dir)
    assert f"<dt>test {metric}</dt>" in text
    assert {figure, "loss.svg", f"{metric.replace('mean I', 'mi').lower()}.svg"} <= figures
    assert re.search(r"train \d+ \(.*test \d+ \(", text) and "<h2>Training</h2>" in text


def test_the_best_of_a_sweep_is_the_lowest_error():
    x = RNG.normal(size=(60, 3, 3, 1))
    np.savez("data.npz", x=x, y=x.sum((1, 2)))
    config = {"input": {"source": "data.npz"}, "layers": [{"type": "dense", "units": 1}], "train": {"epochs": 8}}
    result = runner.run(config | {"sweep": {"grid": {"train.lr": [1e-4, 0.1, 1e-3]}}}, UNTIMED)
    errors = [row["test_rmse"] for row in result.rows]
    text, figures = report_of(result.dir)
    assert f"train.lr=0.1 has the lowest test RMSE: {min(errors):.4g}." in text
    assert {"test_rmse-by-train.lr.svg", "pareto-train_s.svg", "learning-curves.svg"} <= figures
    assert "accuracy" not in text


def test_an_example_is_chosen_by_position_or_name_and_loaded_weights_are_listed():
    for index in range(12):
        Path("pets", kind := ["cat", "dog"][index % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(RNG.integers(0, 255, (6, 6), np.uint8)).save(f"pets/{kind}/{kind}{index}.png")
    config = {"input": {"source": "pets"}, "layers": [CONV, {"type": "dense", "units": 2}]}
    model = runner.run(config | {"train": {"epochs": 1}}, UNTIMED).dir
    folder = runner.run(
        config | {"weights": str(model), "weights_strict": False}, [*UNTIMED, "+set.conv.bias=false"]
    ).dir
    names = [row["input"] for row in rows_of(folder / "predictions.csv")]
    cli("report", folder, "--example", "pets/dog/dog3.png")
    assert (folder / "report.html").read_text() == make_report(folder, str(names.index("dog3"))).html
    text = report_of(folder)[0]
    assert "2 classes: cat, dog" in text and "3 tensors loaded" in text and "1 tensor left over in the file" in text
    assert "positions run from 0 to 11" in refusal("report", folder, "--example", "12")
    shutil.rmtree("pets")
    shutil.rmtree(folder / "files", ignore_errors=True)
    made = make_report(folder, "3")
    assert "cannot be shown without the run" in made.html and "of example 3, as the run saved it" in made.html


def test_names_of_examples():
    names = ["a/7", "a/x.y", "b/7", "b/z"]
    assert [_position(choice, 4, names) for choice in ("3", "z", "x.y", "x.y.png", "b/7.png", "a/7")] == [
        3,
        3,
        1,
        1,
        2,
        0,
    ]
    for choice, message in (("7.png", "could be a/7, b/7"), ("b/zz", "did you mean b/z"), ("7", "with its extension")):
        with pytest.raises(NoSuchExampleError, match=message):
            _position(choice, 4, names)
