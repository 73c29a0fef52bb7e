"""Comparing runs: what differs in their settings, their outputs and their speed."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from runner.record.conditions import require_column, rows_where
from runner.record.fields import Timings
from runner.record.record import Record
from runner.record.results import Row, flat_row, records_in
from runner.record.tables import columns
from runner.record.wording import plain_setting

VERDICT_COLUMNS = ("time_ratio", "time", "output", "output_gap", "output_reason")  # A baseline has no verdict.


class Verdict(NamedTuple):
    word: Literal["identical", "close", "differs", "cannot tell"]
    reason: str = ""
    gap: float | None = None  # The largest, as a share of the baseline's largest value.


Saved = tuple[Path, Record]
Judge = Callable[[Saved, Saved], Verdict]  # Of a run's output against its baseline's.


@dataclass(frozen=True)
class _Run:
    source: int  # Which of the given folders holds it.
    folder: Path
    record: Record
    row: Row


def compare(folders: Sequence[Path], where: Sequence[str], margin: float, judge: Judge) -> tuple[list[Row], list[str]]:
    """A row for each run, with its `time` and `output` verdicts; and the keys whose values differ between runs.

    The baseline is the first run or, for a job of a later sweep, the first folder's job with the same swept values.
    """
    runs = []
    for source, root in enumerate(folders):
        runs += [_Run(source, folder, record, flat_row(folder, record)) for folder, record in records_in(root)]
    for run in runs:
        run.row.update(ms_per_example=_ms_per_example(run.record), overrides=run.record["overrides"])
    kept = set(map(id, rows_where([run.row for run in runs], where)))
    runs = [run for run in runs if id(run.row) in kept]
    twins = {_swept(run): run for run in reversed(runs) if run.source == runs[0].source}
    is_paired = any(run.source != runs[0].source and run.record["swept"] and _swept(run) in twins for run in runs)
    first = next((run for run in runs if run.record["status"] == "completed"), runs[0])
    for run in runs:
        baseline = twins.get(_swept(run)) if is_paired else first
        run.row.update(_verdicts(run, baseline, margin, judge) if baseline else {})
    return [run.row for run in runs], _differing_keys(runs)


def timing_verdict(ours: Timings, theirs: Timings, margin: float) -> str:
    """Of the time per example. The medians' intervals must be over `margin` apart: processes differ by themselves."""
    if not (interval := ours["ci95_ms"]) or not (baseline := theirs["ci95_ms"]):
        return "too few samples"
    low, high = (end * theirs["batch_shape"][0] / ours["batch_shape"][0] for end in interval)
    if low > baseline[1] * (1 + margin):
        return "slower"
    return "faster" if high * (1 + margin) < baseline[0] else "within noise"


def sort_rows(rows: list[Row], key: str, *, descending: bool) -> list[Row]:
    """Runs without the key come last."""
    require_column(key, columns(rows), "--sort")
    having = [row for row in rows if row.get(key) is not None]
    is_numeric = all(isinstance(row[key], int | float) for row in having)
    having.sort(key=lambda row: row[key] if is_numeric else str(row[key]), reverse=descending)
    return having + [row for row in rows if row.get(key) is None]


def _ms_per_example(record: Record) -> float | None:
    timing = record["timing"]
    return median / timing["batch_shape"][0] if timing and (median := timing.get("median_ms")) else None


def _verdicts(run: _Run, baseline: _Run, margin: float, judge: Judge) -> Row:
    if run is baseline:
        return {"time": "baseline"}
    if not run.record["status"] == baseline.record["status"] == "completed":
        return {}
    output = judge((run.folder, run.record), (baseline.folder, baseline.record))
    ours, theirs = run.row["ms_per_example"], baseline.row["ms_per_example"]
    return {
        "time_ratio": ours / theirs if ours and theirs else None,
        "time": timing_verdict(run.record["timing"], baseline.record["timing"], margin),
        "output": output.word,
        "output_gap": 0.0 if output.word == "identical" else output.gap,
        "output_reason": output.reason,
    }


def _swept(run: _Run) -> str:
    return json.dumps(run.record["swept"], sort_keys=True)


def _differing_keys(runs: Sequence[_Run]) -> list[str]:
    """Leaves out a setting that merely follows a swept key, as conv1.mode follows set.conv.mode."""
    started = [run for run in runs if run.record.get("env")] or runs
    swept = columns([run.record["swept"] or {} for run in runs])
    settings = columns([run.record.get("settings", {}) for run in started])
    env = [f"env.{key}" for key in columns([run.record.get("env") or {} for run in started])]
    values = {
        key: [repr(plain_setting(key, run.row.get(key))) for run in started]
        for key in dict.fromkeys([*swept, *settings, *env])
    }
    counts = {key: len(set(column)) for key, column in values.items()}

    def follows_the_sweep(key: str) -> bool:
        # Equal swept values that always come with equal values of `key` explain all its differences.
        combinations = list(zip(*(values[by] for by in swept), strict=True))
        return bool(swept) and len(set(zip(combinations, values[key], strict=True))) == len(set(combinations))

    return [key for key, count in counts.items() if count > 1 and (key in swept or not follows_the_sweep(key))]
