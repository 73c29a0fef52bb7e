"""Runs from several folders as one study: which are seeds of one setting, and what each setting is compared with."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from runner.config.overrides import Override, parse_override
from runner.errors import ConfigError, brief, offer
from runner.record.conditions import Condition, rows_where
from runner.record.damage import warn
from runner.record.estimates import Setting, grouped, having, settings_of
from runner.record.record import Record
from runner.record.results import Row, flat_row, records_in
from runner.record.sweep_folder import is_sweep
from runner.record.wording import plain_setting

# They do not change what a run computes.
_INCIDENTAL = ("seed", "name", "cache", "check", "launcher", "workers", "timing", "save")
_FAMILY = "folder"  # The column that holds a job's sweep, or a single run itself.
_CONTENT = "files"


def pooled_settings(folders: Sequence[Path], where: Sequence[str] = ()) -> list[Setting]:
    """Runs are averaged only if they differ in nothing but the seed, whether or not the difference was swept."""
    found = {folder.resolve(): record for root in folders for folder, record in records_in(root)}
    swept = list({key: None for record in found.values() for key in record["swept"] or {}})
    rows = rows_where([_row(folder, record, swept) for folder, record in found.items()], where)
    if left_out := Counter(row["status"] for row in rows if row["status"] != "completed"):
        warn(f"only completed runs count; left out: {', '.join(f'{n:,} {status}' for status, n in left_out.items())}")
    if not (completed := having(rows)):
        raise ConfigError("none of these runs is completed")
    swept_settings = [key for key in swept if key != "seed"]
    keys = [key for key in swept_settings if _varies(rows, key)]
    if not _varies(rows, "name", [_FAMILY, *swept_settings]) and _varies(rows, "name", keys):
        keys.insert(0, "name")
    for key in _unswept_keys(completed, [found[Path(row["dir"])] for row in completed]):
        # One that follows the seed within a sweep, as the path of weights may, can only tell sweeps apart.
        if _varies(completed, key, [_FAMILY, *swept_settings]):
            keys += [_FAMILY] * _varies(completed, key, [*keys, "seed"])
        elif _varies(completed, key, keys):
            keys.append(key)
    # A job that did not complete may never have recorded its unswept settings.
    known = rows if {"name", _FAMILY, *swept} >= set(keys) else completed
    return settings_of(known, keys or swept_settings or ["name"])


def _row(folder: Path, record: Record, swept: Sequence[str]) -> Row:
    """A key that one folder sweeps may have been typed as a fixed override in another."""
    family = folder.parent if is_sweep(folder.parent) else folder
    row = flat_row(folder, record) | {_FAMILY: f"{family.parent.name}/{family.name}", _CONTENT: _content_hash(record)}
    for text in record["overrides"]:
        key = text.partition("=")[0].lstrip("+")
        if key in swept and key not in (record["swept"] or {}) and isinstance(typed := parse_override(text), Override):
            row[key] = typed.value
    return {key: plain_setting(key, value) for key, value in row.items()}


def _content_hash(record: Record) -> str:
    """A dataset or a custom layer may have been edited between two runs that name it alike."""
    code = record["env"]["layer_code"].values() if record["env"] else ()
    hashes = sorted([*(entry["sha256"] for entry in record["files"]), *filter(None, code)])
    return "#" + hashlib.sha256("".join(hashes).encode()).hexdigest()[:8]


def _unswept_keys(rows: Sequence[Row], records: Sequence[Record]) -> Iterator[str]:
    """A run may lack a key because its release did. If it lacks the layer, the layer's type tells."""
    for key in {key: None for record in records for key in record["settings"]}:
        is_telling = key.endswith(".type") or _varies([row for row in rows if key in row], key)
        if is_telling and key.partition(".")[0] not in _INCIDENTAL:
            yield key
    yield _CONTENT


def _varies(rows: Sequence[Row], key: str, fixed: Sequence[str] = ()) -> bool:
    """Whether `key` differs between some rows that agree on the `fixed` keys."""
    return len(grouped(rows, [*fixed, key])) > len(grouped(rows, fixed))


def baselines(settings: Sequence[Setting], texts: Sequence[str]) -> list[Setting | None]:
    """For each setting, the one that `texts` name. If they name several, the one that shares its other values."""
    conditions = [condition for text in texts for condition in _conditions(text, settings)]
    if not (named := [one for one in settings if all(condition.holds(one.values) for condition in conditions)]):
        raise ConfigError(f"--baseline: no setting has {' and '.join(texts)}; {_choices(texts[0], settings)}")
    if len(named) == 1:
        return [named[0]] * len(settings)
    others = [key for key in settings[0].values if all(key != condition.key for condition in conditions)]
    by_others = {json.dumps([one.values[key] for key in others]): one for one in named}
    return [by_others.get(json.dumps([one.values[key] for key in others])) for one in settings]


def _conditions(text: str, settings: Sequence[Setting]) -> list[Condition]:
    """`text` is a setting's name, a label or another value, or KEY=VALUE pairs."""
    keys = list(settings[0].values)
    if named := next((one for one in settings if one.name == text), None):
        return [_equal_to(key, value) for key, value in named.values.items()]
    as_value = (Condition(key, "=", text) for key in keys)
    if matching := [condition for condition in as_value if any(condition.holds(one.values) for one in settings)]:
        if matching[1:]:
            raise ConfigError(f"--baseline: {brief(text)} is a value of several keys; write {matching[0]} or the like")
        return matching
    if "=" not in text:
        raise ConfigError(f"--baseline: no setting is called {brief(text)}; {_choices(text, settings)}")
    spellings = {key.removeprefix("set."): key for key in keys} | {key: key for key in keys}
    pairs = [part.partition("=")[::2] for part in re.split(r"[,\s]+(?=[+\w.]+=)", text)]
    if unknown := next((key for key, _ in pairs if key.lstrip("+") not in spellings), None):
        raise ConfigError(f"--baseline: {unknown} is not among the keys that differ; {offer(unknown, keys)}")
    return [Condition(spellings[key.lstrip("+")], "=", value) for key, value in pairs]


def _equal_to(key: str, value: Any) -> Condition:
    return Condition(key, "=", value if isinstance(value, str) else json.dumps(value, separators=(",", ":")))


def _choices(text: str, settings: Sequence[Setting]) -> str:
    return offer(text, (f"'{one.name}'" for one in settings))
