"""A run goes on only as what it was: an attempt must not build on work done with other settings or code."""

import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from runner.errors import ConfigError, brief
from runner.formats.weights import WEIGHTS
from runner.record.damage import DamagedError
from runner.record.folder import sole_use
from runner.record.provenance import code_hash
from runner.record.record import CHECKPOINT, METRICS, RESULT, STEPS, Record, strict_json
from runner.record.saved_output import OUTPUT
from runner.record.settings import flat_settings
from runner.record.wording import plain_setting


def require_same_settings(record: Record, config: Mapping[str, Any], file: Path) -> None:
    """`file` is where `config` was read. Keys that only a later release has are passed over."""
    try:
        before, after = record["settings"], flat_settings(config)
    except (KeyError, TypeError):
        raise DamagedError(file, "it is not the config that a run stored") from None
    if before and (change := changed_setting(before, after)):
        raise ConfigError(f"{file} has changed since the run began: {change}; put it back, or start a new run")


def changed_setting(before: dict[str, Any], after: dict[str, Any]) -> str | None:
    """The first of two configs' flat settings that differs, in words. Keys that only `after` has are passed over."""
    before, after = (one | {"layers": [key for key in one if key.endswith(".type")]} for one in (before, after))
    for key, value in before.items():
        if strict_json(plain_setting(key, after.get(key))) != strict_json(plain_setting(key, value)):
            return f"{key} is {brief(after.get(key))}, and was {brief(value)}"
    return None


def require_same_code(record: Record) -> None:
    """Of the custom layers and loss that have been imported, as those of a prepared job have."""
    for path, digest in (record["env"]["layer_code"] if record["env"] else {}).items():
        module, _, name = path.rpartition(".")
        if (cls := getattr(sys.modules.get(module), name, None)) and digest and code_hash(cls) != digest:
            raise ConfigError(f"the code of {path} has changed since the run began; put it back, or start a new run")


def set_results_aside(folder: Path) -> None:
    """Without a record, nothing tells what they were made from. So they are neither built on nor overwritten."""
    with sole_use(folder):
        aside = Path(tempfile.mkdtemp(prefix="earlier-", dir=folder))
        for name in (CHECKPOINT, WEIGHTS, METRICS, STEPS, OUTPUT, RESULT):
            if (folder / name).exists():
                (folder / name).rename(aside / name)
