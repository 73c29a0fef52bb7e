"""`frozen` and `lr_scale`: how a layer or block takes part in training. Neither changes what it computes."""

from typing import Annotated

from pydantic import Field

from runner.config.spec import Number, Spec
from runner.layers.base import Layer
from runner.layers.containers import Block, Residual


class Tuning(Spec):
    """What is not set comes from the nearest block around the layer that sets it."""

    frozen: bool | None = None
    lr_scale: Annotated[Number, Field(ge=0)] | None = None

    @property
    def rate(self) -> float:
        """The layer's share of the learning rate."""
        return 1.0 if self.lr_scale is None else self.lr_scale

    def describe(self) -> str:
        return "frozen" if self.frozen else f"lr x {self.rate:g}" * (self.rate != 1)

    def within(self, outer: "Tuning") -> "Tuning":
        return outer.model_copy(update={key: value for key, value in self if value is not None})


def tuning_keys(cls: type[Layer]) -> list[str]:
    """Those that layers of this type take. A user's layer with a field of the same name keeps its own meaning."""
    may_learn = cls in (Block, Residual) or cls.weights is not Layer.weights
    return [key for key in Tuning.model_fields if may_learn and key not in cls.model_fields]
