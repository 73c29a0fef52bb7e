"""`compare`."""

import argparse
import fnmatch
import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from runner.cli.options import add_allow_import, add_folders, add_top, add_where, comma_separated
from runner.cli.text import cut, show, table
from runner.errors import ConfigError, RunError
from runner.job.verdict import output_verdict
from runner.layers.registry import imports_allowed
from runner.record.comparison import VERDICT_COLUMNS, compare, sort_rows
from runner.record.conditions import Condition, require_column
from runner.record.record import strict_json
from runner.record.results import Row
from runner.record.spreadsheet import csv_text
from runner.record.tables import columns
from runner.record.wording import is_number, shown
from runner.runtime.job_cache import JobCache
from runner.tasks.metrics import SPLITS, leading_keys

_MEASURES = ("median_ms", "time_ratio", "time", "output", "output_gap")
# The column that each judges, and the verdicts that pass.
_VERDICT_GATES: dict[str, tuple[str, Sequence[str] | None]] = {
    "slower": ("time", ("within noise", "faster")),
    "differs": ("output", ("identical", "close")),
}
_MOST_KEYS = 8  # With more settings that differ, the terminal shows the runs' overrides in their place.
_WIDEST_CELL = 60


def compare_runs(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> int:
    """Show the runs in one or more folders side by side. The first is the baseline; two sweeps pair up job by job."""
    options = _read_options(parser, arguments)
    with imports_allowed(options.allow_import):
        rows, keys = compare(options.folders, options.where, options.margin, partial(output_verdict, cache=JobCache()))
    root = os.path.commonpath([Path(row["dir"]).absolute().parent for row in rows])
    rows = [{"run": os.path.relpath(row["dir"], root), **row} for row in rows]
    rows = sort_rows(rows, options.sort, descending=options.descending) if options.sort else rows
    failures = list(filter(None, [_judge(gate, rows) for gate in options.fail_on]))
    chosen, listed = _chosen_columns(options.columns, rows), rows[: options.top]
    if options.json:
        lines = (strict_json({name: row.get(name) for name in chosen} or row) for row in listed)
        print("[\n" + ",\n".join(lines) + "\n]")
    elif options.csv:
        names = chosen or _usual_columns(rows, keys, options.sort)
        print(csv_text([names, *([row.get(name) for name in names] for row in listed)]), end="")
    elif chosen:
        show(table(chosen, ([row.get(name) for name in chosen] for row in listed)))
    else:
        _show_overview(rows, listed, keys, options.sort)
    if failures:
        raise RunError("; ".join(failures))
    return 0


def _read_options(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> argparse.Namespace:
    add_folders(parser)
    add_where(parser)
    explanation = "show these columns; * matches any text, as in 'train.*,test_accuracy'"
    parser.add_argument("--columns", action="extend", type=comma_separated, metavar="A,B", help=explanation)
    parser.add_argument("--sort", metavar="KEY")
    parser.add_argument("--descending", action="store_true")
    add_top(parser)
    parser.add_argument("--margin", type=float, default=0.1, help="the share by which timings may differ (default 0.1)")
    explanation = "exit 1 if a run is slower, differs, or meets a condition such as 'test_accuracy<0.9'"
    parser.add_argument("--fail-on", action="append", default=[], metavar="GATE", help=explanation)
    formats = parser.add_mutually_exclusive_group()
    formats.add_argument("--csv", action="store_true", help="print CSV")
    formats.add_argument("--json", action="store_true", help="print a JSON list, with every column of each run")
    add_allow_import(parser)
    return parser.parse_intermixed_args(arguments)


def _chosen_columns(patterns: Sequence[str] | None, rows: Sequence[Row]) -> list[str]:
    known, chosen = columns(rows), []
    for pattern in patterns or ():
        if not (matching := fnmatch.filter(known, pattern)):
            require_column(pattern, known, "--columns")
        chosen += matching or [pattern]
    return list(dict.fromkeys(["run", *chosen])) if chosen else []


def _usual_columns(
    rows: Sequence[Row], keys: Sequence[str], sort: str | None, splits: Sequence[str] = SPLITS
) -> list[str]:
    wanted = ("output_shape", *leading_keys(rows, *splits), *_MEASURES, sort)
    measures = [key for key in wanted if key and any(row.get(key) is not None for row in rows)]
    # The batch's time alone would mislead where batches differ.
    if len({round(row["median_ms"] / row["ms_per_example"]) for row in rows if row["ms_per_example"]}) > 1:
        measures.insert(measures.index("median_ms") + 1, "ms_per_example")
    return list(dict.fromkeys(["run", *keys, "status", *measures]))


def _show_overview(rows: Sequence[Row], listed: Sequence[Row], keys: Sequence[str], sort: str | None) -> None:
    notes = [f"cannot tell: {row['output_reason']}" for row in rows if row.get("output") == "cannot tell"]
    names = _usual_columns(rows, keys, sort)
    if len(keys) > _MOST_KEYS:
        common = set.intersection(*(set(row["overrides"]) for row in rows))
        listed = [row | {"overrides": " ".join(t for t in row["overrides"] if t not in common)} for row in listed]
        hidden = {"output_gap", "output_shape"} - {sort}
        names = [name for name in _usual_columns(rows, [], sort, ["test_"]) if name not in hidden] + ["overrides"]
        notes.append(f"{len(keys):,} settings differ; choose some with --columns, or see all with --csv or --json")
    cells = ([row["run"], *(_brief(row.get(name)) for name in names[1:])] for row in listed)
    show(table(names, cells), *dict.fromkeys(notes))


def _brief(value: object) -> object:
    return value if value is None or is_number(value) else cut(shown(value), _WIDEST_CELL, middle=True)


def _judge(gate: str, rows: Sequence[Row]) -> str | None:
    """What stops the gate from passing. It never passes on a run that could not be judged."""
    if gate in _VERDICT_GATES:
        column, passing = _VERDICT_GATES[gate]
        condition = Condition(column, "=", gate)
    elif gate.isidentifier():
        raise ConfigError(f"--fail-on: {gate} is not a gate; write slower, differs, or one like 'median_ms>5'")
    else:
        condition, passing = Condition.parse(gate, [*columns(rows), *VERDICT_COLUMNS], "--fail-on"), None
        condition.require_decidable(rows, "--fail-on")
    if condition.key in VERDICT_COLUMNS:
        rows = [row for row in rows if row.get("time") != "baseline" or row["status"] != "completed"] or rows
    faults = [f"{row['run']}, which {fault}" for row in rows if (fault := _fault(row, condition, passing))]
    return f"--fail-on {gate}: {len(faults)} of {len(rows)} runs do not pass, first {faults[0]}" if faults else None


def _fault(row: Row, condition: Condition, passing: Sequence[str] | None) -> str | None:
    if row["status"] != "completed":
        return f"is {row['status']}"
    if (value := row.get(condition.key)) is None and condition.wanted != "null":
        return f"has no {condition.key}"
    is_failing = value not in passing if passing else condition.holds(row)
    return f"has {condition.key} {strict_json(value)}" if is_failing else None
