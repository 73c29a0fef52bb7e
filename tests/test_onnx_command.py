"""`python -m runner export`: the model gives the run's own output in ONNX Runtime."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from commands import QUICK, cli, refusal, rows_of
from PIL import Image

import runner
from runner.config.input import InputSpec
from runner.data.inputs import open_input

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

CONV = {"type": "conv", "filters": 3, "size": 3}


def assert_gives(model, x, expected):
    session = onnxruntime.InferenceSession(str(model), providers=["CPUExecutionProvider"])
    (actual,) = session.run(["output"], {"input": np.ascontiguousarray(x, np.float32)})
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5 * np.abs(expected).max())


def random_values(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def test_a_moved_run_exports_without_its_input_or_its_original_files():
    np.save("large.npy", x := random_values(2, 1100, 1000, 1))
    np.savetxt("kernel.csv", [[1, 2], [3, -4]], delimiter=",")
    np.savez("weights.npz", **{"conv2.weight": random_values(3, 1, 3, 3)})
    layers = [{"type": "conv", "kernel": "kernel.csv", "stride": 8}, CONV, CONV]
    config = {"input": {"source": "large.npy"}, "layers": layers, "weights": "weights.npz", "weights_strict": False}
    result = runner.run(config, [*QUICK, "seed=3"])
    expected = result.output
    shutil.move(result.dir, "moved")
    for name in ("large.npy", "kernel.csv", "weights.npz"):
        Path(name).unlink()
    assert "float32 [batch, 1100, 1000, 1]" in cli("export", "moved").stdout
    assert_gives("moved/model.onnx", x, expected)
    cli("export", "moved", "--layout", "nchw", "-o", "nchw.onnx")
    assert_gives("nchw.onnx", x.transpose(0, 3, 1, 2), expected.transpose(0, 3, 1, 2))
    np.savetxt(next(Path("moved").rglob("kernel.csv")), [[1, 2], [3, 4]], delimiter=",")
    assert "kernel.csv has changed" in refusal("export", "moved")


def test_a_training_run_exports_its_trained_weights():
    source = {"source": "digits", "limit": 64}
    layers = [CONV, {"type": "batchnorm"}, {"type": "dense", "units": 10}]
    result = runner.run({"input": source, "layers": layers, "train": {"epochs": 1, "lr": 0.1}}, QUICK)
    (batch,) = open_input(InputSpec.parse(source), 0, training=True).batches(64, np.float32)
    cli("export", result.dir)
    assert_gives(result.dir / "model.onnx", batch.values, result.output)
    (result.dir / "weights.safetensors").unlink()
    assert "no weights.safetensors" in refusal("export", result.dir)


def test_inputs_of_several_sizes_need_a_shape():
    Path("photos").mkdir()
    for name, size in (("a", (6, 5)), ("b", (8, 9))):
        Image.new("L", size, 255).save(f"photos/{name}.png")
    result = runner.run({"input": {"source": "photos"}, "layers": [CONV]}, QUICK)
    assert "--shape H W C" in refusal("export", result.dir)
    cli("export", result.dir, "--shape", 9, 8, 1)
    assert_gives(result.dir / "model.onnx", np.ones((1, 9, 8, 1)), result.output["b"])


def test_class_names_and_preprocessing_come_back_with_the_model():
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8)).save("photo.png")
    settings = {"source": "photo.png", "resize": 10, "crop": 8, "mean": [0.1, 0.2, 0.3], "std": 0.5}
    layers = [CONV, {"type": "dense", "units": 2}]
    result = runner.run({"input": settings | {"classes": ["cat", "dog"]}, "layers": layers}, QUICK)
    cli("export", result.dir)
    stated = {entry.key: json.loads(entry.value) for entry in onnx.load(result.dir / "model.onnx").metadata_props}
    assert stated == {
        "convrunner.layout": "nhwc",
        "convrunner.classes": ["cat", "dog"],
        "convrunner.loss": "cross_entropy",
        "convrunner.preprocessing": {"resize": 10, "crop": [8, 8], "mean": [0.1, 0.2, 0.3], "std": [0.5]},
    }
    runner.import_model(result.dir / "model.onnx", "back")
    again = runner.run("back", ["input.source=photo.png", *QUICK])
    np.testing.assert_allclose(again.output, result.output, atol=1e-6)
    assert rows_of(again.dir / "predictions.csv") == rows_of(result.dir / "predictions.csv")


def test_a_multi_label_model_is_read_as_one_after_import():
    np.savez("data.npz", x=(x := random_values(20, 4, 4, 2)), y=(x[:, 0, :3, 0] > 0).astype(int))
    result = runner.run(
        {"input": {"source": "data.npz"}, "layers": [{"type": "dense", "units": 3}], "train": {"epochs": 1}}, QUICK
    )
    cli("export", result.dir)
    runner.import_model(result.dir / "model.onnx", "back")
    assert runner.run("back", QUICK).record["model"]["facts"]["objective"]["reading"] == "bce"


def test_a_signal_exports_at_another_length():
    result = runner.run({"input": {"source": [1, 4, 2, 8, 5], "layout": "w"}, "layers": [CONV]}, QUICK)
    assert "float32 [batch, 1, 9]" in cli("export", result.dir, "--shape", 9, 1, "--layout", "nchw").stdout
    assert "it should be W C" in refusal("export", result.dir, "--shape", 9)


def test_other_folders_are_refused():
    Path("sweep").mkdir()
    Path("sweep/sweep.json").touch()
    assert "name one of the job folders" in refusal("export", "sweep")
    assert "has no result.json" in refusal("export", "nowhere")
