"""`resume DIR KEY=VALUES`: a sweep that gains jobs must end as one that was run whole."""

import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from commands import ROOT, cli, environment, folder_of, in_process, rows_of, write_config

import runner
from runner.record.sweep_folder import SweepFolder

BASE = {
    "input": {"source": "random", "shape": [4, 4]},
    "layers": [{"type": "pool"}],
    "timing": {"repeats": 0},
}
CASES = [
    {"label": "Max, 2", "set.pool.kind": "max", "set.pool.size": 2},
    {"label": "Avg 3", "set.pool.kind": "avg", "set.pool.size": 3},
]
# Kills itself just before it would put the chosen file of the sweep's folder in place.
DYING = """
import os, runpy, signal, sys
name = sys.argv.pop(1)
sys.addaudithook(lambda event, args: event == "os.rename" and args[1].endswith(name) and os.kill(0, signal.SIGKILL))
runpy.run_module("runner", run_name="__main__")
"""


def tables(folder):
    """Without what depends on when a job ran: its number, and what it paid for compiling."""
    found = [rows_of(folder / name) for name in ("results.csv", "summary.csv")]
    left_out = ("job", "compile_ms", "cache_hit")
    return [[[pair for pair in row.items() if pair[0] not in left_out] for row in rows] for rows in found]


def finished(folder):
    return {path: path.read_bytes() for path in folder.glob("*/result.json") if b'"completed"' in path.read_bytes()}


def added(folder, *overrides):
    """The swept values of the jobs that would be added."""
    lines = in_process("resume", folder, *overrides, "--dry-run").stdout.splitlines()
    return [" ".join(line.split()[1:-1]) for line in lines[2:-2]]


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    home = tmp_path_factory.mktemp("labelled")
    write_config("experiment/pools", BASE | {"sweep": {"cases": CASES, "grid": {"seed": "range(2)"}}}, home / "configs")
    return runner.run("pools", [f"out={home}"], config_dirs=[home / "configs"]).dir


def test_an_extension_that_is_killed_at_every_step_reruns_nothing_and_ends_as_a_whole_sweep():
    path = write_config("experiment/pools", BASE)
    first = ["+experiment=pools", "set.pool.kind=max,avg", "seed=range(2)"]
    more = ["set.pool.kind=l2", "seed=range(4)"]
    whole = folder_of(cli("-m", *first, "set.pool.kind=max,avg,l2", "seed=range(4)"))
    folder = folder_of(cli("-m", *first))
    before = finished(folder)
    path.write_text("layers: [the file has moved on]")
    for name, jobs in (("jobs.jsonl", 4), ("sweep.json", 4), (".spare.jsonl.gz", 12), ("results.csv", 12)):
        command = [sys.executable, "-c", DYING, name, "resume", "latest", *more]
        assert subprocess.run(command, env=environment(), start_new_session=True).returncode == -signal.SIGKILL
        sweep = SweepFolder(folder)
        assert (len(sweep.specs), sweep.damage) == (jobs, []) and finished(folder).items() >= before.items()
    before = finished(folder)
    (folder / "sweep.json").write_text("{")  # The spare copy has caught up.
    in_process("resume", folder)
    assert finished(folder) == before and len(before) == 12 and tables(folder) == tables(whole)
    for row in rows_of(folder / "results.csv"):
        stored = json.loads((folder / row["job"] / "result.json").read_text())["swept"]
        assert stored == {"set.pool.kind": row["set.pool.kind"], "seed": int(row["seed"])}


def test_seeds_can_be_added_where_there_was_one_and_from_another_folder(monkeypatch):
    np.save("x.npy", np.arange(16.0).reshape(4, 4))
    config = BASE | {"input": {"source": Path("x.npy")}, "layers": [{"type": "dense", "units": 2}], "seed": 1}
    whole = runner.run(config, ["set.dense.units=2,3", "seed=range(3)"], multirun=True).dir
    folder = runner.run(config, ["set.dense.units=2,3"], multirun=True).dir
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    in_process("resume", folder, "seed=range(3)")
    assert tables(folder) == tables(whole) and [row["job"] for row in rows_of(folder / "results.csv")] == list("203415")
    np.save("../x.npy", np.zeros((4, 4)))
    assert "x.npy has changed" in in_process("resume", folder, "seed=3", code=2).stderr
    assert len(SweepFolder(folder).specs) == 6


def test_only_missing_jobs_are_added(labelled):
    assert added(labelled, "seed=1,2") == ["Max, 2 2", "Avg 3 2"] and added(labelled, "seed=0") == []
    case = "sweep.cases=[{label:L2,set.pool.kind:l2}]"
    assert added(labelled, case) == ["L2 0", "L2 1"] and len(added(labelled, case, "seed=2")) == 5


@pytest.mark.parametrize(
    ("override", "complaint"),
    [
        ("sede=3", "did you mean seed"),
        ("set.pool.kind=l2", "not swept here"),
        ("label=L2", "add a whole case"),
        ("seed=-1", "seed: -1 is not valid"),
        ("~seed", "takes none away"),
        ("seed=interval(0,9)", "needs a search"),
        ("sweep.cases=[{label:big,set.pool.size:9}]", "no new job of this sweep can run"),
    ],
)
def test_what_cannot_be_added_is_refused_and_changes_nothing(labelled, override, complaint):
    before = (labelled / "jobs.jsonl").read_bytes()
    assert complaint in in_process("resume", labelled, override, code=2).stderr
    assert (labelled / "jobs.jsonl").read_bytes() == before


def test_paired_keys_and_a_changed_environment_are_refused(monkeypatch):
    monkeypatch.setenv("SIDE", "4")
    cases = [{key: value for key, value in case.items() if key != "label"} for case in CASES]
    config = BASE | {"input": {"source": "random", "shape": [4, "${oc.decode:${oc.env:SIDE}}"]}}
    folder = runner.run(config | {"sweep": {"cases": cases}}).dir
    assert "add a whole case" in in_process("resume", folder, "set.pool.kind=l2", code=2).stderr
    monkeypatch.setenv("SIDE", "5")
    assert "input.shape is [4, 5], and was [4, 4]" in in_process("resume", folder, "seed=1", code=2).stderr


def test_a_sweep_of_the_first_release_says_what_it_needs():
    folder = shutil.copytree(ROOT / "tests/formats/1", "old")
    shutil.copy(next(Path(folder).glob("0/files/*/kernel.csv")), "kernel.csv")
    assert "was '/recorded/kernel.csv'" in in_process("resume", folder, "seed=2", code=2).stderr
    jobs = Path(folder, "jobs.jsonl")
    jobs.write_text(jobs.read_text().replace("/recorded", str(Path.cwd())))
    assert added(folder, "seed=range(3)") == ["2"]
