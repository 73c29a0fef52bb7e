"""A recorded value as people read it, in the terminal and in reports."""

import json
from typing import Any

_PER_AXIS = ("size", "stride", "dilation", "padding", "output_padding", "scale", "sigma", "crop", "shift")


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def plain_setting(key: str, value: Any) -> Any:
    """One spelling for a setting that is the same along every axis: a size of [3, 3] is 3."""
    if isinstance(value, list) and value and key.rpartition(".")[2] in _PER_AXIS:
        first, *others = (plain_setting(key, item) for item in value)
        return first if all(other == first for other in others) else value
    return value


def two_digits(value: float) -> float:
    """Rounded to two significant digits, which is all that a margin or a gap is worth."""
    return float(f"{value:.2g}")


def shown(value: Any) -> str:
    if value is None:
        return ""
    if is_number(value):
        is_whole = 1e3 <= abs(value) < 1e15 or (isinstance(value, int) and abs(value) < 1e15)
        return f"{value:,.0f}" if is_whole else f"{value + 0:.4g}"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, separators=(",", ":"))
