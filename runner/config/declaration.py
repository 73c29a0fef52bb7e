"""From config files and overrides to one validated experiment."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from runner.config.composition import Library
from runner.config.experiment import Experiment
from runner.config.interpolation import interpolate
from runner.config.overrides import Override
from runner.config.set_entries import set_entries
from runner.config.spec import normal_name
from runner.errors import ConfigError, brief

_COMMAND_LINE_SET = "command line set"
_TYPED = "typed keys"
_AS_WRITTEN = "as written"


@dataclass(frozen=True)
class Declaration:
    experiment: Experiment
    sets: tuple[Mapping[str, Any], ...] = ()  # The file's `set`, then the command line's.
    overrides: tuple[str, ...] = ()
    tree: Mapping[str, Any] = field(default_factory=dict)  # The draft that it was made from.

    @property
    def typed(self) -> list[str]:
        """The keys that this command's overrides gave a value or deleted, as `input.mean` also for `input={mean:1}`."""
        return list(self.tree.get(_TYPED, ()))

    def undone(self, overrides: Sequence[Override] = ()) -> "Declaration":
        """With `layers`, `vars` and `blocks` as the files have them, and then `overrides`. `set` entries stay."""
        tree = {**self.tree, **self.tree.get(_AS_WRITTEN, {})}
        for override in overrides:
            tree = _apply(tree, override)
        return declare(tree)


def draft(library: Library, overrides: Sequence[Override], base: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """The composed files, or `base`, with the overrides applied. Nothing is interpolated or validated yet."""
    # A later choice from a group replaces an earlier one.
    choices = {override.key: override for override in overrides if library.chooses(override)}
    tree = {**(base or {}), **library.compose(list(choices.values()))}
    if "experiment" in choices:
        tree.setdefault("name", str(choices["experiment"].value).rpartition("/")[2])
    if not isinstance(tree.get("set") or {}, Mapping):
        raise ConfigError(f"set should be a mapping such as {{conv.mode: same}}, not {brief(tree['set'])}")
    tree["set"] = dict(set_entries(tree.get("set") or {}))
    tree.setdefault(_COMMAND_LINE_SET, {})
    stack = tree.pop("stack", None)
    stack = next((override.value for override in reversed(overrides) if override.key == "stack"), stack)
    if stack is not None:
        tree = _with_stack(tree, stack, library.compose([Override("stack", stack)]))
    written = tree.get(_AS_WRITTEN) or {key: tree.get(key) for key in ("layers", "vars", "blocks")}
    typed = list(tree.get(_TYPED, ()))
    for override in overrides:
        if override.key != "stack" and not library.chooses(override):
            if override.delete and f"{override.key.rpartition('.')[0]}.type" in typed:
                tree = _apply(tree, Override(override.key))  # The field may have gone with the layer's old type.
            tree = _apply(tree, override)
            typed += _keys_of(override.key, override.value)
            if override.key == "layers":  # Like a file, it states a stack rather than a change to one.
                written = written | {"layers": override.value}
    return tree | {_TYPED: typed, _AS_WRITTEN: written}


def declare(tree: Mapping[str, Any], overrides: Sequence[str] = ()) -> Declaration:
    """Interpolate and validate a draft, without its sweep."""
    defaults = {key: info.default for key, info in Experiment.model_fields.items() if type(info.default) in (int, str)}
    settings = {key: value for key, value in tree.items() if key not in ("sweep", _TYPED, _AS_WRITTEN)}
    resolved = interpolate(settings, defaults)
    command_line = resolved.pop(_COMMAND_LINE_SET, {})
    if not resolved.keys() & {"name", "input", "layers"} and resolved.keys() <= {"set", *Experiment.model_fields}:
        raise ConfigError("choose an experiment, as in +experiment=textbook; python -m runner list shows them all")
    experiment = Experiment.parse(resolved)
    return Declaration(experiment, (experiment.set, command_line), tuple(overrides), tree)


def _keys_of(key: str, value: Any) -> list[str]:
    if not isinstance(value, Mapping):
        return [key]
    return [inner for name, item in value.items() for inner in _keys_of(f"{key}.{name}", item)]


def _with_stack(tree: dict[str, Any], name: str, stack: Mapping[str, Any]) -> dict[str, Any]:
    if "layers" not in stack:
        raise ConfigError(f"stack: stack/{name}.yaml has no layers")
    defaults = {key: {**stack[key], **(tree.get(key) or {})} for key in ("vars", "blocks") if stack.get(key)}
    return tree | {"layers": stack["layers"]} | defaults


def _apply(tree: dict[str, Any], override: Override) -> dict[str, Any]:
    section, _, rest = override.key.partition(".")
    if section != "set":
        return dict(_assign(tree, _path(override.key), override))
    if not override.delete:
        entries = set_entries({rest: override.value} if rest else _as_mapping(override))
        return tree | {_COMMAND_LINE_SET: tree[_COMMAND_LINE_SET] | dict(entries)}
    kept = {key: value for key, value in tree["set"].items() if rest and not f"{key}.".startswith(f"{rest}.")}
    if len(kept) == len(tree["set"]):
        raise ConfigError(f"{override}: the config has no {override.key}")
    return tree | {"set": kept}


def _path(key: str) -> list[str]:
    """The keys of a grid or a search space are dotted themselves."""
    section = next((name for name in ("sweep.grid.", "sweep.search.space.") if key.startswith(name)), None)
    return [*section.split(".")[:-1], key.removeprefix(section)] if section else key.split(".")


def _as_mapping(override: Override) -> Mapping[str, Any]:
    if not isinstance(override.value, Mapping):
        raise ConfigError(f"{override} names no field; write set.SELECTOR.FIELD, as in set.conv.mode")
    return override.value


def _assign(node: Any, path: Sequence[str], override: Override) -> Any:
    """A copy of `node` with the value at `path` set or deleted. As in Hydra, a mapping merges into a mapping."""
    if not path:
        if isinstance(node, Mapping) and isinstance(override.value, Mapping):
            for name, value in override.value.items():
                node = _assign(node, [name], Override(f"{override.key}.{name}", value))
            return node
        return override.value
    key: Any = path[0]
    if isinstance(node, list | tuple):
        if not (key.removeprefix("-").isdecimal() and -len(node) <= int(key) < len(node)):
            raise ConfigError(
                f"{override.key}: {key} is not a position from 0 to {len(node) - 1}; "
                "to reach a layer by name or type, write set.SELECTOR.FIELD"
            )
        node, key = list(node), int(key)
        if _changes_type(node[key], path[1:], override):
            node[key] = {name: value for name, value in node[key].items() if name in ("name", "from")}
    else:
        node = dict(node) if isinstance(node, Mapping) else {}
        if override.delete and key not in node:
            raise ConfigError(f"{override}: the config has no {override.key}")
        node.setdefault(key, None)
    if override.delete and len(path) == 1:
        del node[key]
    else:
        node[key] = _assign(node[key], path[1:], override)
    return node


def _changes_type(layer: Any, path: Sequence[str], override: Override) -> bool:
    """Whether the override, at `path` within `layer`, makes it another kind of layer, which has other fields."""
    fields: Any = {".".join(path): override.value} if path else override.value
    if override.delete or not all(isinstance(side, Mapping) and "type" in side for side in (layer, fields)):
        return False
    return normal_name(str(layer["type"])) != normal_name(str(fields["type"]))
