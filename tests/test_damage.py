"""Damaged files are named, the rest opens, and resume makes them again. No attempt erases an earlier one."""

import json
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from commands import QUICK, cli, failure_under_caps, record_of, refusal, rows_of, start, wait_for, write_config

import runner
from runner.sweep import tasks

TRAINING = {
    "input": {"source": "digits", "limit": 40},
    "layers": [{"type": "dense", "units": 10}],
    "train": {"epochs": 2},
    "save": {"output": True},
}
DAMAGES = {
    "cut": lambda content: content[: len(content) * 2 // 3],
    "zeroed": lambda content: content[: len(content) // 2] + bytes(40) + content[len(content) // 2 + 40 :],
    "list": lambda content: b"[1]\n",
    "keyless": lambda content: b'{"format": 1, "status": "completed"}\n',
    "last line": lambda content: b"".join(content.splitlines(keepends=True)[:-1]),
}


def damage(path, kind):
    Path(path).write_bytes(DAMAGES[kind](Path(path).read_bytes()))


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return runner.run(TRAINING, ["seed=range(5)", f"out={tmp_path_factory.mktemp('whole')}", *QUICK], multirun=True).dir


@pytest.fixture
def sweep(whole):
    return Path(shutil.copytree(whole, "sweep"))


@pytest.mark.parametrize("kind", DAMAGES)
@pytest.mark.parametrize("file", ["1/result.json", "jobs.jsonl", "sweep.json"])
@pytest.mark.parametrize("has_spare", [True, False])
def test_finished_jobs_open_whatever_is_damaged(sweep, file, kind, has_spare, caplog):
    damage(sweep / file, kind)
    if not has_spare:
        (sweep / ".spare.jsonl.gz").unlink()
    rows = runner.load_results(sweep)
    assert [row["seed"] for row in rows] == list(range(5)) and file in caplog.text
    assert [row["status"] for row in rows] == [
        "completed",
        "damaged" if "/" in file else "completed",
        *["completed"] * 3,
    ]


def test_every_command_names_the_damage_and_resume_mends_it(sweep, whole):
    files = ["0/result.json", "1/weights.safetensors", "2/metrics.jsonl", "3/output.npy", "jobs.jsonl", "sweep.json"]
    for file, kind in zip(files, ["cut", "zeroed", "last line", "zeroed", "cut", "list"], strict=True):
        damage(sweep / file, kind)
    done = cli("compare", sweep)
    assert all(file in done.stdout + done.stderr for file in (files[0], *files[3:]))
    assert done.stdout.count("completed") == 4
    for command in ("report", "resume"):
        said = cli(command, sweep).stderr
        assert all(file in said for file in files), said
    assert all((sweep / file).read_bytes() == (whole / file).read_bytes() for file in (files[1], *files[3:]))
    assert (sweep / "2/metrics.jsonl").read_text().count("\n") == 2
    assert record_of(sweep / "4") == record_of(whole / "4")
    assert not cli("resume", sweep).stderr


def test_a_job_that_is_lost_from_the_list_is_reported(sweep):
    (sweep / ".spare.jsonl.gz").unlink()
    shutil.rmtree(sweep / "4")
    damage(sweep / "jobs.jsonl", "last line")
    assert "job 4 is lost" in cli("resume", sweep, code=1).stdout
    assert [row["status"] for row in rows_of(sweep / "results.csv")] == ["completed"] * 4 + ["damaged"]


def test_a_run_without_a_record_is_redone_and_its_weights_are_kept(sweep, whole):
    run = (sweep / "0").rename("run")
    damage(run / "result.json", "zeroed")
    assert "result.json is damaged" in refusal("rerun", run)
    assert "result.json is damaged" in cli("resume", run).stderr
    weights = [path.read_bytes() for path in run.rglob("weights.safetensors")]
    assert weights == [(whole / "0/weights.safetensors").read_bytes()] * 2


@pytest.mark.parametrize("kind", ["last line", "list"])
def test_a_damaged_config_is_refused_by_name(sweep, kind):
    damage(sweep / "0/config.yaml", kind)
    assert all("config.yaml" in refusal(command, sweep / "0") for command in ("rerun", "resume"))


def test_resumes_keep_what_the_first_attempt_recorded():
    rng = np.random.default_rng(0)
    np.savez("data.npz", x=rng.random((40, 250, 250, 1), np.float32), y=np.arange(40) % 2)  # Too large to be copied.
    Path("mine.py").write_text("from faulty_layers import Gate\nclass Mine(Gate): pass\n")
    layers = [{"type": "mine.Mine", "closed": True}, {"type": "global_pool"}, {"type": "dense", "units": 2}]
    write_config("experiment/long", {"input": {"source": "data.npz"}, "layers": layers, "train": {"epochs": 10**6}})
    Path("open").touch()
    process = start("+experiment=long")
    folder = wait_for(lambda: next(Path("outputs").glob("*/*/checkpoint.safetensors"), None)).parent
    process.kill()
    process.wait()
    first = record_of(folder)
    Path("open").unlink()
    damage(folder / "checkpoint.safetensors", "zeroed")
    process = start("resume", folder, "--allow-import")
    wait_for(Path("waiting").exists)
    os.killpg(process.pid, signal.SIGKILL)
    assert "checkpoint.safetensors is damaged" in process.communicate()[1]
    second = record_of(folder)
    assert (second["files"], second["env"]) == (first["files"], first["env"])
    assert [(one["status"], one["started"]) for one in second["attempts"]] == [("interrupted", first["started"])]

    edits = [("mine.py", b"pass", b"pass # new", "code of mine.Mine"), (folder / "config.yaml", b"0.001", b"0.5", "lr")]
    for path, old, new, named in edits:
        Path(path).write_bytes((before := Path(path).read_bytes()).replace(old, new))
        message = refusal("resume", folder, "--allow-import")
        assert named in message and "has changed" in message
        Path(path).write_bytes(before)
    np.savez("data.npz", x=rng.random((40, 250, 250, 1), np.float32), y=np.arange(40) % 2)
    assert "data.npz has changed" in refusal("resume", folder, "--allow-import")


def test_a_damaged_checkpoint_is_not_trained_from(whole, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Path, "unlink", lambda *_, **__: None)  # A run deletes its checkpoint as it ends.
        run = runner.run(TRAINING, QUICK).dir
    (run / "result.json").write_text(json.dumps(record_of(run) | {"status": "running", "final": False}))
    damage(run / "checkpoint.safetensors", "zeroed")
    assert "checkpoint.safetensors is damaged" in cli("resume", run).stderr
    assert (run / "weights.safetensors").read_bytes() == (whole / "0/weights.safetensors").read_bytes()


@pytest.mark.parametrize("short", ["runner.memory.free_memory", "runner.job.resources._free_disk"])
def test_a_job_refused_for_a_passing_shortage_is_retried(sweep, monkeypatch, short):
    shutil.rmtree(sweep / "0")
    monkeypatch.setattr("runner.limits.UNCHECKED_BYTES", 0)
    monkeypatch.setattr(short, lambda *_: 0)
    tasks.TaskRunner().run(sweep / "0", (sweep / "jobs.jsonl").read_text().splitlines()[0])
    assert "is free" in record_of(sweep / "0")["error"]
    cli("resume", sweep)
    assert "is free" in record_of(sweep / "0")["attempts"][0]["error"]


def test_a_training_batch_that_cannot_fit_is_refused_with_one_that_can():
    block = [{"type": "conv", "filters": 64, "size": 3, "mode": "same"}, {"type": "batchnorm"}]
    layers = [*block * 20, {"type": "global_pool"}, {"type": "dense", "units": 10}]
    write_config("experiment/wide", {"input": {"source": "digits", "resize": 64}, "layers": layers, "device": "cpu"})
    arguments = ["+experiment=wide", "train.epochs=1", "--dry-run"]
    advice = failure_under_caps(*arguments, code=2, AS=2**30, CPU=10).split()
    assert advice[-1] == "fits"
    failure_under_caps(*arguments, advice[-2], code=0, AS=2**30, CPU=10)


def test_running_out_of_memory_points_to_the_batch_size_and_not_to_resume():
    layers = [{"type": "faulty_layers.Faulty", "fault": "memory"}, *TRAINING["layers"]]
    write_config("experiment/greedy", TRAINING | {"layers": layers})
    said = cli("+experiment=greedy", code=1).stderr
    assert "lower train.batch_size" in said and "resume" not in said
