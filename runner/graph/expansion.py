"""From nested layer declarations to a flat list of named, validated and wired layers. No shapes yet."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from runner import limits
from runner.errors import ConfigError, brief
from runner.graph.definitions import FIRST, LayerType, LayerTypes
from runner.graph.selection import Selection
from runner.graph.tuning import Tuning, tuning_keys
from runner.graph.wiring import INPUT, INPUT_NAME, Link, Wiring, read_from
from runner.layers.base import Layer
from runner.layers.containers import Block, Residual
from runner.layers.merge import Merge
from runner.layers.registry import BUILT_IN

Settings = dict[str, Any]
REPLACES = "replaces"  # In a resolved config: the type that a swapped layer had.
CLASSES = "classes"  # As `units` or `filters`: as many as the targets need.


@dataclass(frozen=True)
class Expansion:
    links: tuple[Link, ...]
    resolved: list[Settings]  # The declarations with `set` applied, blocks and repeats written out, and every default.
    changes: dict[str, list[str]]  # The layers that each `set` entry changed.
    unsized: list[str]  # The layers that wait for the number of classes. In `links` they have one output.


def expand(
    layers: Any,
    sets: Sequence[Mapping[str, Any]] = (),
    blocks: Mapping[str, Any] | None = None,
    classes: int | None = None,
) -> Expansion:
    walk = _Walk(Selection(sets), LayerTypes(blocks or {}), classes)
    resolved, output = walk.sequence(layers, _Level("layers"))
    walk.selection.require_all_applied()
    if not (links := walk.wiring.finish(output)):
        raise ConfigError("layers: the stack needs at least one enabled layer")
    return Expansion(links, resolved, walk.selection.changes, walk.unsized)


def _stored_fields(layer: Layer) -> Settings:
    """All but those left at a default of None, which do not apply to this layer."""
    fields = type(layer).model_fields
    dumped = layer.model_dump(mode="json")
    return {key: value for key, value in dumped.items() if value is not None or fields[key].default is not None}


@dataclass(frozen=True)
class _Level:
    """The list of layers being walked."""

    path: str
    input: str = INPUT
    prefixes: tuple[str, ...] = ("",)  # Of the named containers around it, from the innermost outwards.
    counts: Counter[str] = field(default_factory=Counter)
    containers: tuple[str, ...] = ()  # The types of all containers around it.
    enabled: bool = True
    tuning: Tuning = field(default_factory=Tuning.model_construct)

    def named(self, name: str | None) -> "_Level":
        """A named container starts its own numbering; an unnamed one carries on with ours."""
        if name is None:
            return self
        return replace(self, prefixes=(f"{self.prefixes[0]}{name}.", *self.prefixes), counts=Counter())


@dataclass(frozen=True)
class _Item:
    """One entry of a list of layers, with `set` applied."""

    kind: LayerType
    fields: Settings
    own_name: str
    name: str  # With the names of its containers in front.
    path: str
    replaces: str | None
    tuning: Tuning

    @property
    def where(self) -> str:
        return f"{self.path} ({self.name})"


class _Walk:
    def __init__(self, selection: Selection, types: LayerTypes, classes: int | None) -> None:
        self.selection, self.wiring, self._types, self._classes = selection, Wiring(), types, classes
        self.unsized: list[str] = []
        self._places: dict[str, str] = {}
        self._count = 0

    def sequence(self, layers: Any, level: _Level) -> tuple[list[Settings], str]:
        """The resolved declarations, and the name of the layer whose output ends the sequence."""
        if not isinstance(layers, list | tuple):
            raise ConfigError(f"{level.path} should be a list of layers, not {brief(layers)}")
        if len(level.containers) > limits.NESTING:
            raise ConfigError(f"{level.path}: blocks are nested past the limit of {limits.NESTING} levels")
        resolved, previous = [], level.input
        for index, declared in enumerate(layers):
            item = self._item(declared, f"{level.path}[{index}]", level)
            written = item.fields.pop("from", None)
            sources = self._sources(item, written, previous, level)
            walk = self._container if item.kind.cls in (Block, Residual) else self._layer
            settings, previous = walk(item, sources, level)
            extra = {"from": written, REPLACES: item.replaces, **dict(item.tuning)}
            resolved.append(settings | {key: value for key, value in extra.items() if value is not None})
        return resolved, previous

    def _item(self, declared: Any, path: str, level: _Level) -> _Item:
        if not isinstance(declared, Mapping):
            raise ConfigError(f"{path} should be a mapping such as {{type: pool, size: 2}}, not {brief(declared)}")
        written = self._types.find(declared.get("type"), path)
        # A swapped layer is numbered as the one that it replaces, here and in a rerun, so that no other is renamed.
        stem = str(declared.get(REPLACES) or written.stem)
        level.counts[stem] += 1
        own_name = f"{stem}{level.counts[stem]}" if declared.get("name") is None else str(declared["name"])
        name = level.prefixes[0] + own_name
        fields = {key: value for key, value in declared.items() if key not in ("type", REPLACES)}
        kind, fields = self.selection.apply(written, fields, name, partial(self._types.find, where=f"{path} ({name})"))
        replaces = None if kind.stem == stem else stem
        if kind.definition or replaces:  # A user's block holds names of its own, so it is always a named one.
            fields["name"] = own_name
        self._claim(None if kind.cls is Block and fields.get("name") is None else name, path)
        tuned = {key: fields.pop(key) for key in tuning_keys(kind.cls) if key in fields}
        tuning = Tuning.parse(tuned, f"{path} ({name})") if tuned else Tuning.model_construct()
        return _Item(kind, fields, own_name, name, path, replaces, tuning)

    def _sources(self, item: _Item, written: Any, previous: str, level: _Level) -> tuple[str, ...]:
        names = [] if written is None else read_from(written, item.where)
        if issubclass(item.kind.cls, Merge) and len(names) < 2:
            raise ConfigError(f"{item.where}: {item.kind.name} needs two or more names, as in from: [conv2, input]")
        if not issubclass(item.kind.cls, Merge) and len(names) > 1:
            raise ConfigError(f"{item.where}: {item.kind.name} takes one input; join them with add or concat first")
        found = (level.input if n == INPUT_NAME else self.wiring.find(n, level.prefixes, item.where) for n in names)
        return tuple(found) or (previous,)

    def _layer(self, item: _Item, sources: tuple[str, ...], level: _Level) -> tuple[Settings, str]:
        sized = [key for key in ("units", "filters") if item.kind.name in BUILT_IN and item.fields.get(key) == CLASSES]
        layer = item.kind.cls.parse(item.fields | dict.fromkeys(sized, self._classes or 1), item.where)
        link = Link(item.name, item.kind.name, layer, sources, item.where, tuning=item.tuning.within(level.tuning))
        self.wiring.add(link, enabled=(enabled := level.enabled and layer.enabled))
        waiting = {} if self._classes else dict.fromkeys(sized, CLASSES)
        self.unsized += [item.where] if waiting and enabled else []
        return {"type": item.kind.name, "name": item.own_name} | _stored_fields(layer) | waiting, item.name

    def _container(self, item: _Item, sources: tuple[str, ...], level: _Level) -> tuple[Settings, str]:
        kind, fields = item.kind, item.fields
        if kind.definition and kind.name in level.containers:
            chain = " > ".join([*level.containers[level.containers.index(kind.name) :], kind.name])
            raise ConfigError(f"blocks.{kind.name}: the block contains itself ({chain})")
        if kind.definition:  # The other fields are its arguments.
            fields = {key: value for key, value in fields.items() if key in Block.model_fields} | {"layers": []}
        container = kind.cls.parse(fields, item.where)
        inner = replace(
            level.named(container.name),
            path=f"{item.path}.layers",
            input=sources[0],
            containers=(*level.containers, kind.name),
            enabled=level.enabled and container.enabled,
            tuning=item.tuning.within(level.tuning),
        )
        settings = {"type": "block" if kind.definition else kind.name} | _stored_fields(container)
        if isinstance(container, Residual):
            settings["layers"], main = self.sequence(container.layers, inner)
            settings["shortcut"], beside = self.sequence(
                container.shortcut, replace(inner, path=f"{item.path}.shortcut")
            )
            merge, output = BUILT_IN[container.merge](), item.name
            self.wiring.add(Link(output, container.merge, merge, (beside, main), item.where), enabled=inner.enabled)
        else:
            assert isinstance(container, Block)
            settings.pop("repeat", None)
            settings["layers"], output = self._copies(item, container, inner)
        if not container.enabled:  # Its layers may be wired in any way, so it bypasses them as a whole.
            bypass = Link(f"{item.name}<bypass>", kind.name, container, (sources[0], output), item.where)
            self.wiring.add(bypass, enabled=False)
            output = bypass.name
        if container.name or isinstance(container, Residual):
            self.wiring.name(item.name, output)
        return settings, output

    def _copies(self, item: _Item, block: Block, level: _Level) -> tuple[list[Settings], str]:
        if block.repeat is None:
            return self.sequence(_body(item, block, 0), level)
        if block.repeat * max(len(block.layers), 1) > limits.LAYERS:
            raise ConfigError(f"{item.where}: repeat: {block.repeat} is past the limit of {limits.LAYERS:,} layers")
        resolved: list[Settings] = []
        output = level.input
        for copy in range(block.repeat):
            inner = replace(level.named(str(copy) if block.name else None), input=output)
            layers, output = self.sequence(_body(item, block, copy), inner)
            if block.name:
                self._claim(name := f"{item.name}.{copy}", item.path)
                self.wiring.name(name, output)
            elif not layers:  # Or nested repeats of nothing would never reach the limit.
                self._claim(None, item.path)
            # A copy stays a block where its name, or what `input` means inside it, depends on that.
            is_block = block.name or any("from" in layer for layer in layers)
            wrapper = {
                "type": "block",
                **({"name": str(copy)} if block.name else {}),
                "enabled": True,
                "layers": layers,
            }
            resolved += [wrapper] if is_block else layers
        return resolved, output

    def _claim(self, name: str | None, path: str) -> None:
        """Counts one more layer or block, whose name must be its own."""
        self._count += 1
        if self._count > limits.LAYERS:
            raise ConfigError(f"layers: the stack is past the limit of {limits.LAYERS:,} layers")
        if name is None:
            return
        # Names that differ in case alone would share one file on Windows and macOS.
        if (other := self._places.get(name.lower())) is not None:
            hint = "name the block that repeats it" if other == path else f"it is also the name of {other}"
            raise ConfigError(f"{path}: the name {name} is not unique; {hint}")
        self._places[name.lower()] = path


def _body(item: _Item, block: Block, copy: int) -> list[Any]:
    """The layers of one copy of a block."""
    if item.kind.definition is None:
        return block.layers
    arguments = {key: value for key, value in item.fields.items() if key not in Block.model_fields or key == "layers"}
    if not isinstance(first := arguments.pop(FIRST, None) or {}, Mapping):
        raise ConfigError(f"{item.where}: {FIRST} should be a mapping of arguments, not {brief(first)}")
    return item.kind.definition.instantiate(arguments if copy else {**arguments, **first}, item.where)
