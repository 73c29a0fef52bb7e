"""A sweep's `results.csv` and `summary.csv`, rebuilt from its jobs' records."""

import json
import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import TYPE_CHECKING

from runner.atomic import write_atomic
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
    for index, (_, record) in enumerate(sweep.records()):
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


def grouped(rows: Sequence[Row], keys: Sequence[str]) -> list[list[Row]]:
    """The rows that agree on `keys`, in the order of the sweep."""
    groups = defaultdict(list)
    for row in rows:
        groups[json.dumps([row[key] for key in keys])].append(row)
    return list(groups.values())


def search_results(sweep: SweepFolder, tables: Tables) -> Iterator[tuple["Search", list[Row], Row]]:
    """Each search that has any result, its scored trials, and the best of them."""
    for _, search, jobs in sweep.searches():
        listed = tables.results[jobs.start : jobs.stop]
        if trials := [row for row in listed if row["status"] == "completed" and is_number(row.get(search.metric))]:
            yield search, trials, (max if search.maximize else min)(trials, key=itemgetter(search.metric))


def summarise(rows: Sequence[Row], keys: Sequence[str]) -> list[Row]:
    """A row for each combination of the keys other than `seed`. `n` counts the completed jobs."""
    others = [key for key in keys if key != "seed"]
    averaged = [key for key in columns(rows) if key not in (*keys, *_NOT_AVERAGED)]
    summary = []
    for members in grouped(rows, others):
        completed = [row for row in members if row["status"] == "completed"]
        failures = sum(row["status"] == "failed" for row in members)
        line = {key: members[0][key] for key in others} | {"n": len(completed), "failures": failures}
        for key in averaged:
            if values := [row[key] for row in completed if is_number(row.get(key))]:
                line |= dict(zip((f"{key}_mean", f"{key}_low", f"{key}_high"), mean_interval(values), strict=True))
        summary.append(line)
    return summary


def mean_interval(values: Sequence[float]) -> tuple[float, float | None, float | None]:
    """The mean and Student's 95% interval for it, which one value does not give."""
    mean, n = statistics.fmean(values), len(values)
    if n < 2:
        return mean, None, None
    from scipy.special import stdtrit

    deviation = math.sqrt(math.fsum((value - mean) ** 2 for value in values) / (n - 1))
    reach = float(stdtrit(n - 1, 0.975)) * deviation / math.sqrt(n)
    return mean, mean - reach, mean + reach
