"""From nested layer declarations to a flat list of named, validated layers. No shapes yet."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from runner import limits
from runner.errors import ConfigError, brief
from runner.graph.selection import Selection
from runner.layers.base import Layer
from runner.layers.containers import Block, Residual
from runner.layers.registry import find_layer

INPUT = "<input>"


@dataclass(frozen=True, eq=False)
class Link:
    """A layer and the names of the layers that feed it."""

    name: str
    type: str
    layer: Layer
    sources: tuple[str, ...]
    where: str  # For messages: "layers[2] (pool1)".


@dataclass(frozen=True)
class Expansion:
    links: tuple[Link, ...]
    resolved: list[dict[str, Any]]  # The declarations with `set` applied, repeats written out and defaults filled in.
    changes: dict[str, list[str]]  # The layers that each `set` entry changed.


def expand(layers: Any, sets: Sequence[Mapping[str, Any]] = ()) -> Expansion:
    walk = _Walk(Selection(sets))
    resolved, _ = walk.sequence(layers, INPUT, _Level("layers"))
    walk.selection.require_all_applied()
    if not walk.links:
        raise ConfigError("layers: the stack needs at least one enabled layer")
    return Expansion(tuple(walk.links), resolved, walk.selection.changes)


def _stored_fields(layer: Layer) -> dict[str, Any]:
    """All but those left at a default of None, which do not apply to this layer."""
    fields = type(layer).model_fields
    dumped = layer.model_dump(mode="json")
    return {key: value for key, value in dumped.items() if value is not None or fields[key].default is not None}


@dataclass(frozen=True)
class _Level:
    path: str
    prefix: str = ""
    counts: Counter[str] = field(default_factory=Counter)
    depth: int = 0
    enabled: bool = True

    def inside(self, path: str, name: str | None, enabled: bool) -> "_Level":
        """A named container starts its own numbering; an unnamed one carries on with ours."""
        prefix, counts = (f"{self.prefix}{name}.", Counter[str]()) if name else (self.prefix, self.counts)
        return _Level(path, prefix, counts, self.depth + 1, self.enabled and enabled)


class _Walk:
    def __init__(self, selection: Selection) -> None:
        self.selection = selection
        self.links: list[Link] = []
        self._places: dict[str, str] = {}

    def sequence(self, layers: Any, source: str, level: _Level) -> tuple[list[dict[str, Any]], str]:
        """The resolved declarations, and the name of the layer whose output ends the sequence."""
        if not isinstance(layers, list | tuple):
            raise ConfigError(f"{level.path} should be a list of layers, not {brief(layers)}")
        if level.depth > limits.NESTING:
            raise ConfigError(f"{level.path}: blocks are nested past the limit of {limits.NESTING} levels")
        resolved = []
        for index, declared in enumerate(layers):
            settings, source = self._layer(declared, f"{level.path}[{index}]", source, level)
            resolved.append(settings)
        return resolved, source

    def _layer(self, declared: Any, path: str, source: str, level: _Level) -> tuple[dict[str, Any], str]:
        if not isinstance(declared, Mapping):
            raise ConfigError(f"{path} should be a mapping such as {{type: pool, size: 2}}, not {brief(declared)}")
        try:
            kind, cls = find_layer(declared.get("type"))
        except ConfigError as error:
            raise ConfigError(f"{path}: {error}") from error.__cause__
        stem = kind.rpartition(".")[2].lower()
        level.counts[stem] += 1
        own_name = f"{stem}{level.counts[stem]}" if declared.get("name") is None else str(declared["name"])
        name = level.prefix + own_name
        where = f"{path} ({name})"
        self._claim(name, path)
        fields = {key: value for key, value in declared.items() if key != "type"}
        layer = cls.parse(self.selection.apply(cls, fields, list(dict.fromkeys([kind, stem, name]))), where)
        settings = {"type": kind, "name": own_name} | _stored_fields(layer)
        sources: tuple[str, ...] = (source,)
        if isinstance(layer, Block | Residual):
            if layer.name is None:
                del settings["name"]
            inner = level.inside(f"{path}.layers", layer.name, layer.enabled)
            if isinstance(layer, Block):
                settings.pop("repeat", None)
                settings["layers"], source = self._copies(layer, source, inner, where)
                return settings, source
            settings["layers"], main = self.sequence(layer.layers, source, inner)
            beside = _Level(f"{path}.shortcut", inner.prefix, inner.counts, inner.depth, inner.enabled)
            settings["shortcut"], shortcut = self.sequence(layer.shortcut, source, beside)
            sources = (main, shortcut)
        if not (level.enabled and layer.enabled):
            return settings, source
        self.links.append(Link(name, kind, layer, sources, where))
        return settings, name

    def _copies(self, block: Block, source: str, level: _Level, where: str) -> tuple[list[dict[str, Any]], str]:
        if block.repeat is None:
            return self.sequence(block.layers, source, level)
        if block.repeat * max(len(block.layers), 1) > limits.LAYERS:
            raise ConfigError(f"{where}: repeat: {block.repeat} is past the limit of {limits.LAYERS:,} layers")
        resolved: list[dict[str, Any]] = []
        for copy in map(str, range(block.repeat)):
            inner = level.inside(level.path, copy, True) if block.name else level
            layers, source = self.sequence(block.layers, source, inner)
            resolved += [{"type": "block", "name": copy, "enabled": True, "layers": layers}] if block.name else layers
        return resolved, source

    def _claim(self, name: str, path: str) -> None:
        # Names that differ in case alone would share one file on Windows and macOS.
        if (other := self._places.get(name.lower())) is not None:
            hint = "name the block that repeats it" if other == path else f"it is also the name of {other}"
            raise ConfigError(f"{path}: the name {name} is not unique; {hint}")
        self._places[name.lower()] = path
        if len(self._places) > limits.LAYERS:
            raise ConfigError(f"layers: the stack is past the limit of {limits.LAYERS:,} layers")
