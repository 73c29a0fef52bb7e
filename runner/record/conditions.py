"""Conditions on a run's columns, such as `train.lr<0.1`: as filters, and as gates."""

import json
import math
import operator
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from runner.errors import ConfigError, offer
from runner.record.results import Row
from runner.record.wording import is_number, plain_setting, shown

_OPERATORS: dict[str, Callable[[Any, Any], bool]] = {
    "!=": operator.ne,
    "<=": operator.le,
    ">=": operator.ge,
    "==": operator.eq,
    "=": operator.eq,
    "<": operator.lt,
    ">": operator.gt,
}
_EQUALITIES = ("=", "==", "!=")


@dataclass(frozen=True)
class Condition:
    key: str
    symbol: str
    wanted: str

    @classmethod
    def parse(cls, text: str, known: Iterable[str], option: str) -> "Condition":
        if not (match := re.fullmatch(rf"\s*\+?(.+?)\s*({'|'.join(_OPERATORS)})\s*(.*?)\s*", text)):
            raise ConfigError(f"{option}: cannot read {text!r}; write KEY=VALUE, or use one of != < <= > >=")
        require_column(match[1], known, option)
        return cls(*match.groups())

    def __str__(self) -> str:
        return f"{self.key}{self.symbol}{self.wanted}"

    def holds(self, row: Row) -> bool:
        value, compare = plain_setting(self.key, row.get(self.key)), _OPERATORS[self.symbol]
        if isinstance(typed := _as_json(self.wanted), list) and self.symbol in _EQUALITIES:
            return compare(value, plain_setting(self.key, typed))
        if is_number(value):
            return compare(value, _as_number(self.wanted))
        spelt = value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
        return (value is not None or self.symbol in _EQUALITIES) and compare(spelt.lower(), self.wanted.lower())

    def require_decidable(self, rows: Sequence[Row], option: str) -> None:
        """A gate whose threshold is mistyped would never close."""
        values = [value for row in rows if (value := plain_setting(self.key, row.get(self.key))) is not None]
        is_ordering, has_number = self.symbol not in _EQUALITIES, not math.isnan(_as_number(self.wanted))
        if not self.wanted or self.wanted[0] in "=<>!":
            raise ConfigError(f"{option}: cannot read {str(self)!r}; write it like 'test_accuracy<0.9'")
        if values and all(map(is_number, values)) and not has_number and (is_ordering or self.wanted != "null"):
            raise ConfigError(f"{option}: {self.key} holds numbers, and {self.wanted!r} is not one")
        if is_ordering and has_number and (others := [value for value in values if not is_number(value)]):
            raise ConfigError(f"{option}: {self.key} holds values that are not numbers, such as {shown(others[0])}")


def require_column(key: str, known: Iterable[str], option: str) -> None:
    if key not in (names := list(known)):
        raise ConfigError(f"{option}: no run has {key}; {offer(key, names)}")


def rows_where(rows: list[Row], texts: Sequence[str]) -> list[Row]:
    known = {key: None for row in rows for key in row}
    conditions = [Condition.parse(text, known, "--where") for text in texts]
    if not (kept := [row for row in rows if all(condition.holds(row) for condition in conditions)]):
        raise ConfigError(f"--where: no run has {' and '.join(texts)}")
    return kept


def _as_number(text: str) -> float:
    """NaN, which equals nothing, for other text."""
    try:
        return float(text)
    except ValueError:
        return math.nan


def _as_json(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text
