"""Records as flat rows."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from runner.errors import ConfigError, dims
from runner.record.damage import warn
from runner.record.finding import OUTPUTS, find_folders, named_folder
from runner.record.record import Record, record_or_damage
from runner.record.sweep_folder import SweepFolder

Row = dict[str, Any]
_TIMINGS = ("median_ms", "compile_ms", "cache_hit", "examples_per_s", "peak_memory_bytes")


def find_records(root: str | os.PathLike[str]) -> Iterator[tuple[Path, Record]]:
    """Every run in or below `root`, a sweep's unstarted jobs included. Damage is named, and stops nothing."""
    for path, is_sweep in find_folders(named_folder(root)):
        if is_sweep:
            sweep = SweepFolder(path)
            for message in sweep.damage:
                warn(message)
            yield from _naming_damage(sweep.records())
        else:
            yield from _naming_damage([(path, record_or_damage(path))])


def records_in(root: Path) -> list[tuple[Path, Record]]:
    """Like `find_records`, for a command that needs some."""
    if not (found := list(find_records(root))):
        raise ConfigError(f"{root} holds no runs")
    return found


def _naming_damage(found: Iterable[tuple[Path, Record]]) -> Iterator[tuple[Path, Record]]:
    for folder, record in found:
        if record["status"] == "damaged" and folder.exists():
            warn(record["error"])
        yield folder, record


def measures(record: Mapping[str, Any]) -> Row:
    """What a run found: its shapes, sizes, timings and the metrics that are single numbers."""
    layers, timing = record.get("layers") or [], record.get("timing") or {}
    low, high = timing.get("ci95_ms") or (None, None)
    row: Row = {f"{side}_shape": shape_text(record.get(side)) for side in ("input", "output")}
    row |= {key: sum(layer[key] for layer in layers) if layers else None for key in ("params", "flops")}
    row |= {key: timing.get(key) for key in _TIMINGS} | {"ci95_low_ms": low, "ci95_high_ms": high}
    if "backward" in timing:
        row["backward_ms"] = timing["backward"]["median_ms"]
    row |= {key: value for key, value in record.get("metrics", {}).items() if not isinstance(value, list | dict)}
    return row | {f"output_{key}": (record.get("output") or {}).get(key) for key in ("mean", "std", "sha256")}


def shape_text(summary: Mapping[str, Any] | None) -> str | None:
    return dims(size or "?" for size in summary["shape"]) if summary else None


def flat_row(folder: Path, record: Record) -> Row:
    row = {"dir": str(folder), "name": record["name"], **(record["swept"] or {}), "status": record["status"]}
    row |= measures(record) | {"error": record.get("error"), "started": record.get("started")}
    settings = {key: value for key, value in record.get("settings", {}).items() if key not in row}
    return row | settings | {f"env.{key}": value for key, value in (record.get("env") or {}).items()}


def load_results(*folders: str | os.PathLike[str]) -> list[Row]:
    """A flat row for every run in or below `folders`, ready for a DataFrame."""
    return [flat_row(*found) for root in folders or [OUTPUTS] for found in find_records(root)]
