import numpy as np
import pytest
import scipy.ndimage
from commands import QUICK
from safetensors.numpy import load_file

import runner
from runner.config.composition import Library
from runner.config.input import InputSpec
from runner.data.inputs import open_input

# Downloads are replaced, and training is cut short. What the full experiments find is in docs/experiments.md.
SHORTENED = {
    "fashion_mnist": ["input={source:digits,resize:28,limit:40}", "train.epochs=1"],
    "finetune": ["weights=null", "input={source:digits,resize:32,limit:40,mean:0,std:1,crop:32}", "train.epochs=1"],
    "layer_choices": ["seed=0", "train.epochs=1", "input.limit=40"],
    "lenet": ["train.epochs=1", "input.limit=40"],
    "relu_vs_sigmoid": ["seed=0", "train.epochs=1", "input.limit=40"],
    "resnet18": ["weights=null", "input.crop=32"],
    "segment": ["train.epochs=1", "input.limit=20"],
    "shift_tolerance": ["seed=0", "train.epochs=1", "input.limit=40", "input.shift=[0,1]"],
}
WITH_TESTS_OF_THEIR_OWN = {"textbook", "padding", "pooling", "edges", "vanishing_gradient", "signal", "checkerboard"}
WITH_TESTS_OF_THEIR_OWN |= {"learn_kernel", "denoise"}


def plane(name, *overrides):
    return runner.run(name, [*overrides, *QUICK]).output[0, :, :, 0]


@pytest.mark.parametrize("name", sorted(Library().options("experiment").keys() - WITH_TESTS_OF_THEIR_OWN))
def test_it_runs(name):
    runner.run(name, [*SHORTENED.get(name, []), *QUICK])
    assert {row["status"] for row in runner.load_results("outputs")} == {"completed"}


def test_the_matrices_are_those_that_the_headers_promise():
    assert plane("textbook").tolist() == [[4]]
    assert plane("padding").tolist() == np.outer([2, 3, 3, 3, 2], [2, 3, 3, 3, 2]).tolist()
    assert plane("padding", "+set.conv.boundary=edge").tolist() == [[9] * 5] * 5
    assert plane("pooling").tolist() == [[4, 8], [4, 9]]
    assert plane("pooling", "+set.pool.kind=avg").tolist() == [[1.75, 3.5], [2, 3.25]]
    np.testing.assert_allclose(plane("pooling", "+set.pool.kind=l2"), [[5, 10], [4.899, 9.849]], atol=1e-3)


def test_edges_is_scipys_sobel():
    picture = next(open_input(InputSpec.parse({"source": "sample", "gray": True}), 0).batches(1, np.float64)).values
    rising = np.maximum(scipy.ndimage.sobel(picture[0, :, :, 0], axis=1), 0)
    np.testing.assert_allclose(plane("edges"), rising.reshape(len(rising) // 2, 2, -1, 2).max((1, 3)), atol=1e-5)


def test_the_gradient_vanishes_with_sigmoid_alone():
    sigmoid, relu = runner.run("vanishing_gradient", ["seed=0", "train.epochs=1"]).rows
    assert sigmoid["grad_ratio"] < 1e-3 and relu["grad_ratio"] > 0.1


def test_the_signal_has_the_steps_that_its_header_promises():
    slope = runner.run("signal", QUICK).output[0, :, 0]
    assert slope.tolist() == [0, 0, 0, 0, 1, 3, 3, 1, 0, 0, -1, -3, -3, -1, 0, 0]


def test_transposed_convolutions_alone_leave_a_checkerboard():
    spread = {row["set.up.type"]: row["output_std"] for row in runner.run("checkerboard", ["seed=0"]).rows}
    assert spread["resize_conv"] < 1e-6 < 0.1 < min(spread["transposed_3x3"], spread["transposed_4x4"])


def test_sobel_is_recovered_from_one_pair():
    result = runner.run("learn_kernel", QUICK)
    learned = load_file(result.dir / "weights.safetensors")["conv1.weight"][0, 0]
    np.testing.assert_allclose(learned, [[-1, 0, 1], [-2, 0, 2], [-1, 0, 1]], atol=1e-3)
    assert "train_mae" in result.record["metrics"] and not any("test" in key for key in result.record["metrics"])


def test_the_denoiser_beats_every_gaussian_blur():
    result = runner.run("denoise", QUICK)
    spec = InputSpec.parse({"source": "sample_patches", "target": "input", "noise": 0.1})
    _, noisy, clean = next(open_input(spec, 0, training=True).batches(999, np.float64))

    def psnr(pictures):
        return np.mean(-10 * np.log10(((pictures - clean) ** 2).mean((1, 2, 3))))

    blurs = (scipy.ndimage.gaussian_filter(noisy, sigma, axes=(1, 2)) for sigma in np.arange(0.5, 3, 0.05))
    assert result.record["metrics"]["test_psnr"] == pytest.approx(psnr(result.output), abs=1e-4)
    assert psnr(result.output) > max(map(psnr, blurs)) + 1
    assert len(list((runner.load(result.dir).predict("sample").dir / "images").iterdir())) == 1
