"""The commands that a page offers."""

import shlex
from collections.abc import Sequence

from runner.layers.registry import is_import_path
from runner.record.record import Record


def command(*arguments: str) -> str:
    return shlex.join(["python", "-m", "runner", *arguments])


def on_run(name: str, folder: str, record: Record) -> str:
    """A command that loads a run's layers, which may be the user's own."""
    return command(name, folder, *["--allow-import"] * any(is_import_path(one["type"]) for one in record["layers"]))


def first_command(overrides: Sequence[str], *options: str) -> str | None:
    """None if the config came from Python, so that no command gives it."""
    is_named = any(text.lstrip("+").startswith(("experiment", "layers=", "stack=")) for text in overrides)
    return command(*options, *overrides) if is_named else None
