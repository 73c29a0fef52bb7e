"""The base of every validated config section, the field types they share, and their error messages."""

import typing
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer, ValidationError, field_validator

from runner import limits
from runner.config.arithmetic import evaluated
from runner.errors import ConfigError, brief, offer


class Spec(BaseModel):
    # Schemas are built on first use, so a command pays only for the sections it reads.
    model_config = ConfigDict(extra="forbid", defer_build=True, allow_inf_nan=False)

    @field_validator("*", mode="wrap")
    @classmethod
    def _take_arithmetic(cls, value: Any, validate: Callable[[Any], Any]) -> Any:
        """Only where the text itself is refused, so that a name such as 1-2 stays text."""
        try:
            return validate(value)
        except ValidationError:
            return validate(evaluated(value))

    @classmethod
    def parse(cls, raw: Any, where: str = "") -> Self:
        """Validate `raw`, or raise a ConfigError that starts with `where` and names the field and its value."""
        try:
            return cls.model_validate(raw)
        except ValidationError as error:
            # A misspelt key also makes the right one missing, so it is the cause to report.
            first = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
            raise ConfigError((f"{where}: " if where else "") + _describe(cls, first)) from None


def _describe(model: type[BaseModel], error: Any) -> str:
    # A position may be in the pair that a single number became, which the user never wrote.
    path = ".".join(key for key in error["loc"] if isinstance(key, str))
    if error["type"] == "extra_forbidden":
        *parents, key = error["loc"]
        return f"unknown key {path}; {offer(key, _section(model, parents).model_fields)}"
    if error["type"] == "missing":
        return f"{path} is required"
    if error["type"] == "value_error":
        return (f"{path}: " if path else "") + str(error["ctx"]["error"])
    if error["type"] == "model_type":
        keys = ", ".join(_section(model, error["loc"]).model_fields)
        return f"{path or 'this'} should be a mapping with keys from {keys}, not {brief(error['input'])}"
    return f"{path}: {brief(error['input'])} is not valid; {error['msg'].replace('Input should', 'it should')}"


def _section(model: type[BaseModel], path: Sequence[Any]) -> type[BaseModel]:
    """The model that validates the mapping at `path`."""
    for key in path:
        pending = [model.model_fields[key].annotation] if key in model.model_fields else []
        while pending:
            annotation = pending.pop()
            pending += typing.get_args(annotation)
            if isinstance(annotation, type) and not typing.get_args(annotation) and issubclass(annotation, BaseModel):
                model = annotation
    return model


def normal_name(text: str) -> str:
    """`Leaky-ReLU` as `leaky_relu`."""
    return text.strip().lower().replace("-", "_").replace(" ", "_")


def one_of(choices: Any, **aliases: str) -> BeforeValidator:
    """Lets the Literal type `choices` take any letter case and `aliases`, and explains a wrong value."""
    valid = typing.get_args(choices)

    def read(value: Any) -> str:
        name = normal_name(str(value))
        name = aliases.get(name, name)
        if name not in valid:
            raise ValueError(f"{brief(value)} is not valid; {offer(value, valid)}")
        return name

    return BeforeValidator(read, typing.Literal[(*valid, *aliases)])


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"{str(value).lower()} is not valid; it should be a number")
    return value


def _as_pair(value: Any) -> Any:
    if not isinstance(value, list | tuple):
        return (value, value)
    if len(value) != 2:
        raise ValueError(f"{brief(value)} is not valid; it should be n, or [before, after]")
    return value


def _by_axis(value: Any) -> Any:
    if isinstance(value, list | tuple) and not 1 <= len(value) <= limits.AXES:
        raise ValueError(f"{brief(value)} is not valid; it should be n, or one for each axis, such as [h, w]")
    return value if isinstance(value, list | tuple) else (value,)


def _shortest(values: tuple[Any, ...]) -> Any:
    """As a person writes it: a lone value, or a lone pair of equal sides, without its list."""
    first = values[0] if isinstance(values[0], tuple) else values[:1]
    return first[0] if len(values) == len(set(first)) == 1 else values


def per_axis(item: Any) -> tuple[Any, ...]:
    """Annotations for a tuple with an `item` for each spatial axis. A lone item holds for all of them."""
    return BeforeValidator(
        _by_axis, item | Annotated[list[item], Field(min_length=1, max_length=limits.AXES)]
    ), PlainSerializer(_shortest, when_used="json")


def _none_if_off(value: Any) -> Any:
    return None if value is False or (isinstance(value, str) and value.lower() in ("none", "off", "null")) else value


MayBeOff = BeforeValidator(_none_if_off)
Number = Annotated[float, BeforeValidator(_not_boolean)]
Whole = Annotated[int, Field(ge=0), BeforeValidator(_not_boolean)]
Count = Annotated[int, Field(ge=1), BeforeValidator(_not_boolean)]
_Extent = Annotated[int, Field(ge=1, le=limits.WINDOW_EXTENT), BeforeValidator(_not_boolean)]
_Margin = Annotated[int, Field(ge=0, le=limits.WINDOW_EXTENT), BeforeValidator(_not_boolean)]
_Signed = Annotated[int, Field(ge=-limits.WINDOW_EXTENT, le=limits.WINDOW_EXTENT), BeforeValidator(_not_boolean)]
_Sides = Annotated[tuple[_Margin, _Margin], BeforeValidator(_as_pair)]
_SignedSides = Annotated[tuple[_Signed, _Signed], BeforeValidator(_as_pair)]

Extents = Annotated[tuple[_Extent, ...], *per_axis(_Extent)]
Margins = Annotated[tuple[_Margin, ...], *per_axis(_Margin)]
Padding = Annotated[tuple[_Sides, ...], *per_axis(_Margin | tuple[_Margin, _Margin])]
SignedPadding = Annotated[tuple[_SignedSides, ...], *per_axis(_Signed | tuple[_Signed, _Signed])]
