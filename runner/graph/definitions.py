"""Blocks that users define under `blocks`, and use like a layer type."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import Field

from runner import limits
from runner.config.arithmetic import is_arithmetic
from runner.config.spec import Spec, normal_name
from runner.errors import ConfigError, brief, offer
from runner.graph.tuning import Tuning, tuning_keys
from runner.layers.base import Layer
from runner.layers.containers import Block
from runner.layers.registry import BUILT_IN, find_layer

FIRST = "first"  # In the use of a block: arguments for the first copy alone.
_ARGUMENT = re.compile(r"\$([A-Za-z_]\w*)")
_RESERVED = ("type", "from", FIRST, *Block.model_fields, *Tuning.model_fields)


class Definition(Spec):
    description: str | None = None
    args: dict[str, Any] = Field(default_factory=dict)  # With their defaults. One without a value is required.
    layers: list[Any]

    def instantiate(self, given: Mapping[str, Any], where: str) -> list[Any]:
        """The layers, with each `$name` replaced by that argument."""
        for key in given.keys() - self.args.keys():
            raise ConfigError(f"{where}: unknown key {key}; {offer(key, [*self.args, 'repeat', FIRST])}")
        arguments = {**self.args, **given}
        for key in arguments.keys() - given.keys():
            if arguments[key] is None:
                raise ConfigError(f"{where}: {key} is required")
        return list(_Substitution(arguments, where).apply(self.layers))


@dataclass
class _Substitution:
    arguments: Mapping[str, Any]
    where: str
    size: int = 0  # Arguments that are passed on multiply like YAML aliases, so what they make is counted.

    def apply(self, value: Any, *, is_argument: bool = False) -> Any:
        self.size += 1 + (len(value) // 100 if isinstance(value, str) else 0)
        if self.size > limits.YAML_VALUES:
            raise ConfigError(f"{self.where}: its arguments expand past the limit of {limits.YAML_VALUES:,} values")
        if isinstance(value, Mapping):
            return {key: self.apply(item, is_argument=is_argument) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.apply(item, is_argument=is_argument) for item in value]
        if is_argument or not isinstance(value, str):
            return value
        if whole := _ARGUMENT.fullmatch(value):
            return self._argument(whole)
        term = "({})" if is_arithmetic(_ARGUMENT.sub("1", value)) and not re.fullmatch(r"[\w$.-]+", value) else "{}"
        return _ARGUMENT.sub(lambda found: term.format(self._argument(found)), value)

    def _argument(self, found: re.Match[str]) -> Any:
        if found[1] not in self.arguments:
            raise ConfigError(f"{self.where}: {found[0]} is not among its args; {offer(found[1], self.arguments)}")
        return self.apply(self.arguments[found[1]], is_argument=True)


@dataclass(frozen=True)
class LayerType:
    """What a `type` stands for: a class, and for a user's block its definition."""

    name: str
    cls: type[Layer]
    definition: Definition | None = None

    @property
    def stem(self) -> str:
        """Of its default names, such as conv for conv1."""
        return self.name.rpartition(".")[2].lower()

    def settable(self, declared: Mapping[str, Any]) -> list[str]:
        """The fields that `set` may overwrite in a layer written as `declared`."""
        fields = ["type", "from", *(key for key in self.cls.model_fields if self.cls.takes(key, declared))]
        fields += tuning_keys(self.cls)
        return [*(key for key in fields if key != "layers"), *self.definition.args] if self.definition else fields


class LayerTypes:
    """The built-in and imported types, and those of a config's `blocks`."""

    def __init__(self, blocks: Mapping[str, Any]) -> None:
        self._blocks = {normal_name(str(name)): _read_definition(str(name), body) for name, body in blocks.items()}

    def find(self, written: Any, where: str) -> LayerType:
        if definition := self._blocks.get(name := normal_name(str(written))):
            return LayerType(name, Block, definition)
        try:
            return LayerType(*find_layer(written, self._blocks))
        except ConfigError as error:
            raise ConfigError(f"{where}: {error}") from error.__cause__


def _read_definition(name: str, body: Any) -> Definition:
    if normal_name(name) in BUILT_IN or not re.fullmatch(r"[^\W\d_]\w{0,63}", normal_name(name)):
        raise ConfigError(f"blocks: {brief(name)} cannot name a block; use a word that is not a built-in type")
    definition = Definition.parse({"layers": body} if isinstance(body, list) else body, f"blocks.{name}")
    for key in definition.args:
        if key in _RESERVED or not _ARGUMENT.fullmatch(f"${key}"):
            raise ConfigError(
                f"blocks.{name}: {brief(key)} cannot name an argument; use a word but {', '.join(_RESERVED)}"
            )
    return definition
