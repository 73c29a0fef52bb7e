import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from commands import QUICK, cli, folder_of, record_of, refusal, rows_of
from PIL import Image

import runner
from runner.record.comparison import timing_verdict

KERNEL_AND_DENSE = [{"type": "conv", "kernel": "k.csv"}, {"type": "dense", "units": 2}]


def test_a_mailed_folder_reruns_without_its_files():
    Path("home").mkdir()
    Path("k.csv").write_text("1,2\n3,4\n")
    np.save("home/x.npy", np.random.default_rng(0).random((5, 5)))
    np.savez("home/w.npz", **{"dense1.weight": np.ones((2, 16)), "dense1.bias": np.ones(2)})
    config = {"input": {"source": "home/x.npy"}, "layers": KERNEL_AND_DENSE, "weights": "home/w.npz", "out": "home/out"}
    shutil.move(runner.run(config, QUICK).dir, "mailed [1]")
    shutil.rmtree("home")
    Path("k.csv").unlink()
    done = cli("rerun", "mailed [1]")
    assert "rerun     identical" in done.stdout and "changed" not in done.stdout
    assert folder_of(done).is_relative_to(Path("outputs").absolute()) and not Path("home").exists()
    shutil.rmtree("mailed [1]")
    assert "rerun     identical" in cli("rerun", folder_of(done)).stdout
    copy = next(folder_of(done).glob("files/*/k.csv"))
    copy.write_text("1,2\n3,5\n")
    assert "k.csv has changed" in refusal("rerun", folder_of(done))


@pytest.mark.parametrize("source", ["in ${y}", "in ${y}/*.png"])
def test_odd_names_stay_text_and_rerun_from_a_sweeps_job(source):
    names = ["${x}", "<script>", "=1+1"]
    Path("in ${y}").mkdir()
    for size, name in enumerate(names, 4):
        Image.new("L", (size, 4), 10 * size).save(f"in ${{y}}/{name}.png")
    layers = [{"type": "conv", "filters": 2, "size": 1}, {"type": "global_pool"}]
    config = {"input": {"source": source.replace("$", "\\$"), "classes": ["=a", "b"]}, "layers": layers}
    sweep = runner.run(config | {"description": "=<script>"}, ["seed=0,1", "save.output=true", *QUICK], multirun=True)
    shutil.copytree(sweep.dir / "1", "job")
    shutil.rmtree("in ${y}")
    shutil.rmtree("outputs")
    record = record_of("job")
    assert [Path(entry["path"]).stem for entry in record["files"]] == names and record["description"] == "=<script>"
    assert not any(cell.startswith("=") for row in rows_of("job/predictions.csv") for cell in row.values())
    assert "rerun     identical" in cli("rerun", "job").stdout


def test_a_changed_large_input_is_refused_by_name():
    x = np.zeros((1500, 1500), np.float32)
    np.save("large.npy", x)
    folder = runner.run("pooling", ["input.source=large.npy", "check=false", *QUICK]).dir
    assert not (folder / "files").exists()
    x[700, 700] = 1
    np.save("large.npy", x)
    assert "large.npy has changed" in refusal("rerun", folder)
    Path("large.npy").unlink()
    assert "large.npy" in refusal("rerun", folder)


def test_close_differs_and_tampered():
    folder = runner.run("pooling", ["input={source:random,shape:[8,8]}", "set.pool.kind=l2", *QUICK]).dir
    assert "rerun     close" in cli("rerun", folder, "dtype=float64").stdout
    record = record_of(folder)
    (folder / "result.json").write_text(json.dumps(record | {"env": record["env"] | {"jax": "0.0.1"}}))
    shown = cli("rerun", folder, "+set.pool.kind=avg", code=1).stdout
    assert "rerun     differs" in shown and "pool1.kind: l2 -> avg" in shown and "env.jax: 0.0.1 ->" in shown
    np.save(folder / "output.npy", np.load(folder / "output.npy") + np.float32(1e-6))
    assert "tampered" in cli("rerun", folder, code=1).stdout
    (folder / "result.json").write_text(json.dumps(record | {"format": 2}))
    assert "upgrade convrunner" in refusal("rerun", folder)


def with_times(folder, low, high):
    record = record_of(folder)
    record["timing"] |= {"median_ms": (low + high) / 2, "ci95_ms": [low, high]}
    Path(folder, "result.json").write_text(json.dumps(record))
    return folder


def compared(*arguments, code=0):
    Path("table.csv").write_text(cli("compare", "--csv", *arguments, code=code).stdout)
    return rows_of("table.csv")


def test_compare_shows_differing_keys_outputs_and_a_verdict_for_a_gate():
    variants = {"seed=0": (10, 11), "dtype=float64": (10.5, 12), "set.pool.kind=avg": (20, 21)}
    runs = [with_times(runner.run("pooling", [word, *QUICK]).dir, *times) for word, times in variants.items()]
    rows = compared(*runs)
    assert list(rows[0])[:4] == ["run", "dtype", "pool1.kind", "status"]
    assert [(row["time"], row["output"]) for row in rows] == [
        ("baseline", ""),
        ("within noise", "close"),
        ("slower", "differs"),
    ]
    assert float(rows[2]["output_gap"]) == pytest.approx(5.75 / 9)
    cli("compare", *runs[:2], "--fail-on", "slower", "--fail-on", "differs")
    assert "1 of 2 runs do not pass" in cli("compare", *runs, "--fail-on", "slower", code=1).stderr
    assert [row["median_ms"] for row in compared("outputs", "--sort", "median_ms", "--descending")] == [
        "20.5",
        "11.25",
        "10.5",
    ]
    assert (
        len(compared("outputs", "--where", "median_ms<15", "--where", "pool1.size=2", "--where", "dtype!=float64")) == 1
    )
    assert "did you mean median_ms" in refusal("compare", "outputs", "--sort", "median")


def test_compare_pairs_two_sweeps_job_by_job():
    old, new = (runner.run("pooling", ["set.pool.kind=max,avg", *QUICK], multirun=True).dir for _ in range(2))
    for folder, times in zip((old / "0", old / "1", new / "0", new / "1"), (1, 9, 1, 5), strict=True):
        with_times(folder, times, times)
    rows = compared(old, new, "--fail-on", "slower")
    assert [(row["time"], row["output"]) for row in rows[2:]] == [
        ("within noise", "identical"),
        ("faster", "identical"),
    ]
    assert list(rows[0])[:3] == ["run", "set.pool.kind", "status"]


def test_batch_sizes_are_compared_by_time_per_example_and_unsaved_outputs_are_not_judged():
    config = {"input": {"source": "random", "shape": [8, 6, 6, 1]}, "layers": [{"type": "dense", "units": 2}]}
    sweep = runner.run(config, ["input.batch_size=2,8", *QUICK], multirun=True).dir
    small, large = with_times(sweep / "0", 1, 1), with_times(sweep / "1", 2, 2)
    record = record_of(large)
    record["output"]["sha256"] = "0" * 64  # As another rounding gives.
    (large / "result.json").write_text(json.dumps(record))
    row = compared(small, large, "--fail-on", "slower")[1]
    assert [row[key] for key in ("time", "time_ratio", "ms_per_example")] == ["faster", "0.5", "0.25"]
    assert row["output"] == "cannot tell"
    assert "save.output=true" in cli("compare", sweep, "--fail-on", "differs", code=1).stdout


def test_statistics_can_show_that_unsaved_outputs_differ():
    sweep = runner.run("pooling", ["set.pool.kind=max,avg", *QUICK], multirun=True).dir
    assert compared(sweep)[1]["output"] == "differs"


def test_an_outlier_does_not_hide_a_changed_activation():
    x = np.random.default_rng(0).standard_normal((64, 64))
    x[9, 9] = 1e6
    folder = runner.run({"input": {"source": x}, "layers": [{"type": "activation", "fn": "relu"}]}, QUICK).dir
    done = cli("rerun", folder, "+set.activation.fn=abs", code=1)
    assert "rerun     differs" in done.stdout
    assert compared(folder, folder_of(done), "--fail-on", "differs", code=1)[1]["output"] == "differs"


def test_a_custom_layers_relative_file_is_checked_from_any_folder():
    Path("factor.txt").write_text("2")
    config = {"input": {"source": [[1, 2]]}, "layers": [{"type": "faulty_layers.Scaled", "file": "factor.txt"}]}
    folder = runner.run(config, QUICK).dir
    Path("elsewhere").mkdir()
    assert "not a file" in refusal("rerun", folder, "--allow-import", cwd="elsewhere")
    Path("elsewhere/factor.txt").write_text("3")
    assert "factor.txt has changed" in refusal("rerun", folder, "--allow-import", cwd="elsewhere")
    record = record_of(folder)
    record["files"][0]["source"] = record["files"][0]["path"]  # As the first release wrote it.
    (folder / "result.json").write_text(json.dumps(record))
    assert "factor.txt has changed" in refusal("rerun", folder, "--allow-import", cwd="elsewhere")


def test_a_timing_without_an_interval_gets_no_verdict():
    assert timing_verdict({"ci95_ms": None}, {"ci95_ms": [1, 2]}, 0.1) == "too few samples"
