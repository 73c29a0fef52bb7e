"""`track`, read back through each tool's own reader."""

import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from commands import environment, folder_of, in_process, record_of, wait_for, write_config

import runner
from runner.record.tracking import tracker
from runner.training.checkpoint import Checkpoint

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"  # For the client that reads back.

NET = {
    "name": "net",
    "input": {"source": "digits", "limit": 100},
    "layers": [{"type": "dense", "units": 10}],
    "train": {"epochs": 3, "batch_size": 16},
    "timing": {"repeats": 0},
}
# Loaded by every Python process of the command. It notes and stops any attempt to reach a network.
OFFLINE = """
import sys

def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto"):
        print(event, arguments, file=open("attempts.txt", "a"))
        raise OSError("offline")

sys.addaudithook(refuse)
"""


def lines_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def events_of(folder):
    reader = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    return reader.EventAccumulator(str(folder / "tensorboard")).Reload()


def test_tensorboard_gets_live_curves_and_no_point_twice_after_a_resume(monkeypatch):
    metadata = pytest.importorskip("tensorboard.plugins.hparams.metadata")
    monkeypatch.setattr(tracker, "_POLL_S", 0.01)
    save = Checkpoint.save

    def stop_in_the_second_epoch(checkpoint, folder):
        if len(checkpoint.history) == 2:
            wait_for(lambda: "val_accuracy" in events_of(folder).Tags()["scalars"])
            raise KeyboardInterrupt
        save(checkpoint, folder)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checkpoint, "save", stop_in_the_second_epoch)
        runner.run(NET, ["track=tensorboard"])
    folder = folder_of(in_process("resume", "latest"))
    events = events_of(folder)
    for tag, file in (("steps/loss", "steps.jsonl"), ("loss", "metrics.jsonl"), ("val_accuracy", "metrics.jsonl")):
        expected = [(line["step"], pytest.approx(line[tag.removeprefix("steps/")])) for line in lines_of(folder / file)]
        assert [(event.step, event.value) for event in events.Scalars(tag)] == expected
    assert events.Scalars("test_accuracy")[0].value == pytest.approx(record_of(folder)["metrics"]["test_accuracy"])
    (content,) = events.PluginTagToContent("hparams").values()
    assert metadata.parse_session_start_info_plugin_data(content).hparams["train.batch_size"].number_value == 16


def test_mlflow_gets_a_sweeps_jobs_in_a_local_store_and_nothing_is_sent():
    mlflow = pytest.importorskip("mlflow")
    cases = [{"label": "slow <1>", "train.lr": 0.001}, {"label": "wild", "train.lr": 1e38}]
    write_config("experiment/net", NET | {"track": "mlflow", "sweep": {"cases": cases}})
    Path("sitecustomize.py").write_text(OFFLINE)
    # MLflow keeps quiet by itself where it sees a test or CI.
    variables = {
        key: value for key, value in environment().items() if key in ("PATH", "PYTHONPATH", "CONVRUNNER_CACHE")
    }
    variables |= {"PYTHONPATH": os.pathsep.join([variables["PYTHONPATH"], str(Path.cwd())]), "HOME": str(Path.cwd())}
    command = [sys.executable, "-m", "runner", "+experiment=net"]
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    said = [line for line in done.stderr.splitlines() if not line.startswith("jobs: ")]  # Progress, on a slow machine.
    assert (done.returncode, said) == (1, []) and not Path("attempts.txt").exists()
    client = mlflow.MlflowClient(f"sqlite:///{Path('mlflow.db').absolute()}")
    runs = {
        run.data.params["label"]: run
        for run in client.search_runs([client.get_experiment_by_name("net").experiment_id])
    }
    assert {label: run.info.status for label, run in runs.items()} == {"slow <1>": "FINISHED", "wild": "FAILED"}
    run = runs["slow <1>"]
    folder = Path(run.data.tags["convrunner.folder"])
    assert run.data.params["train.lr"] == "0.001"
    assert run.data.metrics["test_accuracy"] == record_of(folder)["metrics"]["test_accuracy"]

    def curve():
        return sorted((point.step, point.value) for point in client.get_metric_history(run.info.run_id, "steps/loss"))

    assert curve() == [(line["step"], line["loss"]) for line in lines_of(folder / "steps.jsonl")]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", client.tracking_uri)
        with tracker.Tracker("mlflow", folder):  # As a resumed run does.
            pass
    assert len(client.search_runs([run.info.experiment_id])) == 2 and len(curve()) == len(set(curve()))


@pytest.mark.parametrize("fault", ["raises", "hangs"])
def test_a_tracker_that_fails_costs_no_run(fault, monkeypatch, caplog):
    pytest.importorskip("tensorboard")
    released = threading.Event()

    def send(*_):
        if fault == "hangs":
            released.wait()
        raise OSError("cannot reach https://me:secret@server")

    monkeypatch.setattr("runner.record.tracking.tensorboard_client.Client.send", send)
    monkeypatch.setattr(tracker, "_LONG_WAIT_S", 0.1 if fault == "hangs" else 60)
    monkeypatch.setattr(tracker.Tracker, "_hung", [])
    result = runner.run(NET, ["track=tensorboard"])
    released.set()
    assert (
        record_of(result.dir)["status"] == "completed" and result.record["output"] == runner.run(NET).record["output"]
    )
    assert (
        caplog.text.count("tensorboard failed") == 1
        and "secret" not in caplog.text + (result.dir / "run.log").read_text()
    )


def test_a_missing_extra_is_named_before_anything_runs(monkeypatch):
    monkeypatch.setitem(sys.modules, "mlflow", None)
    assert "[mlflow] extra" in in_process("+experiment=textbook", "track=mlflow", code=2).stderr
    assert not Path("outputs").exists()
