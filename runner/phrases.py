"""Lists in messages."""

from collections.abc import Sequence


def some(names: Sequence[object], most: int = 4) -> str:
    """The first few, and how many more there are."""
    return ", ".join(map(str, names[:most])) + (f" and {len(names) - most:,} more" if len(names) > most else "")
