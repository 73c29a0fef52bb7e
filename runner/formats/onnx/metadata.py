"""What an exported file says about its model besides the layers. `import` reads it back."""

import json
from collections.abc import Mapping
from typing import Annotated, Literal, Self

from pydantic import Field

from runner.config.input import Alpha
from runner.config.spec import Count, Number, Spec
from runner.errors import ConfigError

Layout = Literal["nhwc", "nchw"]  # Channels last or first, on any number of axes.
_PREFIX = "convrunner."


class Preprocessing(Spec):
    """The keys of `input` that stand between a file and the first layer."""

    alpha: Alpha = "white"
    nodata: Number | None = None
    gray: bool = False
    resize: Count | tuple[Count, ...] | None = None
    crop: tuple[Count, ...] | None = None
    mean: tuple[Number, ...] | None = None
    std: tuple[Annotated[Number, Field(gt=0)], ...] | None = None


class Metadata(Spec):
    layout: Layout | None = None
    classes: list[str] | None = None
    preprocessing: Preprocessing | None = None
    loss: Literal["cross_entropy", "bce", "mse", "l1"] | None = None  # Which says how the output is read.

    def properties(self) -> dict[str, str]:
        """As the file's `metadata_props`: each field is JSON."""
        fields = self.model_dump(mode="json", exclude_defaults=True)
        return {_PREFIX + key: json.dumps(value) for key, value in fields.items()}

    @classmethod
    def read(cls, properties: Mapping[str, str]) -> Self:
        fields = {}
        for key in cls.model_fields:
            try:
                fields[key] = json.loads(properties.get(_PREFIX + key, "null"))
            except (ValueError, RecursionError):
                raise ConfigError(f"its metadata {_PREFIX}{key} is not JSON") from None
        return cls.parse(fields, "its metadata")
