"""What the terminal shows of a sweep."""

import json
from collections import Counter
from collections.abc import Sequence

from runner.cli.text import labelled, show, table
from runner.config.overrides import spell_overrides
from runner.record.estimates import deciding_metric
from runner.record.results import Row
from runner.record.sweep_folder import SweepFolder
from runner.record.tables import Tables, columns, search_results
from runner.record.wording import shown, two_digits
from runner.report.answer import answer
from runner.report.study import Study
from runner.sweep.validation import Plan
from runner.tasks.metrics import SPLITS, describe, leading_keys

_MOST_ROWS = 100
_MOST_ERRORS = 10
# For a terminal's width. The files hold every column.
_TRAINED = ("params", "flops", "median_ms", "train_s", "grad_ratio")
_UNTRAINED = ("output_shape", "flops", "compile_ms", "median_ms", "ci95_low_ms", "ci95_high_ms", "backward_ms")


def _worth_showing(rows: Sequence[Row]) -> list[str]:
    """The measures worth a column: those that some row has."""
    is_trained = any(row.get("train_s") is not None for row in rows)
    wanted = [
        *(_TRAINED if is_trained else (*_UNTRAINED, "output_mean", "output_std")),
        *leading_keys(rows, "mean_val_", *SPLITS),
    ]
    return [key for key in wanted if any(row.get(key) is not None for row in rows)]


def show_plan(plan: Plan, first_job: int = 0) -> None:
    swept = [json.loads(spec)["swept"] for spec in plan.specs]
    keys = columns(swept)
    shapes = [plan.misfits.get(index, "ok") for index in range(len(swept))]
    rows = [[first_job + i, *(values.get(key) for key in keys), shapes[i]] for i, values in enumerate(swept)]
    if rows:
        show(table(["job", *keys, "shapes"], rows), "")
    for point in plan.searches:
        assert point.search
        at = spell_overrides(point.swept or {})
        goal = f"{'maximize' if point.search.maximize else 'minimize'} {point.search.metric}"
        show(f"{point.search.trials} trials to {goal} over {', '.join(point.search.space)} {at}".rstrip())
    show(f"{plan.jobs:,} jobs" + (f", of which {len(plan.misfits):,} will fail" if plan.misfits else ""))


def show_tables(sweep: SweepFolder, tables: Tables) -> None:
    measures = _worth_showing(tables.results)
    _show_rows(["job", *tables.keys, "status", *measures], tables.results, "results.csv")
    if tables.summary:
        averaged = [key for key in measures if any(f"{key}_mean" in row for row in tables.summary)]
        averaged = [key for key in averaged if key not in ("params", "flops")]
        rows = [row | {key: _mean_and_margin(row, key) for key in averaged} for row in tables.summary]
        show("over seeds: the mean +- half the width of its 95% interval")
        _show_rows([*(key for key in tables.keys if key != "seed"), "n", "failures", *averaged], rows, "summary.csv")
    failed = [row for row in tables.results if row["error"]]
    for row in failed[:_MOST_ERRORS]:
        show(f"job {row['job']} failed: {row['error']}")
    for search, _, best in search_results(sweep, tables):
        values = spell_overrides({key: best[key] for key in tables.keys})
        show(labelled("best", f"job {best['job']}, {search.metric} {shown(best[search.metric])}: {values}"))
    if tables.summary and not sweep.header["searches"] and describe(deciding_metric(tables.results) or ""):
        _show_answer(Study(sweep, tables))
    counts = Counter(row["status"] for row in tables.results)
    show(labelled("jobs", ", ".join(f"{count:,} {status}" for status, count in counts.items())))


def _show_answer(study: Study) -> None:
    if study.ranked[1:] and (found := answer(study)):
        show(labelled("best", found.headline), *(labelled("", line) for line in found.details))


def _show_rows(names: Sequence[str], rows: Sequence[Row], file: str) -> None:
    show(table(names, ([row.get(name) for name in names] for row in rows[:_MOST_ROWS])))
    show(*[f"and {len(rows) - _MOST_ROWS:,} more in {file}"] * (len(rows) > _MOST_ROWS), "")


def _mean_and_margin(row: Row, key: str) -> str:
    mean, high = row.get(f"{key}_mean"), row.get(f"{key}_high")
    return shown(mean) if mean is None or high is None else f"{shown(mean)} +-{shown(two_digits(high - mean))}"
