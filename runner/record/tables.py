"""A sweep's `results.csv` and `summary.csv`, rebuilt from its jobs' records."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import TYPE_CHECKING

from runner.atomic import write_atomic
from runner.record.estimates import having, settings_of
from runner.record.results import Row, measures
from runner.record.spreadsheet import csv_text
from runner.record.sweep_folder import SweepFolder
from runner.record.wording import is_number

if TYPE_CHECKING:
    from runner.config.sweep import Search

RESULTS = "results.csv"
SUMMARY = "summary.csv"
_NOT_AVERAGED = ("job", "ci95_low_ms", "ci95_high_ms", "compile_ms", "train_compile_ms")


@dataclass(frozen=True)
class Tables:
    keys: list[str]  # The swept ones.
    results: list[Row]
    summary: list[Row]  # Empty unless `seed` is swept.


def sweep_tables(sweep: SweepFolder) -> Tables:
    keys: dict[str, None] = {}
    found = []
    for index, (_, record) in zip(sweep.order, sweep.records(), strict=True):
        keys |= dict.fromkeys(record["swept"])
        rest = {"status": record["status"], **measures(record), "error": record.get("error")}
        found.append((index, record["swept"], rest))
    rows = [{"job": index, **{key: swept.get(key) for key in keys}, **rest} for index, swept, rest in found]
    return Tables(list(keys), rows, summarise(rows, list(keys)) if "seed" in keys else [])


def write_tables(sweep: SweepFolder) -> Tables:
    tables = sweep_tables(sweep)
    for name, rows in ((RESULTS, tables.results), (SUMMARY, tables.summary)):
        if rows:
            names = columns(rows)
            write_atomic(sweep.path / name, csv_text([names, *([row.get(key) for key in names] for row in rows)]))
    return tables


def columns(rows: Sequence[Iterable[str]]) -> list[str]:
    return sorted({key: None for row in rows for key in row}, key=lambda key: key == "error")


def search_results(sweep: SweepFolder, tables: Tables) -> Iterator[tuple["Search", list[Row], Row]]:
    """Each search that has any result, its scored trials, and the best of them."""
    for _, search, jobs in sweep.searches():
        listed = tables.results[jobs.start : jobs.stop]
        if trials := [row for row in listed if row["status"] == "completed" and is_number(row.get(search.metric))]:
            yield search, trials, (max if search.maximize else min)(trials, key=itemgetter(search.metric))


def summarise(rows: Sequence[Row], keys: Sequence[str]) -> list[Row]:
    """A row for each combination of the keys other than `seed`. `n` counts the completed jobs."""
    averaged = [key for key in columns(rows) if key not in (*keys, *_NOT_AVERAGED)]
    summary = []
    for setting in settings_of(rows, keys):
        failures = sum(row["status"] == "failed" for row in setting.rows)
        line = setting.values | {"n": len(having(setting.rows)), "failures": failures}
        for key in averaged:
            if found := setting.estimate(key):
                line |= {f"{key}_mean": found.mean, f"{key}_low": found.low, f"{key}_high": found.high}
        summary.append(line)
    return summary
