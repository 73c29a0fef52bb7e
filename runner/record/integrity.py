"""Whether what a run left beside its record is still whole."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from typing_extensions import TypedDict

from runner.formats.checksum import is_whole
from runner.formats.weights import WEIGHTS
from runner.record.damage import DamagedError, json_lines
from runner.record.record import CHECKPOINT, CONFIG, METRICS, Record
from runner.record.saved_output import output_damage

History = list[dict[str, Any]]


class _Epoch(TypedDict):
    epoch: int
    loss: float | None
    grad_norm: dict[str, float | None]


def _history(folder: Path, record: Record) -> Iterator[dict[str, Any]]:
    count, path = 0, folder / METRICS
    if path.exists():
        for count, line in enumerate(json_lines(path, _Epoch), 1):  # noqa: B007 (read after the loop)
            yield json.loads(line)
        if count < record["metrics"].get("epochs", 0):
            raise DamagedError(path, f"it holds {count} of {record['metrics']['epochs']} epochs")


def read_history(folder: Path, record: Record) -> History:
    """A line for each epoch. Of a damaged file, those before the damage."""
    history: History = []
    with suppress(DamagedError):
        history.extend(_history(folder, record))
    return history


def config_damage(folder: Path) -> DamagedError | None:
    """A quick look, since parsing every config of a sweep is slow. `out` is the last key that a run stores."""
    content = path.read_bytes() if (path := folder / CONFIG).is_file() else b""
    is_complete = content.endswith(b"\n") and b"\nout:" in content and b"\0" not in content
    return None if is_complete else DamagedError(path, "it is missing or incomplete")


def damaged_files(folder: Path, record: Record) -> list[str]:
    """What is wrong with each file that running the job again would mend. One that was deleted is not missed."""
    if record["status"] == "damaged":
        return [str(record["error"])]
    found = [
        DamagedError(path, "it is cut short, or does not match its checksum")
        for path in (folder / CHECKPOINT, folder / WEIGHTS)
        if path.exists() and not is_whole(path)
    ]
    if record["status"] == "completed":
        found += filter(None, [config_damage(folder), output_damage(folder, record)])
        try:
            list(_history(folder, record))
        except DamagedError as error:
            found.append(error)
    return list(map(str, found))


def is_done(folder: Path, record: Record) -> bool:
    """Whether running the job again could change nothing."""
    return record["final"] and not damaged_files(folder, record)
