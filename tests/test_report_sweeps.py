"""What the page of a sweep answers, and what its figures show."""

import itertools
import re
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
from commands import QUICK
from report_folders import CONV, TRAINING, invented_sweep, report_of, text_of
from scipy import stats

import runner
from runner.record.estimates import Estimate
from runner.record.sweep_folder import SweepFolder
from runner.report.answer import answer
from runner.report.figures import report_style
from runner.report.page import make_report
from runner.report.study import Study
from runner.report.sweep_charts import metric_against_key, pareto_front, ranking, score_against_time
from runner.report.text import margin


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    return runner.run(TRAINING, [*QUICK, f"out={tmp_path_factory.mktemp('job')}"]).dir


def study_of(job, scores, metric="test_accuracy", name="sweep"):
    """`scores` has each kind's, by seed."""
    jobs = [
        ({"kind": kind, "seed": seed}, {metric: value})
        for kind, values in scores.items()
        for seed, value in enumerate(values)
    ]
    return Study(SweepFolder(invented_sweep(name, job, jobs)))


def test_the_answer_is_the_paired_difference(job):
    # The seeds differ by far more than the settings, so only pairing tells them apart.
    best, second = [0.61, 0.72, 0.815, 0.93], [0.6, 0.7, 0.8, 0.91]
    found = answer(study_of(job, {"second": second, "best": best, "poor": [0.5, 0.61, 0.7, 0.8]}))
    low, high = stats.ttest_rel(best, second).confidence_interval()
    assert found.headline == "kind=best has the highest test accuracy: 76.88%, as the mean over 4 seeds."
    assert found.details == [
        f"It is 1.6 points ahead of kind=second (95% interval {100 * low:.2g} to {100 * high:.2g} points, "
        "paired over 4 seeds).",
        "The seeds tell it from every other setting.",
    ]
    assert found.is_clear and not found.more_seeds


@pytest.mark.parametrize(
    ("scores", "said"),
    [
        ({"a": [0.9, 0.8], "b": [0.8, 0.85]}, "The seeds cannot tell it from kind=b."),
        ({"a": [0.9, 0.8, 0.7], "b": [0.89, 0.79, 0.69], "c": [0.2, 0.95, 0.9]}, "cannot tell it from kind=c."),
        ({"a": [0.9, 0.8], "b": [0.9, 0.8]}, "It ties with kind=b."),
        ({"a": [0.9], "b": [0.8]}, "It is 10 points ahead of kind=b. Each setting ran with one seed"),
        ({"a": [0.7, 0.6, 0.99], "b": [0.72, 0.63, None]}, "both have, kind=b leads by 2.5 points"),
        ({"a": [0.9, 0.8], "b": [None, None]}, "Only kind=a has a result. This leaves out 2 of 4 jobs"),
        ({"a": [0.9, 0.8]}, "85.00%, as the mean over 2 seeds (95% interval 21.47% to 100.00%)"),
    ],
)
def test_the_answer_claims_no_more_than_the_seeds_show(job, scores, said):
    found = answer(study_of(job, scores))
    assert said in " ".join([found.headline, *found.details])
    assert not found.is_clear
    assert (found.more_seeds or "").startswith("python -m runner resume sweep 'seed=range(") == (
        "has the" in found.headline
    )


def test_without_a_score_time_decides_and_across_batch_sizes_throughput():
    real = runner.run("textbook", QUICK).dir
    found = answer(study_of(real, {"a": [3, 4.1], "b": [1, 2]}, "median_ms"))
    assert found.headline.startswith("kind=b has the lowest median time for a batch of 1: 1.5 ms")
    assert found.details[0].startswith("It is 2 ms ahead of kind=a (95% interval 1.4 ms to 2.7 ms")
    timings = [
        {"batch_shape": [n, 5, 5, 1], "median_ms": ms, "examples_per_s": 1e3 * n / ms} for n, ms in ((1, 1), (8, 2))
    ]
    study = Study(
        SweepFolder(invented_sweep("batches", real, [({"n": one["batch_shape"][0]}, one) for one in timings]))
    )
    assert answer(study).headline == "n=8 has the highest throughput: 4,000 examples/s."
    assert "batch" in study.columns


def test_cases_are_one_column_and_a_few_figures_that_name_them(job):
    cases = [{"kind": "max", "size": 2}, {"kind": "avg", "stride": 1, "mode": "same"}, {"ceil": True, "padding": 1}]
    jobs = [
        (
            {f"set.pool.{key}": value for key, value in case.items()} | {"vars.same": 1, "seed": seed},
            {"test_accuracy": 0.5 + index / 9 + seed / 50, "median_ms": index + 1, "train_s": 3 - index + seed},
        )
        for (index, case), seed in itertools.product(enumerate(cases), range(2))
    ]
    report = make_report(invented_sweep("sweep", job, jobs))
    text, figures = text_of(report), {picture.file: picture.content for picture in report.pictures}
    assert re.findall(r'<th data-key="(.*?)"', text.partition('id="jobs"')[2])[:4] == ["job", "label", "seed", "status"]
    assert len(figures) <= 12 and "not set" not in text
    names = {"pool: kind=max, size=2", "pool: kind=avg, stride=1, mode=same", "pool: ceil=true, padding=1"}
    for figure in ("pareto-median_ms.svg", "learning-curves.svg"):
        assert names <= set(ElementTree.fromstring(figures[figure]).itertext())
    assert "repeat job 4, of the leading setting" in text and "rerun sweep/4<" in text


def test_a_full_grid_keeps_its_keys_and_charts_stay_few(job):
    keys = [f"vars.{letter}" for letter in "abcde"]
    grid = itertools.product([1, 2], repeat=5)
    jobs = [(dict(zip(keys, values, strict=True)), {"test_accuracy": sum(values) / 10}) for values in grid]
    study = Study(SweepFolder(invented_sweep("sweep", job, jobs)))
    assert study.keys == keys
    with report_style():
        legend = score_against_time(study.settings, "test_accuracy", "median_ms").legends[0]
    assert [text.get_text() for text in legend.texts] == ["2, 2, 2, 2, 2", "Pareto front", "other settings"]


def test_axes_end_where_their_metric_does(job):
    study = study_of(job, {1: [0.1, 0.9], 2: [0.2, 1.0]})
    with report_style():
        upright = metric_against_key(study.rows, "test_accuracy", "kind", [])[0].axes[0].get_ylim()
        sideways = ranking(study.ranked, "test_accuracy").axes[0].get_xlim()
        front = score_against_time(study.settings, "test_accuracy", "train_s").axes[0].get_ylim()
    np.testing.assert_allclose([upright, sideways, front], [(0, 1)] * 3, atol=0.03)


def test_rounding_is_not_an_interval():
    margins = {0: "", 3.3e-16: "", 0.0123: "±0.012", 1234: "±1,200"}
    assert {reach: margin(Estimate(0.9, 0.9 - reach, 0.9 + reach, 3)) for reach in margins} == margins


def test_the_pareto_front():
    assert pareto_front([(3, 0.9), (1, 0.5), (2, 0.4), (1, 0.6), (4, 0.9), (5, 0.95)]) == [3, 0, 5]


def test_a_sweep_with_finished_failed_and_pending_jobs():
    grid = {"set.dense.units": [10, 3], "train.lr": [0.001, 0.1], "seed": [0, 1]}
    folder = runner.run(TRAINING | {"sweep": {"grid": grid}}, [*QUICK, "train.validation=0"]).dir
    shutil.rmtree(folder / "3")
    text, figures = report_of(folder)
    assert {"test_accuracy-by-train.lr.svg", "pareto-median_ms.svg", "learning-curves.svg", "output-2.svg"} <= figures
    assert re.findall(r'status \w+">(.*?)<', text.partition("</h1>")[0]) == ["4 of 8 failed", "unfinished"]
    assert all(f">{status}<" in text for status in ("completed", "failed", "pending"))
    assert f"python -m runner resume {folder.name}<" in text
    assert "its 3 outputs stand for labels" in report_of(folder / "4")[0]
    for job in "012":
        shutil.rmtree(folder / job)
    assert report_of(folder)[1] == set()


def test_a_search():
    pytest.importorskip("optuna")
    space = {"set.activation.slope": {"low": 0.1, "high": 0.9}}
    search = {"metric": "output_mean", "direction": "maximize", "trials": 3, "space": space}
    config = {"input": {"source": [[-1]]}, "layers": [{"type": "activation", "fn": "leaky_relu"}]}
    result = runner.run(config | {"sweep": {"search": search}}, QUICK)
    text, figures = report_of(result.dir)
    assert {"search.svg", "output_mean-by-set.activation.slope.svg"} <= figures
    means = [row["output_mean"] for row in result.rows]
    assert f"The best is job {np.argmax(means)}," in text
    assert f"has the highest output mean: {max(means):.4g}." in text


@pytest.mark.parametrize(("layout", "shape"), [("w", [40]), ("dhw", [6, 8, 8])])
def test_a_sweep_of_signals_or_volumes(layout, shape):
    config = {"input": {"source": "random", "shape": shape, "layout": layout}, "layers": [CONV]}
    text, figures = report_of(runner.run(config | {"sweep": {"grid": {"set.conv.size": [1, 3]}}}, QUICK).dir)
    assert {"output-0.png", "output-1.png"} <= figures
    assert ("4x6x6x2, the first channel, slices 0, 2, 3 from" in text) == (layout == "dhw")
