"""Finding runs, gating on them, and a study's table."""

import csv
import io
import json
import shutil
import subprocess
import sys
from importlib.metadata import EntryPoint
from pathlib import Path
from tomllib import loads

import numpy as np
import pytest
import scipy.stats
from commands import ROOT, environment, in_process, record_of, write_config
from markdown_it import MarkdownIt
from rich.cells import cell_len

import runner
from runner.cli.markup import markdown_table, markdown_text
from runner.record.estimates import best_first, settings_of
from runner.record.record import write_record

TINY = {"input": {"source": [[1, 2], [3, 4]]}, "layers": [{"type": "pool"}], "timing": {"repeats": 0}}
TRAINED = {
    "input": {"source": "digits", "limit": 60},
    "layers": [{"type": "dense", "units": 10}],
    "train": {"epochs": 1},
    "timing": {"repeats": 0},
}
HOSTILE = [
    r"\input{missing} 50% & $5 #1 a_b ~^",
    "[x](http://a.b) *|* <b>`c`</b> &amp; www.a.b _d_",
    '=1+1, "q" -- a\nb',
    "* \N{GREEK SMALL LETTER ALPHA}=0.1 é ą ð 池 🙂 \x1b",
]


@pytest.fixture(scope="module")
def model_record(tmp_path_factory):
    return runner.run(TINY, [f"out={tmp_path_factory.mktemp('tiny')}"]).record


@pytest.fixture
def make_run(model_record):
    """A run's record with chosen results, which no training would give on request."""

    def make(name, score=None, *, swept=None, status="completed", metric="test_accuracy", **settings):
        (folder := Path("outputs", name)).mkdir(parents=True)
        changes = {"swept": swept, "status": status, "settings": model_record["settings"] | settings | (swept or {})}
        changes["overrides"] = [f"{key}={value}" for key, value in settings.items()]
        write_record(folder, model_record | changes | {"metrics": {} if score is None else {metric: score}})
        return folder

    return make


def table(*arguments):
    return list(csv.DictReader(io.StringIO(in_process("table", *arguments, "--format", "csv").stdout)))


def refusal(*arguments):
    return in_process(*arguments, code=2).stderr


def test_the_executable_finds_a_users_layer_in_the_working_folder_also_in_workers():
    target = loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"]["convrunner"]
    entry, script = EntryPoint("convrunner", target, "console_scripts"), Path("bin/convrunner")
    script.parent.mkdir()
    script.write_text(f"import sys\nfrom {entry.module} import {entry.attr}\nsys.exit({entry.attr}())")  # As pip does.
    shutil.copy(ROOT / "tests/faulty_layers.py", "mine.py")
    write_config("experiment/own", TINY | {"layers": [{"type": "mine.Faulty", "fault": "none"}]})
    command = [sys.executable, script, "-m", "+experiment=own", "seed=0,1"]
    done = subprocess.run(command, env=environment(), capture_output=True, text=True)
    assert done.returncode == 0 and "report    convrunner report outputs/own/" in done.stdout, done.stderr


def test_latest_is_the_first_line_of_ls_wherever_a_folder_is_asked_for(monkeypatch):
    assert "holds no runs" in refusal("rerun", "latest") and in_process("ls").stdout == ""
    trained = runner.run(TRAINED)
    for _ in range(2):  # The second passes over the first, which has no weights of its own.
        evaluated = runner.run(TRAINED, ["train.epochs=0", "weights=latest"])
        assert evaluated.record["settings"]["weights"] == str(trained.dir)
    assert runner.load("latest").dir == evaluated.dir == Path(runner.load_results("latest")[0]["dir"]).absolute()
    built = runner.build(TRAINED["layers"], (1, 8, 8, 1), weights="outputs/run/latest")
    assert built.params.keys() == {"dense1.weight", "dense1.bias"}
    sweep = runner.run(TRAINED | {"name": "池\x1b"}, ["train.epochs=0", "weights=latest", "seed=0,1"], multirun=True)
    in_process("resume", "latest", "seed=2")  # The sweep itself is the latest by now.
    assert record_of(sweep.dir / "2")["settings"]["weights"] == str(trained.dir)
    assert runner.build(TRAINED["layers"], (1, 8, 8, 1), weights="latest")  # Nor has the sweep any weights.
    assert runner.load("latest/1").dir == sweep.dir / "1" and runner.load("latest/latest").dir == sweep.dir / "2"
    lines = [line.split() for line in in_process("ls").stdout.splitlines()]
    assert [Path(line[0].strip("'")).absolute() for line in (*lines[:2], lines[3])] == [
        sweep.dir,
        evaluated.dir,
        trained.dir,
    ]
    assert lines[0][2:5] == ["completed", "3", "jobs"] and lines[3][3] == "test_accuracy"
    monkeypatch.setenv("COLUMNS", "50")
    assert {cell_len(line) for line in in_process("ls").stdout.splitlines()} == {50}
    shutil.copytree(trained.dir, "latest")
    assert runner.load("latest").dir == Path("latest").absolute()


def test_ls_tells_runs_that_were_killed_or_damaged(make_run):
    make_run("killed", status="running")
    whole = (make_run("cut") / "result.json").read_bytes()
    Path("outputs/cut/result.json").write_bytes(whole[:-50])
    (make_run("foreign") / "result.json").write_text('{"started": "2020-01-01", "status": "completed", "metrics": 3}')
    statuses = {line.split()[0]: line.split()[2] for line in in_process("ls").stdout.splitlines()}
    assert statuses == {"outputs/killed": "interrupted", "outputs/cut": "damaged", "outputs/foreign": "damaged"}


def test_compare_stays_narrow_over_unrelated_runs_and_gives_any_column(make_run):
    for index in range(20):
        make_run(f"r{index:02}", index / 20, **{f"layer{index}.field{n}": n for n in range(9)})
    printed = in_process("compare", "outputs").stdout
    assert max(map(len, printed.splitlines())) < 130 and "180 settings differ" in printed
    chosen = in_process("compare", "outputs", "--columns", "test_*,layer1.field2", "--json", "--top", 2).stdout
    assert json.loads(chosen)[1] == {"run": "r01", "test_accuracy": 0.05, "layer1.field2": 2}
    assert json.loads(in_process("compare", "outputs", "--json").stdout)[3]["layer3.field8"] == 8
    assert "did you mean test_accuracy" in refusal("compare", "outputs", "--columns", "test_acuracy")


def test_a_gate_passes_only_on_values_that_it_could_judge(make_run):
    good, poor, blank = make_run("a", 0.95), make_run("b", 0.85), make_run("c")
    failed = make_run("d", 0.99, status="failed")
    gate = ["--fail-on", "test_accuracy<0.9"]
    in_process("compare", good, *gate)
    in_process("compare", good, poor, "--fail-on", "output_gap>0", "--fail-on", "status!=completed")
    for other, reason in ((poor, "has test_accuracy 0.85"), (blank, "has no test_accuracy"), (failed, "is failed")):
        assert reason in in_process("compare", good, other, *gate, "--top", 1, code=1).stderr
    old, *new = (make_run(name, swept={"seed": seed}) for name, seed in (("old/0", 0), ("new/0", 0), ("new/1", 1)))
    in_process("compare", old, new[0], "--fail-on", "differs")
    for lacking_a_baseline in ([good], [old, *new]):
        in_process("compare", *lacking_a_baseline, "--fail-on", "differs", code=1)
        in_process("compare", *lacking_a_baseline, "--fail-on", "output_gap>0.1", code=1)
    for mistake in (
        "test_acuracy<0.9",
        "test_accuracy<0,9",
        "test_accuracy<nan",
        "test_accuracy=<0.9",
        "dtype>3",
        "slow",
    ):
        assert "--fail-on" in refusal("compare", good, "--fail-on", mistake)


@pytest.mark.parametrize("seed", range(3))
def test_table_agrees_with_scipys_paired_interval(make_run, seed):
    rng = np.random.default_rng(seed)
    count = int(rng.integers(3, 8))
    scores = {kind: rng.normal(0.9, 0.02, count) for kind in ("max", "avg")}
    for kind, values in scores.items():
        for index in rng.permutation(count).tolist():
            status = "failed" if (kind, index) == ("avg", 0) else "completed"
            make_run(f"{rng.random()}", values[index], status=status, seed=index, **{"pool1.kind": kind})
    rows = {row["pool1.kind"]: row for row in table("outputs", "--baseline", "max")}
    paired = scipy.stats.ttest_rel(scores["avg"][1:], scores["max"][1:]).confidence_interval()
    alone = scipy.stats.ttest_1samp(scores["max"], 0).confidence_interval()
    for row, name, interval in (
        (rows["avg"], "test_accuracy_difference", paired),
        (rows["max"], "test_accuracy", alone),
    ):
        assert [float(row[f"{name}_{end}"]) for end in ("low", "high")] == pytest.approx(interval, rel=1e-9)
    assert (rows["max"]["n"], rows["avg"]["n"], rows["avg"]["test_accuracy_pairs"]) == (
        f"{count}",
        *[f"{count - 1}"] * 2,
    )
    middle, margin = np.mean(paired), (paired.high - paired.low) / 2
    assert f"{middle:+.4f} ± {margin:.4f} |" in in_process("table", "outputs", "--baseline", "pool1.kind=max").stdout


def test_only_seeds_are_averaged_and_each_setting_meets_its_own_baseline(make_run):
    for kind, rate, seed in np.ndindex(2, 2, 2):
        swept, score = {"set.pool.kind": ["max", "avg"][kind]}, kind * (1 + rate) + seed
        make_run(f"{kind}{rate}{seed}", score, swept=swept, seed=seed, **{"train.lr": rate})
    rows = table("outputs", "outputs/000", "--baseline", "pool.kind=max")
    assert [(row["set.pool.kind"], row["train.lr"], row["n"], row["test_accuracy_difference"]) for row in rows] == [
        ("max", "0", "2", ""),
        ("max", "1", "2", ""),
        ("avg", "0", "2", "1.0"),
        ("avg", "1", "2", "2.0"),
    ]
    one = table("outputs", "--baseline", "pool.kind=avg, train.lr=1", "--where", "seed=0")
    assert [row["test_accuracy_difference"] for row in one] == ["-2.0", "-2.0", "-1.0", ""]
    assert "no setting is called 'l2'" in refusal("table", "outputs", "--baseline", "l2")
    assert "did you mean test_accuracy" in refusal("table", "outputs", "--metric", "accuracy")


def test_a_setting_that_follows_the_seed_splits_no_sweep_and_pools_no_two():
    first, second = (
        runner.run(TINY, [f"input.mean='${{seed}} + {offset}'", "seed=0,1"], multirun=True).dir for offset in (1, 5)
    )
    assert [row["n"] for row in table(first)] == ["2"]
    assert [(row["folder"], row["n"]) for row in table(first, second)] == [
        (f"run/{one.name}", "2") for one in (first, second)
    ]


def test_runs_on_a_file_that_was_edited_in_between_are_not_averaged():
    for seed, value in enumerate((1, 1, 2)):
        np.save("x.npy", np.full((2, 2), value))
        runner.run(TINY, ["input.source=x.npy", f"seed={seed}"])
    assert sorted((row["n"], row["output_mean_mean"]) for row in table("outputs")) == [("1", "2.0"), ("2", "1.0")]


def test_the_winner_follows_the_metrics_direction():
    rows = [
        {"status": "completed", "k": k, "seed": s, "test_rmse": k + s / 9, "test_psnr": k * s}
        for k, s in np.ndindex(2, 3)
    ]
    for metric, name, is_clear in (("test_rmse", "k=0", True), ("test_psnr", "k=1", False)):
        best, second = best_first(settings_of(rows, ["k", "seed"]), metric)
        assert (best.name, best.difference(second, metric).excludes_zero) == (name, is_clear)


@pytest.fixture
def hostile_runs(make_run):
    for (index, label), seed in zip(list(enumerate(HOSTILE)) * 2, [0] * 4 + [1] * 4, strict=True):
        make_run(f"{index}{seed}", index / 9 + seed**index, swept={"label": label}, seed=seed)


def markdown_cells(text):
    tokens = MarkdownIt("gfm-like", {"linkify": False}).parse(text)
    cells = [tokens[index + 1] for index, token in enumerate(tokens) if token.type == "td_open"]
    assert all(child.type == "text" for cell in cells for child in cell.children)
    return ["".join(child.content for child in cell.children) for cell in cells]


def test_labels_stay_text_in_markdown_and_csv(hostile_runs):
    cells = markdown_cells(in_process("table", "outputs", "--baseline", HOSTILE[2]).stdout)
    assert cells[::4] == [label.replace("\n", " ").replace("\x1b", r"\x1b") for label in HOSTILE]
    assert [row["label"] for row in table("outputs")] == [*HOSTILE[:2], f"'{HOSTILE[2]}", HOSTILE[3]]
    rng = np.random.default_rng(0)
    texts = ["".join(rng.choice(list("\\`*_[]()<>|&;#!~$:/ab1-"), 8)) for _ in range(300)]
    assert markdown_cells(markdown_table([["x"], *([markdown_text(text)] for text in texts)], 1)) == texts


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_the_latex_compiles_with_labels_as_text(hostile_runs, make_run):
    every = "".join(map(chr, [*range(32, 0x250), *range(0x370, 0x400), *range(0x2010, 0x2030)]))
    for index in range(0, len(every), 30):
        make_run(f"all{index}", -1.0, swept={"label": every[index : index + 30]})
    Path("t.tex").write_text(in_process("table", "outputs", "--format", "latex", "--baseline", HOSTILE[0]).stdout)
    document = r"\documentclass{article}\showoutput\begin{document}\input{t}\end{document}"
    Path("paper.tex").write_text(document)
    done = subprocess.run(["pdflatex", "-interaction=nonstopmode", "paper"], capture_output=True, errors="replace")
    assert done.returncode == 0 and Path("paper.pdf").stat().st_size, done.stdout[-2000:]
    log = Path("paper.log").read_text(errors="replace")
    glyphs = "".join(line.split()[-1] for line in log.splitlines() if "\\OT1/cmr/m/n/10 " in line and line[0] == ".")
    assert "Missing character" not in log and "inputmissing50%&" in glyphs and "(U+6C60)" in glyphs
