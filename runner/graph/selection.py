"""`set.SELECTOR.FIELD`: overwriting one field in every layer of a type or name."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from runner.errors import ConfigError, offer
from runner.graph.definitions import LayerType
from runner.graph.tuning import Tuning

_WIRING = ("name", "from")  # All that a layer keeps when it is given another type.


class _Entry(NamedTuple):
    mapping: int
    selector: str
    field: str
    value: Any

    @property
    def key(self) -> str:
        return f"{self.selector}.{self.field}"


class Selection:
    """Applies `set` mappings to layers one by one, and remembers what each entry reached."""

    def __init__(self, sets: Sequence[Mapping[str, Any]]) -> None:
        """Keys are SELECTOR.FIELD. A later mapping beats an earlier one. Within one, a name beats a type."""
        self._entries = [
            _Entry(index, *key.rpartition(".")[::2], value)
            for index, entries in enumerate(sets)
            for key, value in entries.items()
        ]
        self._fields: dict[str, dict[str, None]] = {}
        self.changes: dict[str, list[str]] = {entry.key: [] for entry in self._entries}
        self._applied: set[str] = set()

    def apply(
        self, kind: LayerType, declared: Mapping[str, Any], name: str, find_type: Callable[[Any], LayerType]
    ) -> tuple[LayerType, dict[str, Any]]:
        """The type and the fields of the layer `name`, which was written as `declared` with the type `kind`."""
        if not self._entries:
            return kind, dict(declared)
        selectors = [kind.name, kind.stem, name]
        wanted = self._matching(selectors)
        swap = next((entry for entry in reversed(wanted) if entry.field == "type"), None)
        if swap and (new := find_type(swap.value)).name != kind.name:
            # What was said of the old layer goes with it, and is no mistake.
            self._note(selectors, wanted, kind.settable(declared))
            kind, declared = new, {key: value for key, value in declared.items() if key in _WIRING}
            selectors = [new.name, new.stem, swap.selector, name]
            wanted = [e for e in self._matching(selectors) if e.mapping >= swap.mapping or e.selector in selectors[:2]]
            wanted = [entry for entry in wanted if entry.field != "type" or entry is swap]
        # One entry can make another apply, as kernel=gaussian does for sigma.
        before = kind.settable(declared)
        settable = kind.settable({**declared, **{e.field: e.value for e in wanted if e.field in before}})
        self._note(selectors, wanted, settable)
        if groups := _groups(name, declared.get("name")):
            tuning = [field for field in Tuning.model_fields if field in settable]
            shared = [entry for entry in self._matching(groups) if entry.field in tuning]
            self._note(groups, shared, tuning)
            wanted = [e for e in self._matching([*selectors[:-1], *groups, name]) if e in wanted or e in shared]
        taken = {entry.field: entry for entry in wanted if entry.field in settable}
        for entry in taken.values():
            self.changes[entry.key].append(name)
        # Settings that only the replaced value read, such as sigma once the kernel is box, go with it.
        kept = {field: value for field, value in declared.items() if field in settable or field not in before}
        return kind, kept | {field: entry.value for field, entry in taken.items() if field != "type"}

    def _matching(self, selectors: Sequence[str]) -> list[_Entry]:
        """The weakest first. `selectors` run from the most general to the full name."""
        rank = {selector: index for index, selector in enumerate(selectors)}
        found = [entry for entry in self._entries if entry.selector in rank]
        return sorted(found, key=lambda entry: (entry.mapping, rank[entry.selector]))

    def _note(self, selectors: Sequence[str], wanted: Sequence[_Entry], settable: Sequence[str]) -> None:
        self._applied.update(entry.key for entry in wanted if entry.field in settable)
        for selector in selectors:
            self._fields.setdefault(selector, {}).update(dict.fromkeys(settable))

    def require_all_applied(self) -> None:
        for entry in self._entries:
            key, selector, field = entry.key, entry.selector, entry.field
            if selector not in self._fields:
                raise ConfigError(
                    f"set.{key}: no layer has the type or name {selector}; {offer(selector, self._fields)}"
                )
            if key not in self._applied:
                raise ConfigError(
                    f"set.{key}: {field} applies to no layer selected by {selector}; "
                    f"{offer(field, self._fields[selector])}"
                )


def _groups(name: str, own_name: Any) -> list[str]:
    """Layers called a.b.c, as imported ones are, are frozen through a and a.b as if those were blocks."""
    parts = name.split(".")
    return [".".join(parts[:end]) for end in range(len(parts) - str(own_name).count("."), len(parts))]
