"""`set.SELECTOR.FIELD`: overwriting one field in every layer of a type or name."""

from collections.abc import Mapping, Sequence
from typing import Any

from runner.errors import ConfigError, offer
from runner.layers.base import Layer


class Selection:
    """Applies `set` mappings to layers one by one, and remembers what each entry reached."""

    def __init__(self, sets: Sequence[Mapping[str, Any]]) -> None:
        """Keys are SELECTOR.FIELD. A later mapping beats an earlier one. Within one, a name beats a type."""
        self._sets = sets
        self._fields: dict[str, dict[str, None]] = {}
        self.changes: dict[str, list[str]] = {key: [] for entries in self._sets for key in entries}
        self._applied: set[str] = set()

    def apply(self, cls: type[Layer], declared: Mapping[str, Any], selectors: Sequence[str]) -> dict[str, Any]:
        """`declared` with its fields overwritten. `selectors` run from the most general to the full name."""
        if not self.changes:
            return dict(declared)
        wanted = [
            (key, field, value)
            for entries in self._sets
            for selector in selectors
            for key, value in entries.items()
            if key == f"{selector}.{(field := key.rpartition('.')[2])}"
        ]
        # One entry can make another apply, as kernel=gaussian does for sigma.
        settled = {**declared, **{field: value for _, field, value in wanted if cls.takes(field, declared)}}
        taken = [(key, field, value) for key, field, value in wanted if cls.takes(field, settled)]
        self._applied.update(key for key, _, _ in taken)
        for key in {field: key for key, field, _ in taken}.values():
            self.changes[key].append(selectors[-1])
        for selector in selectors:
            self._fields.setdefault(selector, {}).update({f: None for f in cls.model_fields if cls.takes(f, settled)})
        # Settings that only the replaced value read, such as sigma once the kernel is box, go with it.
        kept = {f: value for f, value in declared.items() if cls.takes(f, settled) or not cls.takes(f, declared)}
        return kept | {field: value for _, field, value in taken}

    def require_all_applied(self) -> None:
        for key in self.changes:
            selector, _, field = key.rpartition(".")
            if selector not in self._fields:
                raise ConfigError(
                    f"set.{key}: no layer has the type or name {selector}; {offer(selector, self._fields)}"
                )
            if key not in self._applied:
                raise ConfigError(
                    f"set.{key}: {field} applies to no layer selected by {selector}; "
                    f"{offer(field, self._fields[selector])}"
                )
