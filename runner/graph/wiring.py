"""Which layer reads which: looking up the names in `from`, and dropping what is disabled."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from runner.errors import ConfigError, brief, offer
from runner.graph.tuning import Tuning
from runner.layers.base import Layer

INPUT = "<input>"
INPUT_NAME = "input"  # In `from`: the input of the innermost block, or of the stack.


@dataclass(frozen=True, eq=False)
class Link:
    """A layer and the names of the layers that feed it."""

    name: str
    type: str
    layer: Layer
    sources: tuple[str, ...]
    where: str  # For messages: "layers[2] (pool1)".
    tuning: Tuning = field(default_factory=Tuning.model_construct, kw_only=True)


def read_from(written: Any, where: str) -> list[str]:
    names = list(written) if isinstance(written, list | tuple) else [written]
    if not names or not all(type(name) in (str, int) for name in names):
        raise ConfigError(f"{where}: from: {brief(written)} is not valid; it should be a name or a list of names")
    return list(map(str, names))


class Wiring:
    """Gathers the layers in the order of the file. A layer reads earlier ones alone, so there is never a cycle."""

    def __init__(self) -> None:
        self._links: dict[str, Link] = {}
        self._disabled: set[str] = set()
        self._outputs: dict[str, str] = {}  # By a name that `from` may use: the layer that gives its output.
        self._unknown: list[tuple[str, Sequence[str], str]] = []

    def add(self, link: Link, *, enabled: bool) -> None:
        """A layer that is not `enabled` stands for the first of its sources."""
        self._links[link.name] = link
        self.name(link.name, link.name)
        if not enabled:
            self._disabled.add(link.name)

    def name(self, name: str, output: str) -> None:
        self._outputs[name] = output

    def find(self, name: str, prefixes: Sequence[str], where: str) -> str:
        """`prefixes` are those of the named blocks around the reader, from the innermost outwards."""
        if found := self._look_up(name, prefixes):
            return found
        self._unknown.append((name, prefixes, where))  # Whether it comes later is known only at the end.
        return INPUT

    def _look_up(self, name: str, prefixes: Sequence[str]) -> str | None:
        return next(filter(None, (self._outputs.get(prefix + name) for prefix in prefixes)), None)

    def finish(self, output: str) -> tuple[Link, ...]:
        """The enabled layers that lead to `output`."""
        self._require_known_names()
        read = {output, *(source for link in self._links.values() for source in link.sources)}
        if unread := next((link for link in self._links.values() if link.name not in read), None):
            raise ConfigError(f"{unread.where}: nothing reads it; name it in a later layer's from, or remove it")
        stands_for, links = {INPUT: INPUT}, []
        for link in self._links.values():
            sources = tuple(stands_for[source] for source in link.sources)
            stands_for[link.name] = sources[0] if link.name in self._disabled else link.name
            links.append(replace(link, sources=sources))
        needed = {stands_for[output]}
        for link in reversed(links):
            needed.update(link.sources if link.name in needed else ())
        return tuple(link for link in links if link.name in needed)

    def _require_known_names(self) -> None:
        for name, prefixes, where in self._unknown:
            if self._look_up(name, prefixes):
                raise ConfigError(
                    f"{where}: from: {name} does not come before it; a layer reads earlier ones alone, "
                    "which rules out a cycle"
                )
            near = [
                known.removeprefix(prefix) for prefix in prefixes for known in self._outputs if known.startswith(prefix)
            ]
            raise ConfigError(f"{where}: from: no layer is called {name}; {offer(name, [INPUT_NAME, *near])}")
