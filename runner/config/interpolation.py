"""`${...}` in configs."""

import re
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from runner import limits
from runner.config.arithmetic import is_arithmetic
from runner.errors import ConfigError

_REFERENCE = re.compile(r"(?<!\\)\$\{\s*(\.*)([\w.\[\]-]+)\s*\}")
_CHARACTERS_PER_VALUE = 100
_TEXT_KEYS = ("name", "description", "out", "weights", "source", "classes", "kernel")

# With mid: "32 + 8", the text "${mid} * 2" must come to 80.
OmegaConf.register_new_resolver("runner.term", lambda term: f"({term})" if is_arithmetic(term) else term, replace=True)


def literal(value: Any) -> Any:
    """`value` with its text escaped, so that interpolation gives it back unchanged."""
    if isinstance(value, Mapping):
        return {key: literal(item) for key, item in value.items()}
    if isinstance(value, list):
        return [literal(item) for item in value]
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value


def interpolate(tree: dict[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """`tree` with every reference replaced. A reference may also name one of `defaults`."""
    pending = [key for key, value in tree.items() if any("${" in text or text == "???" for text in _texts(value))]
    if not pending:
        return tree
    whole = {**defaults, **tree}
    _require_bounded(whole, pending)
    try:
        config = OmegaConf.create(_with_terms(whole), flags={"allow_objects": True})
        return tree | {key: _plain(config[key]) for key in pending}
    except MissingMandatoryValue as error:
        raise ConfigError(f"{error.full_key} is ???, so it needs a value: add {error.full_key}=VALUE") from None
    except OmegaConfBaseException as error:
        raise ConfigError(f"{error.full_key}: {str(error).splitlines()[0]}") from None


def _with_terms(value: Any) -> Any:
    """`value` with each reference inside arithmetic marked as one term of it."""
    if isinstance(value, Mapping):
        return {key: item if key in _TEXT_KEYS else _with_terms(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_terms(item) for item in value]
    if isinstance(value, str) and is_arithmetic(re.sub(r"\$\w+", "1", _REFERENCE.sub("1", value))):
        return _REFERENCE.sub(r"${runner.term:\g<0>}", value)
    return value


def _plain(value: Any) -> Any:
    return OmegaConf.to_container(value, resolve=True, throw_on_missing=True) if OmegaConf.is_config(value) else value


def _require_bounded(tree: Mapping[str, Any], keys: list[str]) -> None:
    """References multiply like YAML aliases, so what they stand for is counted before any is resolved."""

    @cache
    def children(path: tuple[str, ...]) -> dict[str, Any]:
        return _children(children(path[:-1]).get(path[-1]) if path else tree)

    @cache
    def size(path: tuple[str, ...]) -> int:
        value = children(path[:-1]).get(path[-1]) if path else tree
        if not isinstance(value, str):
            return 1 + sum(size((*path, key)) for key in children(path))
        # Each leading dot climbs one level; without any, a reference starts at the top.
        references = ((path[: -len(dots)] if dots else (), name) for dots, name in _REFERENCE.findall(value))
        reached = sum(size((*start, *re.findall(r"[\w-]+", name))) for start, name in references)
        return 1 + len(value) // _CHARACTERS_PER_VALUE + reached

    for key in keys:
        try:
            if size((key,)) > limits.YAML_VALUES:
                raise ConfigError(f"{key}: its interpolations expand past the limit of {limits.YAML_VALUES:,} values")
        except RecursionError:
            raise ConfigError(f"{key}: its interpolations refer to each other in a circle") from None


def _children(value: Any) -> dict[str, Any]:
    pairs = value.items() if isinstance(value, Mapping) else enumerate(value) if isinstance(value, list) else ()
    return {str(key): item for key, item in pairs}


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    for item in _children(value).values():
        yield from _texts(item)
