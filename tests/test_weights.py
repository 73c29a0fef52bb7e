"""Weights from files, from PyTorch and from the hub."""

from collections import OrderedDict
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import scipy.special
import yaml
from commands import QUICK, ROOT, rows_of
from safetensors.numpy import load_file, save_file

import runner
from runner.config.input import InputSpec
from runner.data.inputs import open_input
from runner.formats.weights import locate_weights, write_tensors

LAYERS = [{"type": "conv", "filters": 1, "size": [1, 2]}, {"type": "dense", "units": 1, "bias": False}]
CONFIG = {"input": {"source": [[1, 2, 3]]}, "layers": LAYERS}
TENSORS = {
    "conv1.weight": np.array([[[[1.0, 10.0]]]]),
    "conv1.bias": np.array([1.0]),
    "dense1.weight": np.array([[1.0, 2.0]]),
}


def output(*overrides):
    return runner.run(CONFIG, [*overrides, *QUICK]).output.item()


def test_npz_safetensors_and_bfloat16_files_are_correlated_as_in_pytorch():
    np.savez("w.npz", **TENSORS)
    save_file({key: value.astype(ml_dtypes.bfloat16) for key, value in TENSORS.items()}, "w.safetensors")
    assert output("weights=w.npz") == output("weights=w.safetensors") == 22 + 2 * 33
    assert runner.build(LAYERS, (1, 1, 3, 1), weights=TENSORS)(np.array([1, 2, 3]).reshape(1, 1, 3, 1)).item() == 88


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"conv1.bias": None}, "lacks conv1.bias"),
        ({"conv9.bias": np.ones(1)}, "no layer uses conv9.bias"),
        ({"conv1.bias": np.ones(2)}, r"conv1.bias is \[2\] in the file, but the layer needs \[1\]"),
    ],
)
def test_a_tensor_that_does_not_match_is_an_error_unless_allowed(change, words):
    np.savez("w.npz", **{key: value for key, value in (TENSORS | change).items() if value is not None})
    with pytest.raises(runner.ConfigError, match=words):
        output("weights=w.npz")
    assert not Path("outputs").exists()
    assert output("weights=w.npz", "weights_strict=false") == (88 if "conv9.bias" in change else 85)


@pytest.mark.parametrize(
    "wrapped", ["module.{}.{}", "_orig_mod.{}.{}", "module._orig_mod.{}.{}", "model.net.{}.{}", "{}._orig_mod.{}"]
)
def test_the_prefixes_of_wrappers_are_taken_off(wrapped):
    save_file({wrapped.format(*key.split(".")): value for key, value in TENSORS.items()}, "w.safetensors")
    assert output("weights=w.safetensors") == 88


def test_two_models_in_one_file_are_refused():
    save_file({f"{side}.{key}": value for side in ("ema", "model") for key, value in TENSORS.items()}, "w.safetensors")
    with pytest.raises(runner.ConfigError, match="more than one prefix"):
        output("weights=w.safetensors", "weights_strict=false")


def test_bad_files_are_named():
    save_file({key: value.astype(ml_dtypes.float8_e4m3fn) for key, value in TENSORS.items()}, "fp8.safetensors")
    write_tensors(Path("zeroed.safetensors"), TENSORS, {})
    Path("zeroed.safetensors").write_bytes(Path("zeroed.safetensors").read_bytes()[:-8] + bytes(8))
    save_file(TENSORS, "cut.safetensors")
    Path("cut.safetensors").write_bytes(Path("cut.safetensors").read_bytes()[:-4])
    Path("model.pt").touch()
    for name, words in {
        "cut.safetensors": "not a whole",
        "fp8.safetensors": "F8_E4M3; FP8",
        "zeroed.safetensors": "damaged",
        "model.pt": "pickle",
        "gone.npz": "not exist",
        ".": "has no",
    }.items():
        with pytest.raises(runner.ConfigError, match=words):
            output(f"weights={name}")


def test_a_transposed_array_is_saved_as_it_reads():
    transposed = np.arange(6.0).reshape(2, 3).T
    write_tensors(Path("w.safetensors"), {"w": transposed}, {})
    assert np.array_equal(load_file("w.safetensors")["w"], transposed)


def test_trained_weights_load_into_pytorch():
    torch = pytest.importorskip("torch")
    import safetensors.torch

    nn = torch.nn
    modules = {
        "conv1": (nn.Conv2d(2, 4, (3, 2), padding=1), {"type": "conv", "filters": 4, "size": [3, 2], "padding": 1}),
        "batchnorm1": (nn.BatchNorm2d(4), {"type": "batchnorm"}),
        "activation1": (nn.GELU(), {"type": "activation", "fn": "gelu"}),
        "pool1": (nn.MaxPool2d(2, ceil_mode=True), {"type": "pool", "ceil": True}),
        "flatten1": (nn.Flatten(), {"type": "flatten"}),
        "dense1": (nn.Linear(48, 3), {"type": "dense", "units": 3}),
    }
    x, y = np.random.default_rng(0).normal(size=(32, 5, 6, 2)).astype(np.float32), np.arange(32) % 3
    np.savez("data.npz", x_train=x, y_train=y, x_test=x, y_test=y)
    config = {"input": {"source": "data.npz"}, "layers": [layer for _, layer in modules.values()]}
    result = runner.run(config, ["train={epochs:3,lr:0.05}", *QUICK])
    model = nn.Sequential(OrderedDict((name, module) for name, (module, _) in modules.items())).eval()
    model.load_state_dict(safetensors.torch.load_file(result.dir / "weights.safetensors"))
    expected = model(torch.from_numpy(x).permute(0, 3, 1, 2)).detach().numpy()
    np.testing.assert_allclose(result.output, expected, atol=2e-5)


def resnet18_in_pytorch(torch, w, x):
    f = torch.nn.functional

    def conv_norm(x, conv, norm, stride):
        x = f.conv2d(x, w[f"{conv}.weight"], stride=stride, padding=w[f"{conv}.weight"].shape[-1] // 2)
        return f.batch_norm(x, *(w[f"{norm}.{key}"] for key in ("running_mean", "running_var", "weight", "bias")))

    x = f.max_pool2d(conv_norm(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for block in (f"layer{stage}.{index}" for stage in (1, 2, 3, 4) for index in (0, 1)):
        halves = f"{block}.downsample.0.weight" in w
        y = conv_norm(x, f"{block}.conv1", f"{block}.bn1", 1 + halves).relu()
        shortcut = conv_norm(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if halves else x
        x = (conv_norm(y, f"{block}.conv2", f"{block}.bn2", 1) + shortcut).relu()
    return f.linear(x.mean((2, 3)), w["fc.weight"], w["fc.bias"]).numpy()


def test_resnet18_gives_pytorchs_logits_on_a_photo():
    torch = pytest.importorskip("torch")
    try:
        path = locate_weights("hf:timm/resnet18.a1_in1k")
    except runner.ConfigError as error:
        pytest.skip(str(error))
    result = runner.run("resnet18", QUICK)
    (row,) = rows_of(result.dir / "predictions.csv")
    settings = InputSpec.parse(yaml.safe_load((result.dir / "config.yaml").read_text())["input"])
    x = next(open_input(settings, 0).batches(1, np.float32)).values
    weights = {key: torch.from_numpy(value) for key, value in load_file(path).items()}
    expected = resnet18_in_pytorch(torch, weights, torch.from_numpy(x.copy()).permute(0, 3, 1, 2))
    np.testing.assert_allclose(result.output, expected, atol=1e-4, rtol=0)
    assert float(row["probability_1"]) == pytest.approx(scipy.special.softmax(expected).max(), abs=1e-4)
    assert runner.load(result.dir).predict("sample").classes == [row["class_1"]]


def test_the_short_resnet50_takes_timms_weights_and_knows_the_photo():
    try:
        locate_weights(weights := "hf:timm/resnet50.a1_in1k")
    except runner.ConfigError as error:
        pytest.skip(str(error))
    assert len((ROOT / "configs/stack/resnet50.yaml").read_text().splitlines()) <= 45
    result = runner.run("resnet18", [*QUICK, "stack=resnet50", f"weights={weights}"])
    assert result.classes == ["tripod"] and result.probabilities.max() > 0.9
