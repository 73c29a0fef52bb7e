"""Folders written by each released format must keep opening. Add one to formats/ with each new format; change none."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from commands import ROOT, cli, folder_of, rows_of
from PIL import Image

import runner

every_format = pytest.mark.parametrize("stored", sorted((ROOT / "tests" / "formats").iterdir()), ids=lambda p: p.name)


@every_format
def test_a_stored_training_sweep_opens_whole(stored):
    sweep = Path(shutil.copytree(stored, "sweep"))
    rows = runner.load_results(sweep)
    assert [row["loss"] for row in rows] == [float(row["loss"]) for row in rows_of(stored / "results.csv")]
    # With the stored weights, rather than by training again, which other hardware would round differently.
    again = folder_of(cli("rerun", sweep / "1", "train.epochs=0", f"weights={sweep / '1'}"))
    np.testing.assert_allclose(np.load(again / "output.npy"), np.load(stored / "1" / "output.npy"), atol=1e-4)
    cli("resume", sweep)
    cli("report", sweep)
    assert "cannot be recomputed" not in (sweep / "report.html").read_text(encoding="utf-8")


@every_format
def test_a_stored_run_is_a_model(stored):
    run = shutil.copytree(stored / "1", "run")
    predicted = folder_of(cli("predict", run, "digits", "input.limit=30"))
    np.testing.assert_allclose(np.load(predicted / "output.npy"), np.load(stored / "1" / "output.npy"), atol=1e-4)
    for ours, theirs in zip(*(rows_of(path / "predictions.csv") for path in (predicted, stored / "1")), strict=True):
        assert (ours["label"], ours["class_1"]) == (theirs["label"], theirs["class_1"])
    kernel = next(Path(run).rglob("kernel.csv"))
    shutil.copy(kernel, "same.csv")
    Path("other.csv").write_text("1,1\n1,7\n")
    layers = [{"type": "batchnorm"}, {"type": "dense", "units": 10}]
    same, other = ([{"type": "conv", "kernel": name}, *layers] for name in ("same.csv", "other.csv"))
    result = runner.run({"input": {"source": "digits", "limit": 30}, "layers": same, "weights": run})
    np.testing.assert_allclose(result.output, np.load(predicted / "output.npy"), atol=1e-4)
    with pytest.raises(runner.ConfigError, match=r"conv1\.kernel"):
        runner.build(other, (1, 8, 8, 1), weights=run)


def as_first_released(run):
    """Takes out all that runs have recorded since."""
    (run / "trained_on.npz").unlink()
    record = json.loads((run / "result.json").read_text())
    (run / "result.json").write_text(
        json.dumps({k: v for k, v in record.items() if k not in ("data", "weights", "model")})
    )


@pytest.mark.parametrize("source", ["photos", "all.npz"])
def test_a_first_release_run_knows_over_100_class_names_and_what_it_trained_on(source):
    names = np.repeat([f"kind{index}" for index in range(101)], 2)
    x = np.random.default_rng(0).integers(0, 255, (202, 4, 4), np.uint8)
    np.savez("all.npz", x=x, y=names)
    for index, (name, pixels) in enumerate(zip(names, x, strict=True)):
        Path("photos", name).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(f"photos/{name}/{index}.png")
    config = {"input": {"source": source}, "layers": [{"type": "dense", "units": 101}], "train": {"epochs": 1}}
    trained = runner.run(config, ["timing.repeats=0"])
    as_first_released(trained.dir)
    moved = Path(source).rename(f"moved_{source}")
    model = runner.load(trained.dir)
    assert model.classes == names[::2].tolist()
    metrics = model.predict(moved).record["metrics"]
    assert metrics["test_examples"] == 101
    assert metrics["test_loss"] == pytest.approx(trained.record["metrics"]["test_loss"], rel=1e-5)
