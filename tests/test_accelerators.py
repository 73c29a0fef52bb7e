"""What convrunner does on an accelerator, with the CPU standing in for one."""

import json
import subprocess
import sys
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import pytest
from commands import QUICK, cli, environment, folder_of, refusal
from input_helpers import opened
from safetensors.numpy import load_file

import runner
from runner import machine
from runner.config.experiment import Experiment
from runner.config.training import Train
from runner.graph.expansion import expand
from runner.graph.nodes import infer_shapes
from runner.job import device_memory
from runner.job.stored import keep_to_recorded_hardware
from runner.record.environment import environment as recorded_environment
from runner.runtime import devices, sharding
from runner.runtime.stack import Stack
from runner.training import device_batches
from runner.training.batches import TrainBatches

# A plugin for JAX that notes when its device is opened, and then fails as a broken driver would.
PLUGIN = """
import os, pathlib
from jax.extend.backend import register_backend_factory

def open_device():
    pathlib.Path("opened").write_text(os.environ.get("XLA_PYTHON_CLIENT_PREALLOCATE", "true"))
    raise RuntimeError("the driver is too old")

def initialize():
    register_backend_factory("card", open_device, priority=500, fail_quietly=False, experimental=False)
"""
CONV = {"type": "conv", "filters": 4, "size": 3}
NET = {
    "input": {"source": "digits", "limit": 100},
    "layers": [CONV, {"type": "batchnorm"}, {"type": "pool"}, {"type": "dense", "units": 10}],
    "train": {"epochs": 2, "batch_size": 8, "optimizer": "sgd", "lr": 0.01},
    "timing": {"repeats": 0},
}


@pytest.fixture
def with_plugin():
    """The environment of a process that finds it."""
    Path("plugins/jax_plugins").mkdir(parents=True)
    Path("plugins/jax_plugins/card.py").write_text(PLUGIN)
    return {"JAX_PLATFORMS": "", "PYTHONPATH": f"{environment()['PYTHONPATH']}:{Path('plugins').absolute()}"}


def fake_devices(monkeypatch, platform, count=1, memory=10**9):
    found = [mock.Mock(platform=platform, device_kind="card") for _ in range(count)]
    for device in found:
        device.memory_stats.return_value = {"bytes_limit": memory, "bytes_in_use": 0}
    monkeypatch.setattr(jax, "local_devices", lambda backend: found)
    return found


def test_a_back_end_that_fails_gives_its_own_reason(with_plugin):
    assert "the driver is too old" in refusal("+experiment=textbook", env=with_plugin)
    assert "JAX_PLATFORMS is cuda" in refusal("+experiment=textbook", env={"JAX_PLATFORMS": "cuda"})
    assert not Path("outputs").exists()


def test_work_for_the_cpu_opens_no_accelerator(with_plugin):
    cli("report", folder_of(cli("+experiment=pooling", "device=cpu", *QUICK, env=with_plugin)), env=with_plugin)
    cli("-m", "+experiment=pooling", "device=cpu", *QUICK, env=with_plugin)
    assert not Path("opened").exists()


def test_a_notebook_leaves_the_memory_of_a_gpu_to_its_sweeps(with_plugin, monkeypatch):
    monkeypatch.delenv("XLA_PYTHON_CLIENT_PREALLOCATE")
    script = "import runner; runner.run('textbook')"
    subprocess.run([sys.executable, "-c", script], env=environment(**with_plugin), capture_output=True)
    assert Path("opened").read_text() == "false"


def test_training_references_and_reports_need_no_cpu_back_end():
    script = f"""
import jax, jax.extend.backend, jaxlib.xla_client, runner
from runner.report.page import make_report
jax.extend.backend.register_backend_factory("card", jaxlib.xla_client.make_cpu_client, experimental=False)
result = runner.run({NET | {"layers": [{"type": "faulty_layers.Faulty"}, NET["layers"][-1]], "check": True}})
assert result.record["check"]["passed"] and "cannot be recomputed" not in make_report(result.dir, "0").html
"""
    subprocess.run([sys.executable, "-c", script], env=environment(JAX_PLATFORMS="card"), check=True)


def test_a_tpu_refuses_float64(monkeypatch):
    fake_devices(monkeypatch, "tpu")
    for attempt in (lambda: runner.run(NET, "dtype=float64"), lambda: runner.build([CONV], (1, 4, 4, 1), dtype="fp64")):
        with pytest.raises(runner.ConfigError, match="TPU does not compute in float64"):
            attempt()
    assert not Path("outputs").exists()


def test_a_job_too_large_for_its_gpu_is_refused_with_a_batch_that_fits(monkeypatch):
    fake_devices(monkeypatch, "gpu", memory=8 * 10**9)
    large = ["stack=resnet50", "input={source:digits,resize:224,std:[1,1,1]}", "device=gpu"]
    with pytest.raises(runner.ConfigError, match=r"batch of 128 needs about 1\d\.\d GB .*train.batch_size=64 fits"):
        runner.run("lenet", [*large, "train.batch_size=128"])
    fake_devices(monkeypatch, "gpu", memory=5 * 10**8)
    with pytest.raises(runner.ConfigError, match=r"input.batch_size=32 fits"):
        runner.run("lenet", [*large, "train.epochs=0", "input.batch_size=64"])
    assert not Path("outputs").exists()


def test_a_machine_with_a_plugin_but_no_gpu_still_checks_its_own_memory(monkeypatch):
    monkeypatch.setattr("runner.job.resources.may_have_accelerator", lambda: True)
    monkeypatch.setattr(device_memory, "require_training_memory", mock.Mock(side_effect=runner.ConfigError("short")))
    with pytest.raises(runner.ConfigError, match="short"):
        runner.run(NET)


def test_only_heavy_batches_are_spread_and_a_rerun_takes_the_recorded_count(monkeypatch):
    fake_devices(monkeypatch, "gpu", 8)
    monkeypatch.setattr(machine, "_most_accelerators", [])
    light, heavy = (infer_shapes(expand([CONV | {"filters": n}] * 4).links, (64, 64, 1)) for n in (16, 256))

    def used(nodes):
        return len(sharding.Shards.of(nodes, devices.find_devices("auto"), 128).devices)

    assert (used(light), used(heavy)) == (1, 8)
    keep_to_recorded_hardware({"env": {"device": "gpu", "devices": 2}})
    assert used(heavy) == 2


@pytest.mark.parametrize(
    ("deterministic", "flags", "autotuned"),
    [(False, "", True), (True, "", False), (False, "--xla_gpu_deterministic_ops=true", False)],
)
def test_the_record_says_whether_a_gpu_was_tuned(deterministic, flags, autotuned, monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", flags)
    experiment = Experiment.parse(NET | {"deterministic": deterministic})
    assert recorded_environment(experiment, [], fake_devices(monkeypatch, "gpu"))["autotuned"] is autotuned


def as_accelerators(monkeypatch, *, free):
    """The tests' two CPU devices get the plan, the shards and the batches of two GPUs with that much free memory."""
    monkeypatch.setattr(Stack, "platform", "gpu")
    monkeypatch.setattr(sharding, "devices_that_repay", lambda nodes, batch: 2)
    monkeypatch.setattr(device_batches, "device_memory", lambda found: devices.Memory(free, free))


def augmentable(kind, size):
    rng = np.random.default_rng(0)
    x, halved = rng.random((15, *size, 2), np.float32), [length // 2 for length in size]
    targets = {
        "classes": np.arange(15) % 3,
        "mask": rng.integers(3, size=(15, *size), dtype=np.uint8),
        "coarse image": rng.random((15, *halved, 1), np.float32),
        "input": "input",
    }
    return opened(x, training=True, target=targets[kind], layout={1: "nwc", 2: "nhwc", 3: "ndhwc"}[len(size)])


def both_feeds(source, augment, monkeypatch, free):
    as_accelerators(monkeypatch, free=free)
    settings = Train.parse({"augment": augment, "validation": 0, "batch_size": 4})
    batches = TrainBatches(source.training_splits(settings)[0], settings, 0, "float32")
    stack = runner.build([{"type": "flatten"}], (1, *source.shapes[0]), cache=False)
    return batches, device_batches.DeviceBatches(batches, batches.read, stack, 0, lambda *progress: None)


@pytest.mark.parametrize(
    ("kind", "size", "augment", "free"),
    [
        ("classes", (6, 8), ["flip", "shift", "crop", "mixup"], 10**9),
        ("classes", (6, 8), ["flip"], 0),
        ("mask", (6, 8), ["flip", "shift", "crop"], 10**9),
        ("mask", (4, 5, 6), ["shift"], 0),
        ("coarse image", (60,), ["flip", "shift", "crop", "mixup"], 10**9),
        ("input", (4, 5, 6), ["flip", "crop"], 0),
    ],
)
def test_a_device_makes_the_batches_that_the_host_does(kind, size, augment, free, monkeypatch):
    on_host, on_device = both_feeds(augmentable(kind, size), augment, monkeypatch, free)
    assert (on_device.resident is not None) == (free > 0)
    for expected, found in zip(on_host.epoch(1), on_device.epoch(1), strict=True):
        assert len(found.values.sharding.device_set) == 2
        jax.tree.map(lambda ours, theirs: np.testing.assert_allclose(ours, theirs, atol=1e-5), found, expected)


def test_noise_on_a_device_is_fresh_repeatable_and_of_the_size_asked_for(monkeypatch):
    source = opened(
        np.zeros((12, 16, 16, 2), np.float32), training=True, target="input", noise=0.5, std=[1, 5], layout="nhwc"
    )
    _, on_device = both_feeds(source, None, monkeypatch, 10**9)
    first, again, second = (np.concatenate([batch.values for batch in on_device.epoch(n)]) for n in (0, 0, 1))
    assert np.array_equal(first, again) and len({x.tobytes() for x in (*first, *second)}) == 2 * len(first)
    assert first.std((0, 1, 2)) == pytest.approx([0.5, 0.1], rel=0.05)
    assert not np.any(next(on_device.epoch(0)).targets)


@pytest.mark.parametrize("overrides", [["train.augment=[shift,mixup]"], ["+set.conv1.frozen=true", "dtype=float64"]])
def test_training_ends_on_the_weights_that_a_cpu_does(overrides, monkeypatch):
    results = [runner.run(NET, overrides)]
    for free in (10**9, 0):
        as_accelerators(monkeypatch, free=free)
        results.append(runner.run(NET, overrides))
    expected, resident, prefetched = (load_file(result.dir / "weights.safetensors") for result in results)
    for key in expected:
        np.testing.assert_allclose(resident[key], expected[key], atol=1e-5)
        np.testing.assert_array_equal(resident[key], prefetched[key])
    assert [result.record["env"]["devices"] for result in results] == [1, 2, 2]


def test_the_host_runs_ahead_of_a_busy_device_and_loses_no_step(monkeypatch):
    from runner.training import loop

    events, call = [], loop.TrainStep.__call__

    class Unfinished:
        def __init__(self, measured):
            self._measured, self.copy_to_host_async, self.is_ready = measured, lambda: None, lambda: False

        def __array__(self, *arguments, **options):
            events.append("wait")
            return np.asarray(self._measured)

    def queued(*arguments):
        events.append("step")
        carry, measured = call(*arguments)
        return carry, Unfinished(measured)

    monkeypatch.setattr(loop.TrainStep, "__call__", queued)
    steps = (runner.run(NET, ["train.epochs=1", "train.batch_size=4"]).dir / "steps.jsonl").read_text().splitlines()
    assert events.index("wait") > 8
    assert [json.loads(line)["step"] for line in steps] == list(range(1, events.count("step") + 1))
