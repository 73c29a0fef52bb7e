"""The errors that users see as one message, without a traceback."""

import difflib
from collections.abc import Iterable


class ConfigError(ValueError):
    """A bad config or input. The command line exits 2."""


class ShapeError(ConfigError):
    """Valid settings whose shapes do not fit together. In a sweep, only that job fails."""


class ShortageError(ShapeError):
    """A job that needs more memory or disk than is free just now. `resume` tries it again."""


class RunError(RuntimeError):
    """A run that started and went wrong, such as a failed check. The command line exits 1."""


def offer(wrong: object, valid: Iterable[str]) -> str:
    """The end of an error message: the nearest valid name, then all of them."""
    names = list(valid)
    nearest = difflib.get_close_matches(str(wrong).lower(), names, n=1, cutoff=0.55)
    guess = f"did you mean {nearest[0]}? " if nearest else ""
    shown = ", ".join(names[:30]) + (", ..." if len(names) > 30 else "")
    return f"{guess}valid choices: {shown or 'none'}"


def brief(value: object) -> str:
    """A value as it is quoted in a message, cut to one short line."""
    text = repr(value)
    return text if len(text) <= 80 else text[:77] + "..."


def dims(shape: Iterable[object]) -> str:
    return "x".join(map(str, shape))
