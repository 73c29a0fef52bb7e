"""`save.gradients` against PyTorch, finite differences and values worked by hand."""

from pathlib import Path

import numpy as np
import pytest
from commands import cli, folder_of, record_of, refusal
from PIL import Image
from safetensors.numpy import load_file

import runner
from runner.job import gradient_costs

torch = pytest.importorskip("torch")
F = torch.nn.functional

UNTIMED = ["timing.repeats=0", "save.gradients=true"]
RNG = np.random.default_rng(0)
GRAPH = [
    {"type": "conv", "name": "skip", "filters": 3, "size": 3, "mode": "same"},
    {"type": "batchnorm", "name": "norm"},
    {"type": "activation", "name": "bend", "fn": "tanh"},
    {"type": "dropout", "name": "drop"},
    {"type": "add", "name": "join", "from": ["skip", "drop"]},
]


def saved(folder):
    root = Path(folder, "gradients")
    return {path.relative_to(root).as_posix().removesuffix(".npy"): np.load(path) for path in root.rglob("*.npy")}


def torch_gradients(x, weights, loss):
    """Of GRAPH and a conv called head, under the names of our files."""
    w = {key: torch.tensor(value, dtype=torch.float64) for key, value in weights.items()}
    learned = {key: value.requires_grad_() for key, value in w.items() if key.endswith(("weight", "bias"))}
    conv, y = getattr(F, f"conv{x.ndim - 2}d"), {"input": torch.tensor(x).double().movedim(-1, 1).requires_grad_()}
    y["skip"] = conv(y["input"], w["skip.weight"], w["skip.bias"], padding=1)
    y["norm"] = F.batch_norm(
        y["skip"], *(w[f"norm.{key}"] for key in ("running_mean", "running_var", "weight", "bias"))
    )
    y["bend"] = y["norm"].tanh()
    y["drop"] = y["bend"] * 1
    y["join"] = y["skip"] + y["drop"]
    y["head"] = conv(y["join"], w["head.weight"], w["head.bias"])
    value = loss(y["head"])
    found = dict(zip([*y, *learned], torch.autograd.grad(value, [*y.values(), *learned.values()]), strict=True))
    return value.item(), {key: (each.movedim(1, -1) if key in y else each).numpy() for key, each in found.items()}


def masks(shape):
    return np.where(RNG.random(shape) < 0.3, 255, RNG.integers(0, 3, shape)).astype(np.uint8)


# By loss: the input's layout and shape, the targets, the head, and PyTorch's loss.
OBJECTIVES = {
    "classes": ("nwc", (6,), np.arange(20) % 3, (3, 6), lambda y, t: F.cross_entropy(y.flatten(1), t)),
    "masks": ("nhwc", (5, 6), masks((20, 5, 6)), (3, 1), lambda y, t: F.cross_entropy(y, t.long(), ignore_index=255)),
    "mse": (
        "ndhwc",
        (3, 4, 5),
        RNG.normal(size=(20, 3, 4, 5, 2)),
        (2, 1),
        lambda y, t: F.mse_loss(y.movedim(1, -1), t),
    ),
    "bce": (
        "nhwc",
        (4, 4),
        RNG.integers(0, 2, (20, 3)) * 1.0,
        (3, 4),
        lambda y, t: F.binary_cross_entropy_with_logits(y.flatten(1), t),
    ),
}


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_a_trained_graph_in_uneven_batches_matches_pytorch(objective):
    layout, size, targets, (filters, window), loss = OBJECTIVES[objective]
    x = np.random.default_rng(1).normal(size=(20, *size, 2)).astype(np.float32)
    np.savez("data.npz", x_train=x[7:], y_train=targets[7:], x_test=x[:7], y_test=targets[:7])
    config = {
        "input": {"source": "data.npz", "layout": layout, "batch_size": 3}
        | ({"ignore": 255} if objective == "masks" else {}),
        "layers": [*GRAPH, {"type": "conv", "name": "head", "filters": filters, "size": window}],
        "train": {"epochs": 1, "lr": 0.05, "loss": objective if objective in ("mse", "bce") else "auto"},
    }
    result = runner.run(config, UNTIMED)
    weights = load_file(result.dir / "weights.safetensors")
    value, expected = torch_gradients(x[:7], weights, lambda y: loss(y, torch.tensor(targets[:7])))
    found = saved(result.dir)
    assert found.keys() == expected.keys()
    for key in expected:
        np.testing.assert_allclose(found[key], expected[key], rtol=1e-4, atol=1e-6, err_msg=key)
    assert result.record["gradients"]["value"] == pytest.approx(value, rel=1e-5)
    assert result.record["metrics"]["test_loss"] == pytest.approx(value, rel=1e-5)


@pytest.mark.parametrize("ending", [[], [{"type": "softmax"}]])
def test_labels_give_the_loss_without_training(ending):
    layers = [{"type": "dense", "units": 10}]
    plain = runner.run({"input": {"source": "digits", "limit": 40}, "layers": layers}, ["timing.repeats=0"])
    result = runner.run({"input": {"source": "digits", "limit": 40}, "layers": layers + ending}, UNTIMED)
    slope = saved(result.dir)["dense1"] * 40 - torch.tensor(plain.output).softmax(1).numpy()
    np.testing.assert_allclose(np.sort(slope), np.tile([-1] + [0] * 9, (40, 1)), atol=1e-5)


KERNELS = {
    "a matrix": ("nhwc", (2, 3), {"mode": "same", "boundary": "wrap"}),
    "a matrix that is not flipped": ("nhwc", (3, 2), {"flip": False, "stride": 2, "mode": "full"}),
    "a bank": ("nhwc", (3, 2, 2), {"dilation": 2, "padding": 1, "boundary": "constant", "fill": 2}),
    "one that mixes channels": ("nhwc", (2, 3, 2, 4), {"mode": "same"}),
    "a row on a signal": ("nwc", (4,), {"mode": "same", "boundary": "reflect"}),
    "a column on a signal": ("nwc", (3, 1), {"padding": [2, 0]}),
    "a matrix on a volume": ("ndhwc", (2, 3), {}),
    "a bank on a volume": ("ndhwc", (2, 2, 3, 2), {"mode": "same"}),
}


def kernel_run(layout, kernel, settings, *overrides):
    x = np.random.default_rng(2).normal(size=(3, *(6,) * (len(layout) - 2), 2))
    layers = [{"type": "conv", "kernel": kernel, **settings}, {"type": "activation", "fn": "tanh"}]
    config = {"input": {"source": x, "layout": layout, "batch_size": 2}, "layers": layers, "dtype": "float64"}
    return runner.run(config, ["timing.repeats=0", "lowering=plain", *overrides])


@pytest.mark.parametrize("form", KERNELS)
def test_a_fixed_kernel_has_the_gradient_of_its_numbers_as_written(form):
    layout, shape, settings = KERNELS[form]
    kernel, direction = np.random.default_rng(3).normal(size=(2, *shape))
    gradient = saved(kernel_run(layout, kernel.tolist(), settings, *UNTIMED).dir)["conv1.kernel"]
    above, below = (kernel_run(layout, (kernel + step * direction).tolist(), settings).output for step in (1e-6, -1e-6))
    assert gradient.shape == shape
    assert np.vdot(gradient, direction) == pytest.approx((above - below).sum() / 2e-6, rel=1e-6)


def test_a_named_kernel_has_one_gradient_whatever_flip_is():
    def gradient(kernel, **settings):
        return saved(kernel_run("nhwc", kernel, settings, *UNTIMED).dir)["conv1.kernel"]

    sobel = np.array([[-1, 0, 1], [-2, 0, 2], [-1, 0, 1]])
    laid = gradient(sobel.tolist(), flip=False)
    np.testing.assert_allclose(gradient("sobel_x"), laid, strict=True)
    np.savetxt("turned.csv", np.flip(sobel), delimiter=",")
    np.testing.assert_allclose(gradient(["turned.csv", "sobel_x"]), [np.flip(laid), laid])


def test_the_backprop_experiment_gives_what_was_worked_by_hand():
    done = cli("+experiment=backprop")
    found = {key: value.squeeze().tolist() for key, value in saved(folder_of(done)).items()}
    corner = [[1, 0, 0], [0, 0, 0], [0, 0, 0]]
    assert found == {
        "pool1": 1,
        "activation1": corner,
        "conv1": corner,
        "conv1.kernel": [[1, 0, 1], [0, 1, 1], [0, 0, 1]],
        "input": [[1, 0, 1, 0, 0], [0, 1, 0, 0, 0], [1, 0, 1, 0, 0], [0] * 5, [0] * 5],
    }
    text = done.stdout.replace("\N{MULTIPLICATION SIGN}", "*")
    assert "as it is written\n  1  0  1\n  0  1  1\n  0  0  1\n" in text
    assert "at [0, 0]: 1*1 + 0*0 + 0*0 + 0*1 + 0*1 + 0*0 + 0*1 + 0*0 + 0*1 = 1" in text
    assert "gradients of the output's sum (4): 5 files" in text
    # The loss is (4 - 1) squared, so its slope is 6.
    done = cli("+experiment=backprop", "input.target=[[1]]", "train.loss=mse")
    assert "2\N{MULTIPLICATION SIGN}(4 - 1) = 6" in done.stdout
    assert saved(folder_of(done))["conv1.kernel"].tolist() == [[6, 0, 6], [0, 6, 6], [0, 0, 6]]


def test_names_that_collide_get_files_of_their_own():
    names = ["conv1", "Input", "conv1.kernel", "CONV1.Kernel.kernel"]
    layers = [{"type": "conv", "name": name, "kernel": [[factor]]} for factor, name in enumerate(names, start=2)]
    result = runner.run({"input": {"source": [[1]]}, "layers": layers}, UNTIMED)
    assert {key: value.item() for key, value in saved(result.dir).items()} == {
        **{"input": 120, "conv1": 60, "Input~2": 20, "conv1.kernel~2": 5, "CONV1.Kernel.kernel~2": 1},
        **{"conv1.kernel": 60, "Input.kernel": 40, "conv1.kernel.kernel": 30, "CONV1.Kernel.kernel.kernel": 24},
    }
    assert result.record["gradients"]["renamed"]["Input~2"] == "Input's output"


def test_pictures_of_mixed_sizes_get_a_file_each():
    Path("photos").mkdir()
    for name, size in (("a", (4, 3)), ("b", (6, 5))):
        Image.new("L", size, 255).save(f"photos/{name}.png")
    layers = [{"type": "conv", "kernel": [[1, 2]]}]
    found = saved(runner.run({"input": {"source": "photos"}, "layers": layers}, UNTIMED).dir)
    assert found.keys() == {"input/a", "input/b", "conv1/a", "conv1/b", "conv1.kernel"}
    assert found["input/b"][0, :, :, 0].tolist() == [[2, 3, 3, 3, 3, 1]] * 5
    assert found["conv1.kernel"].tolist() == [[3 * 3 + 5 * 5] * 2]


OWN_LAYERS = """
import jax, numpy as np, runner

class Gain(runner.Layer):
    def weights(self, shape):
        return {"gain": runner.Weight((1,), lambda rng, shape: np.full(shape, 3.0))}

    def apply(self, x, scope):
        return scope.weights["gain"][0] * x**2

class Opaque(runner.Layer):
    def apply(self, x, scope):
        return jax.pure_callback(np.negative, jax.ShapeDtypeStruct(x.shape, x.dtype), x)
"""


def test_users_layers():
    Path("mine.py").write_text(OWN_LAYERS)
    done = cli("input.source=[[1,2]]", "layers=[{type:mine.Gain,name:own}]", *UNTIMED)
    found = saved(folder_of(done))
    assert (found["input"].ravel().tolist(), found["own.gain"].tolist()) == ([6, 12], [5])
    assert "at [0, 1]: 1\N{MULTIPLICATION SIGN}12 = 12" in done.stdout
    done = cli("input.source=[[1,2]]", "layers=[{type:mine.Opaque}]", *UNTIMED, code=1)
    assert "JAX cannot differentiate the stack" in done.stderr
    assert record_of(folder_of(done))["output"]["min"] == -2


def test_deep_stacks_go_a_few_examples_at_a_time(monkeypatch):
    whole = saved(runner.run("lenet", ["train.epochs=0", "input.limit=10", *UNTIMED]).dir)
    monkeypatch.setattr(gradient_costs, "_BATCH_BYTES", 1)
    for key, value in saved(runner.run("lenet", ["train.epochs=0", "input.limit=10", *UNTIMED]).dir).items():
        np.testing.assert_allclose(value, whole[key], atol=1e-6)


def test_what_cannot_fit_is_refused():
    deep = "layers=[{type:block,repeat:400,layers:[{type:activation,fn:abs}]}]"
    large = refusal("input={source:random,shape:[1,8000,8000,1]}", deep, *UNTIMED)
    assert "save.gradients: keeping every layer's output" in large
    many = refusal("input={source:random,shape:[1000000,200,200,1]}", deep, "save.output=false", *UNTIMED)
    assert "this run would write about 64.2 TB" in many
