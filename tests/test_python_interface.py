import os
import subprocess
import sys
import threading
from pathlib import Path

import jax
import numpy as np
import pytest
import scipy.signal
import scipy.stats
from commands import QUICK, environment, record_of

import runner
from runner import program_cache
from runner.record.folder import claim_folder
from runner.record.summary import ArraySummary
from runner.runtime.sampling import median_interval, sample

LEARNED = [
    {"type": "conv", "filters": 3, "size": 3},
    {"type": "activation", "fn": "tanh"},
    {"type": "dense", "units": 2},
]


def test_run_by_name_and_by_dict():
    result = runner.run("textbook", ["+set.conv.mode=same", *QUICK])
    assert type(result.output) is np.ndarray and result.output.shape == (1, 2, 2, 1)
    assert result.record == record_of(result.dir)
    x, kernel = np.random.default_rng(0).normal(size=(2, 7, 6))
    config = {"input": {"source": x}, "layers": [{"type": "conv", "kernel": kernel[:2, :3]}], "save": {"output": False}}
    result = runner.run(config, QUICK)
    np.testing.assert_allclose(
        result.output[0, :, :, 0], scipy.signal.convolve2d(x, kernel[:2, :3], "valid"), atol=1e-5
    )
    assert not (result.dir / "output.npy").exists()
    with pytest.raises(runner.ConfigError, match="pool1"):
        runner.run("textbook", ["set.pool.size=9"])


def test_the_library_changes_no_global_jax_setting():
    script = """
import os, jax
before = dict(jax.config.values), dict(os.environ)
import runner
assert runner.run("textbook", ["dtype=float64"]).output.dtype == "float64"
assert (dict(jax.config.values), dict(os.environ)) == before
assert jax.numpy.ones(1).dtype == "float32"
"""
    subprocess.run([sys.executable, "-c", script], env=environment(), check=True)


@pytest.mark.parametrize("dtype", ["float64", "float32", "bfloat16", "float16"])
def test_every_dtype_passes_its_check_and_saves_at_least_float32(dtype):
    config = {"input": {"source": "random", "shape": [4, 9, 9, 3]}, "layers": LEARNED, "check": True, "dtype": dtype}
    result = runner.run(config, QUICK)
    assert result.output.dtype == ("float64" if dtype == "float64" else "float32")
    assert (result.record["check"]["error"] > 1e-4) == ("16" in dtype)


def test_non_finite_statistics_are_null():
    record = record_of(runner.run("pooling", ["input.source=[[1,nan],[2,3]]", *QUICK]).dir)
    assert (record["output"]["mean"], record["output"]["non_finite"], record["check"]["passed"]) == (None, 1, True)


def test_weights_depend_on_the_seed_and_the_layers_name_alone():
    def weights(layers, seed):
        return runner.build(layers, (1, 8, 8, 3), seed=seed).params

    convs = [{"type": "conv", "filters": 3, "size": 3}] * 2
    both, second = weights(convs, 0), weights([convs[0] | {"enabled": False}, convs[1]], 0)
    assert np.array_equal(both["conv2.weight"], second["conv2.weight"])
    assert not np.array_equal(both["conv1.weight"], both["conv2.weight"])
    assert not np.array_equal(both["conv1.weight"], weights(convs, 1)["conv1.weight"])


def test_build_gives_one_result_compiled_and_pure():
    stack = runner.build(LEARNED, input_shape=(4, 6, 6, 1))
    x = np.random.default_rng(0).random((4, 6, 6, 1), np.float32)
    np.testing.assert_allclose(jax.jit(stack.apply)(stack.params, x), stack(x), atol=1e-5)
    np.testing.assert_allclose(stack(x[:3]), stack(x)[:3], atol=1e-5)
    with pytest.raises(runner.ConfigError, match=r"\[batch, 6, 6, 1\]"):
        stack(x[:, 1:])


def test_per_layer_and_backward_times():
    overrides = ["timing={per_layer:true,backward:true,repeats:6}"]
    residual = [{"type": "residual", "layers": [{"type": "conv", "filters": 1, "size": 1}]}]
    timing = runner.run({"input": {"source": [[1, 2]]}, "layers": residual}, overrides).record["timing"]
    assert [layer["name"] for layer in timing["per_layer"]] == ["conv1", "residual1"]
    assert (timing["backward"]["with_respect_to"], len(timing["backward"]["samples_ms"])) == ("params", 6)
    assert runner.run("pooling", overrides).record["timing"]["backward"]["with_respect_to"] == "input"


def test_the_median_interval_is_the_binomial_one():
    assert median_interval([1.0] * 5) is None
    for n in (6, 9, 20, 101, 1280, 20_000):
        low, high = median_interval(list(range(n, 0, -1)))
        assert (low, high) == (scipy.stats.binom.ppf(0.025, n, 0.5), n + 1 - low)


def test_sampling_warms_up_first_and_counts_its_calls():
    calls = []
    assert len(sample(lambda: calls.append(1), 3, 5)["samples_ms"]) == 5 and len(calls) == 8
    assert 6 <= len(sample(lambda: None, 0, "auto")["samples_ms"]) <= 1280


def test_statistics_do_not_depend_on_batching():
    x = np.random.default_rng(1).normal(1e6, 1, (7, 150, 150, 1))
    summary = ArraySummary()
    for part in np.split(x, [1, 5]):
        summary.add(part)
    found = summary.result()
    assert (found["shape"], found["min"], found["max"]) == (list(x.shape), x.min(), x.max())
    assert (found["mean"], found["std"]) == pytest.approx((x.mean(), x.std()), rel=1e-9)


def test_runs_started_together_get_a_folder_each_inside_out():
    folders = []
    threads = [threading.Thread(target=lambda: folders.append(claim_folder("o", "../../x"))) for _ in range(20)]
    for action in (threading.Thread.start, threading.Thread.join):
        list(map(action, threads))
    assert len(set(folders)) == 20 and all(folder.parent == Path("o/x").absolute() for folder in folders)


def test_the_cache_drops_its_least_recently_used_entries(monkeypatch):
    monkeypatch.setenv("CONVRUNNER_CACHE", "cache")
    monkeypatch.setattr(program_cache, "MAX_BYTES", 2500)
    for age, key in enumerate("ab"):
        program_cache.store(key, bytes(1000))
        os.utime(f"cache/programs/{key}", (age, age))
    assert program_cache.load("a") == bytes(1000)
    program_cache.store("c", bytes(1000))
    assert sorted(path.name for path in Path("cache/programs").iterdir()) == ["a", "c"]
    Path("cache/programs").chmod(0o777)
    assert program_cache.load("a") is None


def test_the_cache_tells_apart_stacks_that_differ_in_a_large_constant_alone():
    x = np.random.default_rng(0).random((1, 40, 40, 1), np.float32)
    for seed in (1, 2, 1):
        kernel = np.random.default_rng(seed).random((25, 25))
        stack = runner.build([{"type": "conv", "kernel": kernel}], x.shape, lowering="plain")
        np.testing.assert_allclose(stack(x)[0, :, :, 0], scipy.signal.convolve2d(x[0, :, :, 0], kernel, "valid"), 1e-4)
    assert stack.program(1).compiled.cache_hit
