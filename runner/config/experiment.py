"""An experiment: every top-level key, with its default."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from runner.config.compute import Compute
from runner.config.input import InputSpec
from runner.config.spec import Count, MayBeOff, Number, Spec, Whole, one_of
from runner.config.sweep import Ray, Slurm, Sweep
from runner.config.training import Train
from runner.errors import brief

Launcher = Literal["local", "ray", "slurm"]
Track = Literal["tensorboard", "mlflow"]
_MOST_REPEATS = 1_000_000


def _read_repeats(value: Any) -> Any:
    if value != "auto" and not (type(value) is int and 0 <= value <= _MOST_REPEATS):
        raise ValueError(
            f"{brief(value)} is not valid; use auto, or a whole number up to the limit of {_MOST_REPEATS:,}"
        )
    return value


def _read_switch(value: Any) -> Any:
    if value != "auto" and not isinstance(value, bool):
        raise ValueError(f"{brief(value)} is not valid; valid choices: auto, true, false")
    return value


def _read_range(value: Any) -> Any:
    is_pair = isinstance(value, list | tuple) and len(value) == 2 and all(type(end) in (int, float) for end in value)
    if not (-math.inf < value[0] < value[1] < math.inf if is_pair else value in ("auto", "output")):
        raise ValueError(f"{brief(value)} is not valid; use auto, output, or [black, white] with black below white")
    return value


Text = Annotated[str, BeforeValidator(lambda value: str(value) if isinstance(value, int | float | Path) else value)]
Seed = Annotated[Whole, Field(lt=2**32)]
_MayBeEmpty = BeforeValidator(lambda value: {} if value in (None, False, "off", "none") else value)


class Timing(Spec):
    warmup: Annotated[Whole, Field(le=_MOST_REPEATS)] = 3
    repeats: Annotated[int | Literal["auto"], BeforeValidator(_read_repeats)] = "auto"
    per_layer: bool = False
    backward: bool = False


class Save(Spec):
    output: Annotated[bool | Literal["auto"], BeforeValidator(_read_switch)] = "auto"
    layers: bool = False
    gradients: bool = False
    images: bool = False
    range: Annotated[Literal["auto", "output"] | tuple[Number, Number], BeforeValidator(_read_range)] = "auto"


class _Subject(Spec):
    name: Text = "run"
    description: Text | None = None
    input: InputSpec
    blocks: Annotated[dict[str, Any], _MayBeEmpty] = Field(default_factory=dict)
    layers: list[Any]
    set: dict[str, Any] = Field(default_factory=dict)
    vars: Annotated[dict[str, Any], _MayBeEmpty] = Field(default_factory=dict)
    weights: Annotated[Text | None, MayBeOff] = None
    weights_strict: bool = True
    train: Annotated[Train, _MayBeEmpty] = Field(default_factory=Train)
    seed: Seed = 0


class Experiment(Compute, _Subject):
    check: bool = False
    timing: Timing = Field(default_factory=Timing)
    save: Save = Field(default_factory=Save)
    track: Annotated[Annotated[Track, one_of(Track)] | None, MayBeOff] = None
    sweep: Annotated[Sweep | None, MayBeOff] = None
    launcher: Annotated[Launcher, one_of(Launcher, submitit="slurm")] = "local"
    workers: Count = 1
    ray: Ray = Field(default_factory=Ray)
    slurm: Slurm = Field(default_factory=Slurm)
    out: Text = "outputs"
