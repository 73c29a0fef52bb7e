"""Command-line overrides: Hydra's grammar in, plain values out."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from os.path import lexists
from typing import Any

from hydra.core.override_parser import types
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from runner import limits
from runner.config.interpolation import literal
from runner.errors import ConfigError, brief
from runner.machine import user_path

_KEY = re.compile(r"(~|\+{0,2})([\w./@-]+)")
PATH_KEY = re.compile(r"input\.source|weights|out|.*\.kernel")
_STRUCTURED = re.compile(r"""[\[{'"]|(choice|range|interval|glob|tag|sort|shuffle|int|float|str|bool)\(|.*,""")
_OUR_KEYS = {
    "hydra/launcher": "launcher=local, ray or slurm",
    "hydra.launcher": "launcher=, workers=, and ray.* or slurm.*",
    "hydra.run": "out=FOLDER",
    "hydra.sweep.": "out=FOLDER",
    "hydra/sweeper": "sweep.search",
    "hydra.sweeper": "sweep.grid or sweep.search",
    "hydra.mode": "-m",
    "hydra.searchpath": "--config-dir",
    "hydra.job.name": "name=NAME",
}


@dataclass(frozen=True)
class Override:
    key: str
    value: Any = None
    delete: bool = False

    def __str__(self) -> str:
        return f"~{self.key}" if self.delete else f"{self.key}={spell(self.value)}"


@dataclass(frozen=True)
class Axis:
    """A key with the values to sweep it over."""

    key: str
    values: Sequence[Any] | types.Glob | types.IntervalSweep


def parse_override(text: str) -> Override | Axis:
    head, equals, value = text.partition("=")
    if not (match := _KEY.fullmatch(head)) or not (equals or head.startswith("~")):
        raise ConfigError(f"{brief(text)} is not an override; write key=value, with no space around the =")
    prefix, key = match.groups()
    refuse_hydra_key(key)
    if prefix == "~":
        return Override(key, delete=True)
    if PATH_KEY.fullmatch(key) and value and lexists(user_path(value)):
        return Override(key, literal(value))
    return parse_value(key, value)


def parse_value(key: str, text: str) -> Override | Axis:
    try:
        parsed = _parser().parse_override(f"key={text}")
    except (HydraException, RecursionError) as error:
        if not _STRUCTURED.match(text):
            return Override(key, text)  # Plain text with characters that the grammar lacks, such as é or (.
        reason = str(error).partition("\n")[0].removesuffix(".")
        raise ConfigError(
            f"{key}: cannot read {brief(text)} ({reason}); if it is one piece of text, quote it twice: "
            f"\"{key}='{text[:200]}'\""
        ) from None
    value = parsed.value()
    if isinstance(value, types.Glob | types.IntervalSweep):
        return Axis(key, value)
    if not parsed.is_sweep_override():
        return Override(key, value)
    if isinstance(value, types.RangeSweep):
        if not value.step:
            raise ConfigError(f"{key}: the step of a range cannot be 0")
        require_sweep_size(((value.stop or 0) - (value.start or 0)) / value.step)
    return Axis(key, [_plain(item) for item in parsed.sweep_iterator()])


def require_sweep_size(jobs: float) -> None:
    if jobs > limits.SWEEP_JOBS:
        raise ConfigError(f"a sweep of {jobs:,.0f} jobs is past the limit of {limits.SWEEP_JOBS:,}")


def refuse_hydra_key(key: str) -> None:
    if re.match(r"hydra($|[./])", key):
        ours = next((ours for theirs, ours in _OUR_KEYS.items() if key.startswith(theirs)), None)
        advice = f"use {ours}" if ours else "remove it (out, launcher and workers say where and how jobs run)"
        raise ConfigError(f"{key}: Hydra only composes the config here; {advice}")


def spell(value: Any) -> str:
    """A value in Hydra's grammar."""
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{key}:{spell(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{','.join(map(spell, value))}]"
    if isinstance(value, str):
        is_word = re.fullmatch(r"[A-Za-z_/][\w./:-]*", value, re.ASCII)
        if is_word and value.lower() not in ("null", "true", "false", "inf", "nan"):
            return value
        return types.QuotedString(value, types.Quote.single).with_quotes()
    return "null" if value is None else str(value).lower()


def spell_overrides(values: Mapping[str, Any]) -> str:
    """As they would be typed: `seed=0 train.lr=0.1`."""
    return " ".join(str(Override(key, value)) for key, value in values.items())


@cache
def _parser() -> OverridesParser:
    return OverridesParser.create()


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return value.text if isinstance(value, types.QuotedString) else value
