"""`result.json`."""

import json
import math
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, cast

from runner.atomic import write_atomic
from runner.errors import ConfigError, RunError, ShapeError, ShortageError
from runner.memory import is_out_of_memory
from runner.record.damage import DamagedError, parse_json, require_shape
from runner.record.fields import ADDED_FIELDS, FORMAT, Outcome, blank_record
from runner.record.fields import Record as Record
from runner.record.folder import is_live

RESULT = "result.json"
CONFIG = "config.yaml"
LOG = "run.log"
METRICS = "metrics.jsonl"
STEPS = "steps.jsonl"
CHECKPOINT = "checkpoint.safetensors"


def strict_json(value: Any) -> str:
    """JSON on one line, with null for NaN and infinities."""
    try:
        return json.dumps(value, allow_nan=False)
    except ValueError:
        return json.dumps(json.loads(json.dumps(value), parse_constant=lambda _: None))


def finite(number: Any) -> float | None:
    return float(number) if math.isfinite(number) else None


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def write_record(folder: Path, record: Record) -> None:
    # A line for each top-level key and list item reads well, and takes a fraction of the time of `indent`.
    def text(value: Any) -> str:
        if isinstance(value, list) and value and isinstance(value[0], dict):
            return "[\n" + ",\n".join(f"    {strict_json(item)}" for item in value) + "\n  ]"
        return strict_json(value)

    lines = ",\n".join(f'  "{key}": {text(value)}' for key, value in record.items())
    write_atomic(folder / RESULT, f"{{\n{lines}\n}}\n")


def read_versioned(path: Path) -> dict[str, Any]:
    """A JSON file of ours, in a format that this release knows."""
    try:
        content = parse_json(path.read_bytes(), path)
    except OSError as error:
        raise DamagedError(path, error.strerror) from None
    found = content.get("format") if isinstance(content, dict) else None
    if isinstance(found, int) and found > FORMAT:
        raise ConfigError(f"{path} has format {found}; upgrade convrunner")
    if found != FORMAT:
        raise DamagedError(path, "it is not a record of ours")
    return dict(content)


def _read(folder: Path) -> Record:
    if not any((folder / name).exists() for name in (RESULT, CONFIG)):
        raise ConfigError(f"{folder} has no {RESULT}")
    content = dict.fromkeys(ADDED_FIELDS) | read_versioned(folder / RESULT)
    require_shape(content, Record, folder / RESULT)
    needed = ("layers", "input", "output", "timing", "env") if content["status"] == "completed" else ("layers",)
    if missing := next((key for key in needed if content[key] is None), None):
        raise DamagedError(folder / RESULT, f"it has no {missing}")
    return cast(Record, content)


def read_record(folder: Path) -> Record:
    """A record that says `running` while nobody holds the folder reads as `interrupted`."""
    record = _read(folder)
    if record["status"] == "running" and not is_live(folder):
        record = _read(folder)  # It may have finished in between.
        if record["status"] == "running":
            record["status"] = "interrupted"
    return record


def record_or_damage(folder: Path) -> Record:
    """In place of a damaged record, a blank one whose `error` says what is wrong."""
    try:
        return read_record(folder)
    except DamagedError as error:
        return blank_record(folder.absolute().parent.name, "damaged") | {"error": str(error)}


def readable_record(folder: Path) -> Record | None:
    record = record_or_damage(folder) if (folder / RESULT).exists() else None
    return record if record and record["status"] != "damaged" else None


def outcome(error: BaseException | None) -> Outcome:
    """The fields that say how a run ended. `final` is false where trying again could help."""
    if error is None:
        return {"status": "completed", "error": None, "final": True, "finished": now()}
    if not isinstance(error, Exception):
        return {"status": "interrupted", "error": None, "final": False, "finished": now()}
    ours = isinstance(error, ConfigError | RunError)
    message = str(error) if ours else f"{type(error).__name__}: {error}"
    if is_out_of_memory(error):
        message = f"memory ran out ({message.rstrip(': ')}); lower train.batch_size or input.batch_size"
    final = isinstance(error, ShapeError | RunError) and not isinstance(error, ShortageError)
    return {"status": "failed", "error": message, "final": final, "finished": now()}
