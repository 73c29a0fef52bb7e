"""Finding runs and sweeps below a folder, and the newest of them. It imports little, so that `ls` starts quickly."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from runner.errors import ConfigError
from runner.machine import user_path
from runner.record.folder import is_live
from runner.record.record import RESULT, record_or_damage
from runner.record.sweep_folder import SPARE, SWEEP

LATEST = "latest"
OUTPUTS = "outputs"
_HEAD = ("status", "started", "overrides", "swept", "timing", "metrics", "jobs")
_SAMPLES = '"samples_ms": ['
_DECODER = json.JSONDecoder()


class Entry(NamedTuple):
    """A run or a sweep, at a glance."""

    folder: Path
    is_sweep: bool
    started: datetime
    head: dict[str, Any]  # A few fields of its record or header; not validated, and empty if unreadable.

    @property
    def status(self) -> str:
        """Of a run."""
        status = str(self.head.get("status", "damaged"))
        return "interrupted" if status == "running" and not is_live(self.folder) else status


def find_folders(root: Path) -> Iterator[tuple[Path, bool]]:
    """Each run or sweep in or below `root`, and whether it is a sweep."""
    if not root.is_dir():
        raise ConfigError(f"{root} is not a folder")
    for folder, below, files in os.walk(root):
        below.sort()
        if (is_sweep := SWEEP in files or SPARE in files) or RESULT in files:
            below.clear()
            yield Path(folder), is_sweep


def entry_of(folder: Path, is_sweep: bool) -> Entry:
    with suppress(OSError, ValueError, RecursionError, KeyError, TypeError):
        head = _read_head((folder / (SWEEP if is_sweep else RESULT)).read_bytes().decode())
        return Entry(folder, is_sweep, datetime.fromisoformat(head["started"]).astimezone(UTC), head)
    return Entry(folder, is_sweep, datetime.fromtimestamp(folder.stat().st_mtime, UTC), {})


def _read_head(text: str) -> dict[str, Any]:
    """Our files start a line with each top-level key, so the long lists of layers, samples and files go unread."""
    if not (text.startswith('{\n  "format"') and text.endswith(("\n}", "\n}\n"))) or "\0" in text:
        return dict(json.loads(text))
    if (start := text.find(_SAMPLES)) >= 0:
        text = text[: start + len(_SAMPLES)] + text[text.index("]", start) :]
    places = {key: text.find(f'\n  "{key}": ') for key in _HEAD}
    return {key: _DECODER.raw_decode(text, text.index(":", at) + 2)[0] for key, at in places.items() if at >= 0}


def job_entries(sweep: Path) -> list[Entry]:
    """Those that have started."""
    jobs = (job for job in sweep.iterdir() if job.name.isdecimal() and (job / RESULT).exists())
    return [entry_of(job, False) for job in jobs]


def newest_first(root: Path) -> list[Entry]:
    """The runs and sweeps below `root`; of a sweep, its jobs."""
    entries = [entry_of(*found) for found in find_folders(root)]
    if entries and entries[0].folder == root and entries[0].is_sweep:
        entries = job_entries(root)
    return sorted(entries, key=lambda entry: (entry.started, entry.folder.name), reverse=True)


def named_folder(
    text: str | os.PathLike[str], out: str = OUTPUTS, is_wanted: Callable[[Entry], bool] | None = None
) -> Path:
    """A path in which `latest` stands for the newest run or sweep: below the folder before it, or else below `out`."""
    path = user_path(text)
    if LATEST not in path.parts:
        return path
    found = Path()
    for index, part in enumerate(path.parts):
        if part != LATEST or os.path.lexists(found / part):
            found /= part
            continue
        root = found if index else user_path(out)
        if not (newest := next(filter(is_wanted, newest_first(root) if root.is_dir() else []), None)):
            runs = "training runs" if is_wanted else "runs"
            raise ConfigError(f"{text}: {root} holds no {runs}; for those in another folder, write FOLDER/{LATEST}")
        found = newest.folder
    return found


def named_weights(text: str, out: str = OUTPUTS) -> str:
    """For `weights`, `latest` passes over runs that do not train, such as an evaluation of the one that is meant."""
    if LATEST not in Path(text).parts or text.startswith("hf:"):
        return text
    return str(named_folder(text, out, _may_have_weights))


def _may_have_weights(entry: Entry) -> bool:
    runs = (job_entries(entry.folder) if entry.is_sweep else []) or [entry]
    return any(not run.head or run.is_sweep or _epochs(run) != 0 for run in runs)


def _epochs(run: Entry) -> int | None:
    return record_or_damage(run.folder)["settings"].get("train.epochs")
