"""`ls`."""

import argparse
import shutil
import sys
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from runner.cli.options import add_top, folder_argument
from runner.cli.text import cut, one_line, show, shown_path, width_of
from runner.record.finding import OUTPUTS, Entry, job_entries, newest_first
from runner.record.folder import is_live
from runner.record.sweep_folder import SweepFolder
from runner.record.wording import is_number, shown

_AGES = (("d", 86_400), ("h", 3_600), ("min", 60), ("s", 1))


def list_runs(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> int:
    """List runs and sweeps, newest first: each one's folder, age, status, result and overrides."""
    explanation = f"a folder of runs ({OUTPUTS}), or a sweep, to list its jobs"
    parser.add_argument("folder", nargs="?", type=folder_argument, metavar="DIR", help=explanation)
    add_top(parser)
    options, now = parser.parse_args(arguments), datetime.now(UTC)
    root = options.folder or Path(OUTPUTS)
    if not (entries := newest_first(root)[: options.top] if options.folder or root.is_dir() else []):
        print(f"{shown_path(root)} holds no runs", file=sys.stderr)
        return 0
    rows = [[one_line(cell) for cell in _cells(entry, now)] for entry in entries]
    widths = [max(map(width_of, column)) for column in zip(*rows, strict=True)]
    lines = ("  ".join(cell + " " * (n - width_of(cell)) for cell, n in zip(row, widths, strict=True)) for row in rows)
    room = shutil.get_terminal_size((sys.maxsize, 0)).columns  # A pipe gets whole lines.
    show(*(cut(line.rstrip(), room) for line in lines))
    return 0


def _cells(entry: Entry, now: datetime) -> list[str]:
    seconds = max((now - entry.started).total_seconds(), 0)
    age = next((f"{seconds // length:.0f}{unit}" for unit, length in _AGES if seconds >= length), "0s")
    try:
        about = [*(_sweep_state(entry) if entry.is_sweep else (entry.status, _result(entry))), _overrides(entry)]
    except (AttributeError, KeyError, TypeError):  # Whole JSON that we did not write.
        about = ["damaged", "", ""]
    return [shown_path(entry.folder), age, about[0], "  ".join(filter(None, about[1:]))]


def _sweep_state(entry: Entry) -> tuple[str, str]:
    jobs = (entry.head or SweepFolder(entry.folder).header)["jobs"]
    counts = Counter(job.status for job in job_entries(entry.folder))
    if counts["completed"] == jobs:
        return "completed", f"{jobs:,} jobs"
    ended = "failed" if counts["completed"] + counts["failed"] == jobs else "interrupted"
    return "running" if is_live(entry.folder) else ended, f"{counts['completed']:,} of {jobs:,} jobs completed"


def _result(entry: Entry) -> str:
    """A run records its leading metric before the others."""
    metrics, median = entry.head.get("metrics", {}), (entry.head.get("timing") or {}).get("median_ms")
    keys = (key for split in ("test_", "val_") for key in metrics if key.startswith(split) and is_number(metrics[key]))
    return next((f"{key} {shown(metrics[key])}" for key in keys), f"{shown(median)} ms" if median else "")


def _overrides(entry: Entry) -> str:
    """Without the experiment, which the folder names."""
    if swept := entry.head.get("swept"):
        return " ".join(f"{key}={shown(value)}" for key, value in swept.items())
    return " ".join(text for text in entry.head.get("overrides", []) if not text.startswith("+experiment="))
