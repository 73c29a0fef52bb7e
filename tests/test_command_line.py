"""Single runs through the real command."""

import hashlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml
from commands import (
    QUICK,
    cli,
    environment,
    failure_under_caps,
    folder_of,
    record_of,
    refusal,
    start,
    wait_for,
    write_config,
)

import runner

FAULTY = ["+experiment=textbook", "layers.1={type:faulty_layers.Faulty}", "~layers.1.fn", *QUICK]


def test_textbook_shows_its_work_and_leaves_a_whole_record():
    done = cli("+experiment=textbook", "save.layers=true", "+set.pool.kind=max", env={})
    assert done.stderr == ""
    assert "conv1 (kernel 3x3, valid)\n  4  0  1\n  2  3  0\n  4  2  4\n" in done.stdout
    assert "max(0, x)" in done.stdout and "set.pool.kind changed pool1" in done.stdout
    folder = folder_of(done)
    assert folder.parent == Path("outputs/textbook").absolute()
    assert f"python -m runner report {folder.relative_to(Path.cwd())}" in done.stdout
    output, record = np.load(folder / "output.npy"), record_of(folder)
    assert output.tolist() == [[[[4]]]]
    assert np.load(folder / "layers/conv1.npy")[0, :, :, 0].tolist() == [[4, 0, 1], [2, 3, 0], [4, 2, 4]]
    assert (record["format"], record["status"], record["error"]) == (1, "completed", None)
    assert record["overrides"] == ["+experiment=textbook", "save.layers=true", "+set.pool.kind=max"]
    assert record["output"]["sha256"] == hashlib.sha256(output.tobytes()).hexdigest()
    assert (record["input"]["shape"], record["input"]["mean"]) == ([1, 5, 5, 1], pytest.approx(12 / 25))
    conv, _, pool = record["layers"]
    assert (conv["name"], conv["output_shape"], conv["params"], conv["flops"]) == ("conv1", [1, 3, 3, 1], 0, 162)
    assert (pool["receptive_field"], type(pool["lowering"])) == ([4, 4], str)
    timing = record["timing"]
    assert timing["ci95_ms"][0] <= timing["median_ms"] <= timing["ci95_ms"][1]
    assert timing["median_ms"] == pytest.approx(np.median(timing["samples_ms"]))
    assert timing["batch_shape"] == [1, 5, 5, 1] and timing["peak_memory_bytes"] >= 104
    assert record["check"]["passed"] and record["env"]["cores"] >= 1
    assert yaml.safe_load((folder / "config.yaml").read_text())["precision"] == "highest"
    assert "completed" in (folder / "run.log").read_text()


@pytest.mark.parametrize(
    "arguments",
    [
        ["--help"],
        ["list"],
        ["+experiment=lenet", "--dry-run"],
        ["+experiment=lenet", "--cfg", "job"],
        ["-m", "+experiment=edges", "seed=0,1", "--dry-run"],
        ["+experiment=textbook", "set.pool.size=9"],
        ["compare", "."],
    ],
)
def test_looking_and_validating_never_import_jax_or_write(arguments):
    probe = "import atexit, runpy, sys; atexit.register(lambda: print('jax' in sys.modules)); "
    probe += "runpy.run_module('runner', run_name='__main__')"
    done = subprocess.run([sys.executable, "-c", probe, *arguments], capture_output=True, text=True, env=environment())
    assert done.stdout.endswith("False\n"), done.stdout + done.stderr
    assert not Path("outputs").exists()


def test_list_cfg_and_dry_run():
    write_config("experiment/mine", {"defaults": ["textbook", "_self_"], "description": "my \x1b[31m own"}, "mine")
    listing = cli("list", "--config-dir", "mine").stdout
    assert "my \\x1b[31m own" in listing and "textbook" in listing and "resnet18" in listing
    shown = cli("--config-dir", "mine", "+experiment=mine", "--cfg", "job", "set.conv.mode=full").stdout
    assert yaml.safe_load(shown)["layers"][0]["mode"] == "full"
    table = cli("+experiment=textbook", "stack=resnet18", "input={source:random,shape:[224,224,3]}", "--dry-run").stdout
    assert "11,689,512" in table  # torchvision's count.


def test_bad_commands_exit_2_with_one_line():
    assert "layers[0] (conv1): mode: 'sme' is not valid" in refusal("+experiment=textbook", "+set.conv.mode=sme")
    assert "did you mean compare" in refusal("compar")
    assert "--fast" in refusal("+experiment=textbook", "--fast")
    assert "nowhere" in refusal("--config-dir", "nowhere", "+experiment=textbook")
    assert "no tpu" in refusal("+experiment=textbook", "device=tpu")
    assert "no tpu" in refusal("-m", "+experiment=textbook", "device=tpu", "seed=0,1")
    Path("file").touch()
    assert "out: cannot make a folder" in refusal("+experiment=textbook", "out=file")
    assert not Path("outputs").exists()


BASE = "defaults: [textbook, _self_]\n"
BOMBS = {
    "aliases": "a0: &a0 [1]\n" + "".join(f"a{i}: &a{i} [{f'*a{i - 1}, ' * 10}]\n" for i in range(1, 12)),
    "references": BASE
    + "vars:\n  a0: [1]\n"
    + "".join(f"  a{i}:\n" + f"  - ${{vars.a{i - 1}}}\n" * 10 for i in range(1, 12)),
    "text": BASE
    + "vars:\n"
    + "".join(f"  a{i}: {f'${{vars.a{i - 1}}}' * 10}\n" for i in range(11, 0, -1))
    + "  a0: x\n",
    "depth": "a: " + "[" * 500 + "]" * 500,
    "repeats": BASE + "layers: [{type: block, repeat: 1000000000, layers: [{type: flatten}]}]",
    "nested repeats": BASE + "layers: " + "[{type: block, repeat: 1000, layers: " * 3 + "[]" + "}]" * 3,
    "nesting": BASE + "layers: " + "[{type: block, layers: " * 20 + "[]" + "}]" * 20,
    "timing": BASE + "timing: {repeats: 1000000000}",
    "range": BASE + "sweep: {grid: {seed: range(1000000000)}}",
    "grid": BASE + "sweep: {grid: {seed: range(1000), vars.a: range(1000), vars.b: range(1000)}}",
    "kernel": BASE + "layers: [{type: conv, kernel: gaussian, sigma: 1e9}]",
}


@pytest.mark.parametrize("bomb", BOMBS)
def test_huge_configs_are_refused_under_a_cap_on_memory_and_time(bomb):

    write_config("experiment/bomb", BOMBS[bomb])
    assert "limit" in failure_under_caps("+experiment=bomb", code=2, AS=2**30, CPU=10)


def test_a_failed_run_says_so():
    done = cli(*FAULTY, "set.faulty.fault=raise", code=1)
    record = record_of(folder_of(done))
    assert (record["status"], record["error"]) == ("failed", "ZeroDivisionError: on purpose")
    assert "on purpose" in done.stderr and "Traceback" in (folder_of(done) / "run.log").read_text()


def test_a_wrong_result_fails_the_check():
    done = cli(*FAULTY, "set.faulty.fault=wrong", code=1)
    assert "check failed" in done.stderr
    assert record_of(folder_of(done))["check"]["passed"] is False


@pytest.mark.parametrize(
    ("how", "stored"), [("SIGINT", "interrupted"), ("SIGTERM", "interrupted"), ("SIGKILL", "running")]
)
def test_a_stopped_run_reads_as_interrupted(how, stored):
    process = start("+experiment=pooling", "layers=[{type:faulty_layers.Gate,closed:true}]")
    wait_for(Path("waiting").exists)
    assert runner.load_results("outputs")[0]["status"] == "running"
    os.killpg(process.pid, getattr(signal, how))
    assert "Traceback" not in process.communicate()[1]
    (row,) = runner.load_results("outputs")
    assert (row["status"], record_of(row["dir"])["status"]) == ("interrupted", stored)


def test_the_cache_is_private_hits_and_replaces_a_damaged_entry():
    def is_hit(*overrides):
        done = cli("+experiment=pooling", *QUICK, *overrides, env={"CONVRUNNER_CACHE": "cache"})
        assert done.stderr == ""
        return record_of(folder_of(done))["timing"]["cache_hit"]

    assert not is_hit("cache=false") and not Path("cache").exists()
    assert not is_hit()
    assert Path("cache/programs").stat().st_mode & 0o077 == 0
    for entry in Path("cache/programs").iterdir():
        entry.write_bytes(entry.read_bytes()[:-9] + b"damaged!!")
    assert [is_hit(), is_hit()] == [False, True]
