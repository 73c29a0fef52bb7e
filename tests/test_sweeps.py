"""Which jobs a sweep has, and the tables that it leaves."""

import json
from pathlib import Path

import numpy as np
import pytest
import scipy.stats
from commands import QUICK, cli, folder_of, record_of, refusal, rows_of, write_config

import runner
from runner.config.composition import Library
from runner.sweep.request import Request

RANDOM = ["+experiment=pooling", "input={source:random,shape:[6,6]}", *QUICK]


def swept(*overrides, sweep=None):
    write_config("experiment/mine", {"defaults": ["textbook", "_self_"], "sweep": sweep, "vars": {"seeds": [4, 5]}})
    request = Request(["+experiment=mine", *overrides], Library(), multirun=sweep is None)
    assert request.is_sweep
    return [tuple(point.swept.values()) for point in request.points()]


def test_hydras_sweep_grammar():
    assert swept("seed=range(1,6,2)", "+set.pool.kind=choice(max,avg)") == [
        (s, k) for s in (1, 3, 5) for k in ("max", "avg")
    ]
    assert swept("set.pool.size=[1,2],[2,1]") == [([1, 2],), ([2, 1],)]
    assert swept("description='a,b',c") == [("a,b",), ("c",)]
    assert swept("stack=glob(*net*,exclude=[*_*,res*])") == [("lenet",), ("unet",)]


def test_file_sweeps_multiply_with_the_command_line_and_a_fixed_key_is_pinned():
    sweep = {
        "grid": {"seed": [0, 1]},
        "cases": [{"set.conv.mode": "same", "vars.a": 1}, {"set": {"conv.mode": "full"}, "vars.a": 2}],
    }
    assert swept(sweep=sweep) == [("same", 1, 0), ("same", 1, 1), ("full", 2, 0), ("full", 2, 1)]
    assert swept("seed=7", sweep=sweep) == [("same", 1), ("full", 2)]
    assert swept("+set.conv.mode=valid", "vars.a=0", sweep=sweep) == [(0,), (1,)]
    assert swept("sweep.grid.seed=[3]", "sweep.cases=[]", sweep=sweep) == [(3,)]
    assert swept(sweep={"grid": {"seed": "${vars.seeds}", "vars": {"a": "range(1)"}}}) == [(4, 0), (5, 0)]
    request = Request(["+experiment=mine", "seed=8,9", "dtype=float32,float64"], Library(), multirun=True)
    assert [point.spec().config["seed"] for point in request.points()] == [8, 8, 9, 9]
    assert not Request(["+experiment=mine", "sweep=null"], Library()).is_sweep


def test_a_label_stands_for_its_cases_keys():
    cases = [{"label": "Wide, padded", "set.conv.mode": "full", "vars.a": 1}, {"set.conv.mode": "same"}, {}]
    assert swept(sweep={"cases": cases, "grid": {"seed": [3]}}) == [
        ("Wide, padded", 3),
        ("set.conv.mode=same", 3),
        ("default", 3),
    ]
    first = next(Request(["+experiment=mine"], Library()).points())
    assert first.spec().config["layers"][0]["mode"] == "full"
    merging = [{"label": "a", "seed": 1}, {"label": "b", "seed": 2}, {"label": 3, "vars.a": 1}]
    assert swept("seed=0", sweep={"cases": merging}) == [("default",), ("3",)]
    for labels, complaint in ((["a", "a"], "two cases have the label 'a'"), ([[1]], "should be text")):
        with pytest.raises(runner.ConfigError, match=complaint):
            swept(sweep={"cases": [{"label": label, "seed": seed} for seed, label in enumerate(labels)]})


def test_a_misspelling_stops_the_sweep_before_it_starts():
    assert "did you mean avg" in refusal("-m", "+experiment=textbook", "+set.pool.kind=max,avgg")
    assert "missing.csv" in refusal("-m", "+experiment=textbook", "input.source=sample,missing.csv")
    assert "no job of this sweep can run" in refusal("-m", "+experiment=textbook", "set.pool.size=8,9")
    assert "cannot be swept" in refusal("-m", "+experiment=textbook", "workers=1,2")
    assert "core of its own" in refusal("-m", "+experiment=textbook", "seed=0,1", "workers=100000")
    listing = cli("-m", "+experiment=textbook", "set.pool.size=2,9", "--dry-run").stdout
    assert "9x9 window" in listing and "2 jobs, of which 1 will fail" in listing
    assert not Path("outputs").exists()


def test_a_sweeps_tables_and_a_job_that_does_not_fit():
    done = cli("-m", *RANDOM, "set.pool.size=2,7", "seed=range(3)", "description='=1+1'", code=1)
    folder = folder_of(done)
    rows = rows_of(folder / "results.csv")
    assert [(row["set.pool.size"], row["seed"], row["status"]) for row in rows] == [
        (size, seed, status) for size, status in (("2", "completed"), ("7", "failed")) for seed in "012"
    ]
    assert "7x7 window" in rows[3]["error"] and "7x7 window" in done.stdout and rows[0]["output_shape"] == "1x3x3x1"
    assert not list(folder.glob("*/output.npy"))
    alone = runner.run("pooling", [*RANDOM[1:], "seed=2"])
    assert record_of(folder / "2")["output"] == alone.record["output"]
    assert [record_of(folder / job)["timing"]["compile_ms"] for job in "12"] == [0, 0]
    means = [float(row["output_mean"]) for row in rows[:3]]
    fits, misfits = rows_of(folder / "summary.csv")
    interval = scipy.stats.t.interval(0.95, 2, np.mean(means), scipy.stats.sem(means))
    assert [float(fits[f"output_mean_{end}"]) for end in ("low", "high")] == pytest.approx(interval)
    assert [(row["n"], row["failures"]) for row in (fits, misfits)] == [("3", "0"), ("0", "3")]
    loaded = runner.load_results(folder)
    assert [(row["seed"], row["pool1.size"]) for row in loaded][2:4] == [(2, 2), (0, 7)]


def test_jobs_that_share_compiled_code_get_their_own_weights():
    config = {"input": {"source": [[1, 2, 3]]}, "layers": [{"type": "dense", "units": 2}], "check": True}
    rows = runner.run(config, ["seed=0,1,0", "description='=1+1','@x'", *QUICK], multirun=True).rows
    hashes = [row["output_sha256"] for row in rows if row["status"] == "completed"]
    assert hashes[0] == hashes[4] != hashes[2] and len(hashes) == 6
    assert rows_of(Path(rows[0]["dir"]).parent / "results.csv")[0]["description"] == "'=1+1"


def test_a_job_that_raises_or_runs_out_of_memory_or_kills_its_worker_fails_alone():
    layers = "layers=[{type:faulty_layers.Faulty}]"
    done = cli("-m", *RANDOM, layers, "set.faulty.fault=raise,none,memory,die,none", code=1)
    rows = rows_of(folder_of(done) / "results.csv")
    assert [row["status"] for row in rows] == ["failed", "completed", "failed", "failed", "completed"]
    assert "on purpose" in rows[0]["error"] and "MemoryError" in rows[2]["error"] and "SIGKILL" in rows[3]["error"]


SEARCH = {
    "input": {"source": [[1.0]]},
    "layers": [{"type": "conv", "kernel": [["${vars.k}"]]}, {"type": "activation", "fn": "abs"}],
    "timing": {"repeats": 0},
    "sweep": {
        "search": {
            "metric": "output_mean",
            "trials": 8,
            "space": {"vars.k": {"low": -4.0, "high": 4.0}, "set.conv.stride": [1, [1, 2]]},
        }
    },
}


def test_a_search_finds_the_best_trial_and_resumes_to_the_same_trials():
    write_config("experiment/search", SEARCH)
    done = cli("+experiment=search")
    folder = folder_of(done)
    rows = rows_of(folder / "results.csv")
    assert [float(row["output_mean"]) for row in rows] == pytest.approx([abs(float(row["vars.k"])) for row in rows])
    best = min(rows, key=lambda row: float(row["output_mean"]))
    assert len({row["vars.k"] for row in rows}) == 8 and f"best      job {best['job']}," in done.stdout
    specs = (folder / "jobs.jsonl").read_text().splitlines(keepends=True)
    (folder / "jobs.jsonl").write_text("".join(specs[:6]))
    for job in "567":
        (folder / job / "result.json").unlink()
    cli("resume", folder)
    assert [json.loads(spec)["swept"] for spec in specs] == [record_of(folder / str(i))["swept"] for i in range(8)]


def test_a_search_is_validated_first_and_spares_the_test_split():
    write_config("experiment/search", SEARCH)
    assert "tune on the test split" in refusal("+experiment=search", "sweep.search.metric=test_accuracy")
    assert "will not report val_accuracy" in refusal("+experiment=search", "sweep.search.metric=val_accuracy")
    assert "did you mean same" in refusal("+experiment=search", "sweep.search.space.set.conv.mode=[valid,sme]")
    assert "needs a search" in refusal("-m", "+experiment=lenet", "train.lr=interval(0.1,1)")
    listing = cli("+experiment=lenet", "train.lr=tag(log,interval(1e-4,1e-2))", "sweep.search.trials=7", "--dry-run")
    assert "7 trials to maximize val_accuracy over train.lr" in listing.stdout
