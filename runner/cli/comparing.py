"""`compare`."""

import argparse
import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from runner.cli.options import add_allow_import
from runner.cli.text import show, table
from runner.errors import RunError
from runner.job.verdict import output_verdict
from runner.layers.registry import imports_allowed
from runner.record.comparison import compare, sort_rows
from runner.record.spreadsheet import csv_text
from runner.runtime.job_cache import JobCache
from runner.tasks.metrics import SPLITS, leading_keys

_MEASURES = ("median_ms", "time_ratio", "time", "output", "output_gap")
_GATES = {"slower": "time", "differs": "output"}


def compare_runs(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> int:
    """Show the runs in one or more folders side by side. The first is the baseline; two sweeps pair up job by job."""
    parser.add_argument("folders", nargs="+", metavar="DIR", help="a run, a sweep, or a folder with several")
    parser.add_argument("--where", action="append", default=[], metavar="KEY=VALUE", help="also != < <= > >=")
    parser.add_argument("--sort", metavar="KEY")
    parser.add_argument("--descending", action="store_true")
    parser.add_argument("--top", type=int, metavar="N", help="show the first N rows")
    parser.add_argument("--margin", type=float, default=0.1, help="the share by which timings may differ (default 0.1)")
    parser.add_argument("--fail-on", action="append", default=[], choices=list(_GATES), help="exit 1 on this verdict")
    parser.add_argument("--csv", action="store_true", help="print CSV")
    add_allow_import(parser)
    options = parser.parse_intermixed_args(arguments)
    with imports_allowed(options.allow_import):
        rows, keys = compare(options.folders, options.where, options.margin, partial(output_verdict, cache=JobCache()))
    rows = sort_rows(rows, options.sort, descending=options.descending) if options.sort else rows
    root = os.path.commonpath([Path(row["dir"]).absolute().parent for row in rows])
    for row in rows:
        row["run"] = os.path.relpath(row["dir"], root)
    wanted = ("output_shape", *leading_keys(rows, *SPLITS), *_MEASURES, options.sort)
    measures = [key for key in wanted if any(row.get(key) is not None for row in rows)]
    # The batch's time alone would mislead where batches differ.
    if len({round(row["median_ms"] / row["ms_per_example"]) for row in rows if row["ms_per_example"]}) > 1:
        measures.insert(measures.index("median_ms") + 1, "ms_per_example")
    names = list(dict.fromkeys(["run", *keys, "status", *measures]))
    cells = [[row.get(name) for name in names] for row in rows[: options.top]]
    if options.csv:
        print(csv_text([names, *cells]), end="")
    else:
        reasons = dict.fromkeys(row["output_reason"] for row in rows if row.get("output") == "cannot tell")
        show(table(names, cells), *(f"cannot tell: {reason}" for reason in reasons))
    for verdict in options.fail_on:
        # A gate must not pass on a run that could not be judged.
        passing = ("within noise", "faster") if verdict == "slower" else ("identical", "close")
        judged = [row for row in rows if row.get("time") != "baseline" or row["status"] != "completed"]
        if failing := [row["run"] for row in judged if row.get(_GATES[verdict]) not in passing]:
            raise RunError(f"--fail-on {verdict}: {len(failing)} of {len(judged)} runs do not pass, first {failing[0]}")
    return 0
