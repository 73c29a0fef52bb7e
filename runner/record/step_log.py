"""`steps.jsonl`: the training curve within epochs."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from typing_extensions import TypedDict

from runner.atomic import write_atomic
from runner.record.damage import DamagedError, json_lines
from runner.record.record import STEPS, strict_json


class _Line(TypedDict):
    step: int
    epoch: int
    loss: float | None


def read_steps(folder: Path) -> list[dict[str, Any]]:
    """The lines before any damage. A run of release 0.1.0 has none."""
    lines: list[dict[str, Any]] = []
    with suppress(DamagedError):
        lines.extend(map(json.loads, json_lines(folder / STEPS, _Line)))
    return lines


def rewind_steps(folder: Path, epochs: int) -> None:
    """Keeps the first `epochs`: a resumed run does the rest again."""
    kept = (line for line in (read_steps(folder) if epochs else ()) if line["epoch"] <= epochs)
    write_atomic(folder / STEPS, "".join(f"{strict_json(line)}\n" for line in kept))


def log_step(folder: Path, line: Mapping[str, Any]) -> None:
    with (folder / STEPS).open("a", encoding="utf-8") as file:
        file.write(f"{strict_json(line)}\n")
