"""Reading a source as a model needs it: the right axes, channels and scale, or else a message."""

import math
import typing
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from runner.config.experiment import Experiment
from runner.config.input import InputSpec, Layout
from runner.data.arrays import ARRAY_SUFFIXES
from runner.data.examples import white_of
from runner.data.inputs import Input, open_input
from runner.errors import ConfigError, ShapeError, dims
from runner.graph.expansion import Link
from runner.graph.nodes import declared_weights, infer_shapes
from runner.layers.base import Shape
from runner.record.stored_model import READING, ModelFacts, Origin, raw_values

_SAMPLED_VALUES = 2**20
_FAR = 8  # Values this many times larger or smaller than a model's are on another scale.


@dataclass(frozen=True)
class Fitted:
    """A source, with the settings that it was read with."""

    input: Input
    settings: InputSpec
    notes: tuple[str, ...] = ()


def open_fitted(experiment: Experiment, origin: Origin | None, loss: str) -> Fitted:
    def read(settings: InputSpec, *notes: str) -> Fitted:
        return Fitted(open_input(settings, experiment.seed, experiment.train.epochs > 0, loss), settings, notes)

    def changed(fitted: Fitted, note: str, **changes: Any) -> Fitted:
        return read(fitted.settings.model_copy(update=changes), *fitted.notes, note)

    if origin is None or not (shape := origin.facts["input_shape"]):
        return read(experiment.input)
    given, strict = experiment.input, origin.binds(experiment)
    fitted = _best_reading(read, given, origin, tuple(shape))
    channels = fitted.input.shapes[0][-1], shape[-1]
    # Without `strict`, a new first layer may be meant to take the colours, or the grey that was asked for.
    if channels == (3, 1) and strict:
        fitted = changed(fitted, "colour is read as grey, as the model has one channel", gray=True)
    if channels == (1, 3) and (strict or not given.gray):
        three = (given.std or (1.0,)) * 3  # With three values of `std`, one channel is repeated.
        fitted = changed(fitted, "grey is repeated to the model's three channels", std=three[:3])
    is_divided = max(given.std or [1]) > _FAR * max(origin.input["std"] or [1])  # By the user's own `std`.
    if not is_divided and (white := _white(fitted, origin.facts)) > 1:
        note = f"the array is divided by {white}, as the model takes values from 0 to 1"
        return changed(fitted, note, **_rescaled(fitted.settings, white))
    if strict and not experiment.train.epochs and origin.has_settings(given, "mean", "std"):
        _require_scale(fitted, origin.facts)
    return fitted


def _best_reading(read: Callable[[InputSpec], Fitted], given: InputSpec, origin: Origin, shape: Shape) -> Fitted:
    """An array's axes can often be read in several ways. The model's shape settles which, or else the user must."""
    ranked: defaultdict[tuple[bool, ...], list[Fitted]] = defaultdict(list)
    errors = []
    for changes in _readings(given, origin, shape):
        try:
            fitted = read(given.model_copy(update=changes))
        except ConfigError as error:
            errors.append(error)
            continue
        if fitted.input.stored_shapes == [tuple(origin.facts["stored_shape"] or ())]:
            return fitted
        sizes, channels = fitted.input.shapes[0][:-1], fitted.input.stored_shapes[0][-1]
        can_fit = len(sizes) == len(shape) - 1 and (channels == shape[-1] or {channels, shape[-1]} == {1, 3})
        if can_fit or not changes:
            ranked[can_fit, (*sizes, shape[-1]) == shape, "layout" not in changes, channels == shape[-1]].append(fitted)
    if not ranked:
        raise errors[0]
    best = ranked[max(ranked)]
    if (
        len(layouts := {(fitted.settings.layout or "").removeprefix("n"): fitted.settings.layout for fitted in best})
        > 1
    ):
        choices = " or ".join(map(str, layouts.values()))
        raise ConfigError(f"the array fits the model in more than one way; set input.layout to {choices}")
    return best[0]


def _readings(given: InputSpec, origin: Origin, shape: Shape) -> Iterator[dict[str, Any]]:
    """Changes to `given`, the likeliest first. None replaces a key that it sets."""
    yield {}
    if isinstance(given.source, str) and Path(given.source).suffix.lower() not in ARRAY_SUFFIXES:
        return
    own = InputSpec.parse({"source": "sample"} | {key: origin.input.get(key) for key in READING})
    as_trained = {key: getattr(own, key) for key in READING}
    unlabelled = {key: as_trained[key] for key in ("header", "skip_columns")}
    rows = {"shape": own.shape or tuple(origin.facts["stored_shape"] or ()) or None}
    layouts = [{"layout": name} for name in typing.get_args(Layout) if len(set(name) - {"n", "c"}) == len(shape) - 1]
    is_open = {key: getattr(given, key) in (None, origin.defaults.get(key)) for key in READING}
    tried: list[dict[str, Any]] = [{}]
    for reading in (as_trained, rows, rows | unlabelled, *layouts):
        changes = {key: new for key, new in reading.items() if is_open[key] and new not in (None, getattr(given, key))}
        if changes not in tried:
            tried.append(changes)
            yield changes


def _raw_range(fitted: Fitted) -> tuple[float, float]:
    """Of the first examples, before `mean` and `std`."""
    if fitted.input.value_range:
        return 0, 1
    batch = next(fitted.input.batches(max(_SAMPLED_VALUES // math.prod(fitted.input.shapes[0]), 1), np.float32))
    values = raw_values(batch.values, fitted.settings)
    values = values[np.isfinite(values)]
    return (float(values.min()), float(values.max())) if values.size else (0, 0)


def _white(fitted: Fitted, facts: ModelFacts) -> int:
    """What to divide an array of unsigned pixels by, if the model learnt from values up to 1."""
    if fitted.input.stored_dtype is None or fitted.input.value_range or not 0 < (facts["peak"] or 0) < 1.5:
        return 1
    is_mask = not facts["pixels"] and _raw_range(fitted)[1] < 1.5
    return 1 if is_mask else white_of(fitted.input.stored_dtype)


def _require_scale(fitted: Fitted, facts: ModelFacts) -> None:
    if not (peak := facts["peak"]) or fitted.input.seeded:
        return
    low, high = _raw_range(fitted)
    found = max(-low, high)
    if facts["pixels"]:
        is_off, scale = low < -0.9 or high > 2, "pixels from 0 to 1, which it normalises itself"
    else:
        is_off, scale = (peak < 1.5 and found > _FAR) or (peak > _FAR and 0 < found <= 1), f"values up to {peak:.4g}"
    if is_off:
        fix = _rescaled(fitted.settings, 255 if found > peak else 1 / 255)
        keys = " ".join(_override(key, [f"{value:.6g}" for value in values]) for key, values in fix.items() if values)
        raise ConfigError(
            f"input.source holds values from {low:.4g} to {high:.4g}, but the model takes {scale}. "
            f"If white is 255 on one side and 1 on the other, add {keys}; to go on as it is, add weights_strict=false"
        )


def _rescaled(settings: InputSpec, factor: float) -> dict[str, Any]:
    """The `mean` and `std` that first divide by `factor`."""
    mean = settings.mean and tuple(factor * value for value in settings.mean)
    return {"mean": mean, "std": tuple(factor * value for value in settings.std or (1.0,))}


def _override(key: str, values: Sequence[Any]) -> str:
    return f"'input.{key}=[{','.join(map(str, values))}]'"


def size_note(links: Sequence[Link], shapes: Sequence[Shape], origin: Origin, *, strict: bool) -> str | None:
    """Refuses inputs whose size the model's weights cannot take. Says so if they merely are not the size it knows."""
    trained = tuple(origin.facts["input_shape"] or ())
    if not trained or not (other := next((shape for shape in shapes if shape != trained), None)):
        return None
    weights = _weight_shapes(links, trained)
    # A dense layer's weights tie it to one size, even where another happens to give it as many values.
    is_tied = weights != _weight_shapes(links, (*(size * 64 for size in trained[:-1]), trained[-1]))
    mismatch = f"the model was made for inputs of {dims(trained)}, and these are {dims(other)}"
    if strict and (is_tied or any(_weight_shapes(links, shape) != weights for shape in shapes)):
        if (len(other), other[-1]) != (len(trained), trained[-1]):
            raise ShapeError(f"{mismatch}; the last axis counts channels, and input.layout says which an array's is")
        key = "crop" if isinstance(origin.input["resize"], int) else "resize"
        raise ShapeError(f"{mismatch}; add {_override(key, trained[:-1])}")
    return mismatch if weights else None


def _weight_shapes(links: Sequence[Link], shape: Shape) -> list[Shape] | None:
    try:
        return [weight.shape for weight in declared_weights(infer_shapes(links, shape)).values()]
    except ShapeError:
        return None
