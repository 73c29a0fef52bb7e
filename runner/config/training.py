"""The `train` section."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator

from runner.config.spec import Count, MayBeOff, Number, Spec, Whole, normal_name, one_of
from runner.errors import brief, offer

Optimizer = Literal["adam", "adamw", "sgd", "muon"]
Schedule = Literal["constant", "cosine", "linear", "one_cycle"]
Share = Annotated[Number, Field(ge=0, lt=1)]
_USUAL_MOMENTUM = {"sgd": 0.0, "adam": 0.9, "adamw": 0.9, "muon": 0.95}
_DEFAULT_AUGMENTATIONS = {"flip": True, "shift": 2, "crop": 0.35, "mixup": 0.2}


class Augment(Spec):
    flip: bool = False  # Mirror left to right, half of the time.
    shift: Whole = 0  # Move by up to this many pixels along each axis.
    crop: Annotated[Number, Field(ge=0, le=1)] = 0.0  # The smallest share of the area that a random crop keeps.
    mixup: Annotated[Number, Field(ge=0)] = 0.0  # The alpha of the Beta distribution that blends two examples.

    @field_validator("crop", "mixup", mode="before", json_schema_input_type=float | bool)
    @classmethod
    def _on_or_off(cls, value: Any, info: Any) -> Any:
        return value * _DEFAULT_AUGMENTATIONS[info.field_name] if isinstance(value, bool) else value


def _read_augment(value: Any) -> Any:
    """`flip` or `[flip, shift]` stand for the usual amounts."""
    if not isinstance(value, str | list):
        return value or {}
    names = [normal_name(str(name)).removesuffix("s") for name in ([value] if isinstance(value, str) else value)]
    for name in names:
        if name not in (valid := ["none", *_DEFAULT_AUGMENTATIONS]):
            raise ValueError(f"{brief(name)} is not valid; {offer(name, valid)}")
    return {name: amount for name, amount in _DEFAULT_AUGMENTATIONS.items() if name in names}


def _read_class_weights(value: Any) -> Any:
    is_list = isinstance(value, list | tuple) and all(type(one) in (int, float) and one >= 0 for one in value)
    if not (any(value) if is_list else value in (None, "balanced")):
        raise ValueError(f"{brief(value)} is not valid; use balanced, or a list with a weight from 0 for each class")
    return value


ClassWeights = Annotated[
    Literal["balanced"] | tuple[Number, ...] | None, BeforeValidator(_read_class_weights), MayBeOff
]


class Train(Spec):
    epochs: Whole = 0
    loss: str = "auto"  # A name or an import path, which `runner.tasks` looks up.
    batch_size: Count = 128
    optimizer: Annotated[Optimizer, one_of(Optimizer)] = "adam"
    lr: Annotated[Number, Field(gt=0)] = 1e-3
    schedule: Annotated[Schedule, one_of(Schedule, onecycle="one_cycle")] = "constant"
    warmup: Annotated[Number, Field(ge=0)] = 0.0  # In epochs.
    clip: Annotated[Annotated[Number, Field(gt=0)] | None, MayBeOff] = None  # The largest norm of all gradients.
    momentum: Share = 0.0  # 0 stands for the optimizer's usual one.
    weight_decay: Annotated[Number, Field(ge=0)] = 0.0
    label_smoothing: Share = 0.0
    class_weights: ClassWeights = None
    augment: Annotated[Augment, BeforeValidator(_read_augment, Augment | str | list[str] | None)] = Field(
        default_factory=Augment
    )
    validation: Share = 0.1
    patience: Annotated[Count | None, MayBeOff] = None

    @field_validator("loss")
    @classmethod
    def _in_any_spelling(cls, loss: str) -> str:
        return loss if "." in loss else normal_name(loss)

    @field_validator("patience")
    @classmethod
    def _needs_validation(cls, patience: int | None, info: Any) -> int | None:
        if patience and info.data.get("validation") == 0:
            raise ValueError("early stopping watches the validation split, so train.validation must be above 0")
        return patience

    @property
    def beta(self) -> float:
        """How much of its running mean of gradients the optimizer keeps at each step."""
        return self.momentum or _USUAL_MOMENTUM[self.optimizer]

    def held_out(self, examples: int) -> int:
        """How many of the training split's examples are kept for validation."""
        return max(round(examples * self.validation), 1) if self.validation else 0
