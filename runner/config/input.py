"""What a stack runs on, and how it is prepared."""

import math
import os
from numbers import Real
from typing import Annotated, Any, Literal, Self, get_args

import numpy as np
from pydantic import BeforeValidator, Field, PlainSerializer, ValidationInfo, field_validator, model_validator

from runner.config.arithmetic import evaluated
from runner.config.matrix import parse_matrix
from runner.config.spec import Count, Number, Spec, normal_name, one_of
from runner.errors import brief

Layout = Literal[
    "hw", "hwc", "chw", "nhw", "nhwc", "nchw",
    "w", "wc", "cw", "nw", "nwc", "ncw",
    "dhw", "dhwc", "cdhw", "ndhw", "ndhwc", "ncdhw",
]  # fmt: skip
Role = Literal["train", "validation", "test"]
Alpha = Literal["white", "keep"]
ROLES: tuple[Role, ...] = get_args(Role)


def spatial_axes(layout: str | None) -> str:
    """w for signals, hw for images, dhw for volumes."""
    return (layout or "hw").strip("nc")


def _read_source(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, list | tuple):
        return _as_json(parse_matrix(value))
    if hasattr(value, "__array__"):
        return np.asarray(value)
    if isinstance(value, bool) or not isinstance(value, str | int) or value == "":
        raise ValueError(f"{brief(value)} is not valid; it should be a matrix, a path, or a name such as sample")
    return str(value)  # YAML reads a folder called 2024 as a number.


def _read_target(value: Any) -> Any:
    if isinstance(value, bool | float) or (isinstance(value, str) and not value):
        raise ValueError(f"{brief(value)} is not valid; it should be input, a matrix such as [[0.5]], or a path")
    return None if value is None else _read_source(value)


def _read_ignore(value: Any) -> Any:
    if value is None or value is False or (isinstance(value, int) and value is not True):
        return value
    raise ValueError(f"{brief(value)} is not valid; it should be a whole number, or false to ignore no cell")


def _as_json(source: Any) -> Any:
    """An array as nested lists that strict JSON can hold: NaN and the infinities are text."""
    if isinstance(source, np.ndarray):
        return [_as_json(row) for row in (source if source.ndim > 1 else source.astype(float).tolist())]
    if isinstance(source, float) and not math.isfinite(source):
        return str(source)
    return int(source) if isinstance(source, float) and source.is_integer() and abs(source) < 2**53 else source


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _as_names(value: Any) -> Any:
    return [str(name) for name in value] if isinstance(value, list | tuple) else value


def _read_splits(value: Any) -> Any:
    """Checked here as one type or the other, so that a mistake gets one message rather than one for each."""
    if value is False:
        return value
    if isinstance(value, dict) and value:
        splits = {"validation" if role in ("val", "valid") else role: str(name) for role, name in value.items()}
        if splits.keys() <= set(ROLES) and len(set(splits.values())) == len(value):
            return splits
    raise ValueError(
        f"{brief(value)} is not valid; it should be false, or give train, validation or test each a name of its own, "
        "as in {train: a, test: b}"
    )


Source = Annotated[Any, BeforeValidator(_read_source), PlainSerializer(_as_json, when_used="json")]
_Positive = Annotated[Number, Field(gt=0)]
_Shape = Annotated[tuple[Count, ...], Field(min_length=1, max_length=5), BeforeValidator(_as_list, int | list[int])]
_Means = Annotated[tuple[Number, ...], Field(min_length=1), BeforeValidator(_as_list, float | list[float])]
_Deviations = Annotated[tuple[_Positive, ...], Field(min_length=1), BeforeValidator(_as_list, float | list[float])]


class InputSpec(Spec):
    source: Source
    target: Annotated[Any, BeforeValidator(_read_target), PlainSerializer(_as_json, when_used="json")] = None
    shape: _Shape | None = None
    layout: Annotated[Layout, one_of(Layout)] | None = None
    key: str | None = None  # The array to take from an npz file that holds several.
    header: bool | None = None  # Whether a table's first row names its columns, where that cannot be told.
    label_column: str | int | tuple[str | int, ...] | None = None
    skip_columns: Annotated[tuple[str | int, ...], BeforeValidator(_as_list, str | int | list[str | int])] | None = None
    splits: Annotated[dict[Role, str] | Literal[False], BeforeValidator(_read_splits)] | None = None
    classes: Annotated[tuple[str, ...] | str, BeforeValidator(_as_names)] | None = None
    ignore: Annotated[Any, BeforeValidator(_read_ignore, int | Literal[False] | None)] = None  # In masks.
    limit: Count | None = None
    batch_size: Count | None = None
    alpha: Annotated[Alpha, one_of(Alpha)] = "white"
    nodata: Number | None = None  # What a GeoTIFF's no-data cells read as, if not NaN.
    gray: bool = False
    resize: int | tuple[int, ...] | None = None
    crop: tuple[int, ...] | None = None
    shift: tuple[int, ...] | None = None
    mean: _Means | None = None
    std: _Deviations | None = None
    noise: Annotated[Number, Field(ge=0)] = 0.0

    @property
    def label_columns(self) -> tuple[str | int, ...]:
        return () if self.label_column is None else tuple(_as_list(self.label_column))

    @field_validator("resize", "crop", "shift", mode="before", json_schema_input_type=int | list[int] | None)
    @classmethod
    def _one_for_each_axis(cls, value: Any, info: ValidationInfo) -> Any:
        if value is None:
            return None
        axes = spatial_axes(info.data.get("layout"))
        numbers = [int(n) if isinstance(n, str) and n.isdecimal() else n for n in evaluated(_as_list(value))]
        alone = {"resize": "the short side in pixels, or ", "crop": "n, or ", "shift": ""}[str(info.field_name)]
        is_whole = all(isinstance(n, Real) and not isinstance(n, bool) and float(n).is_integer() for n in numbers)
        fits = len(numbers) == len(axes) or (alone and len(numbers) == 1)
        if not is_whole or not fits or (alone and min(numbers) < 1):
            raise ValueError(f"{brief(value)} is not valid; it should be {alone}[{', '.join(axes)}]")
        if len(numbers) == 1:
            return numbers[0] if info.field_name == "resize" else [numbers[0]] * len(axes)
        return numbers

    @model_validator(mode="after")
    def _random_has_shape(self) -> Self:
        if self.shape is None and isinstance(self.source, str) and normal_name(self.source) == "random":
            raise ValueError("source: random needs input.shape, such as [512, 512] or [8, 224, 224, 3]")
        return self
