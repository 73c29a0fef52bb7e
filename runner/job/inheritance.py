"""`weights=RUN`: taking over the run's preprocessing, and refusing a difference that nobody asked for."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from runner.config.declaration import Declaration
from runner.config.input import InputSpec
from runner.config.interpolation import literal
from runner.config.overrides import Override
from runner.errors import ConfigError, ShapeError
from runner.graph.expansion import Expansion, expand
from runner.job.differences import Differences, difference, refuse_differences, stack_differences
from runner.record.stored_model import PREPROCESSING, StoredModel


def expand_declared(declaration: Declaration, model: StoredModel | None = None) -> Expansion:
    """A head that is sized by the classes gets as many as `model` has."""
    classes = model.origin.facts.get("outputs") if model else None
    return expand(declaration.experiment.layers, declaration.sets, declaration.experiment.blocks, classes)


def inherit(declaration: Declaration, model: StoredModel) -> Declaration:
    experiment = declaration.experiment
    if experiment.weights_strict:
        refuse_differences(model, _unasked(declaration, model))
    unset = [key for key in _untyped(declaration, model) if not _is_set(experiment.input, key)]
    settings = experiment.input.model_copy(update={key: getattr(model.experiment.input, key) for key in unset})
    return replace(declaration, experiment=experiment.model_copy(update={"input": settings}))


def _differences(declaration: Declaration, model: StoredModel) -> Differences:
    """In the layers, and in the preprocessing that is set without having been typed."""
    found = stack_differences(model, expand_declared(declaration, model))
    for key in filter(PREPROCESSING.__contains__, _untyped(declaration, model)):
        now, then = (getattr(side.experiment.input, key) for side in (declaration, model))
        if _is_set(declaration.experiment.input, key) and not _is_same(key, now, then):
            found[f"input.{key}"] = difference(f"input.{key}", now, then)
    return found


def _unasked(declaration: Declaration, model: StoredModel) -> Differences:
    """A difference was asked for if it goes away without the command's overrides, or once the run has them too."""
    try:
        found = _differences(declaration, model)
    except ShapeError:  # `prepare` refuses it, and in a sweep that fails this job alone.
        return {}
    if not found:
        return {}
    for overrides in ([], list(_as_in_the_run(declaration, model))):
        with suppress(ConfigError):  # The files may not make a stack without the overrides.
            undone = declaration.undone(overrides)
            found = _still(found, _differences(replace(undone, sets=undone.sets[:1]), model))
    with suppress(ConfigError):  # A `set` entry may select nothing in the run.
        left = stack_differences(model, expand_declared(declaration, model), declaration.sets[1:])
        found = _still(found, left | {key: text for key, text in found.items() if key.startswith("input.")})
    return found


def _still(found: Differences, other: Differences) -> Differences:
    """Those that `other` has too. Of a layer that it lacks, or has with another type, it cannot clear any."""

    def stays(key: str) -> bool:
        layer = key.rpartition(".")[0]
        return not other.keys().isdisjoint([key, layer, f"{layer}.type"])

    return {key: text for key, text in found.items() if stays(key)}


def _as_in_the_run(declaration: Declaration, model: StoredModel) -> Iterator[Override]:
    """The run's value for each key of `layers` or `vars` that was typed, unless the run was given the same text."""
    repeated = {
        text.partition("=")[0].lstrip("+") for text in declaration.overrides if text in model.record["overrides"]
    }
    for key in declaration.typed:
        if key.partition(".")[0] in ("layers", "vars") and key not in repeated:
            value: Any = {"layers": model.experiment.layers, "vars": model.experiment.vars}
            with suppress(LookupError, ValueError, TypeError):
                for part in key.split("."):
                    value = value[int(part) if isinstance(value, list) else part]
                yield Override(key, literal(value))


def _untyped(declaration: Declaration, model: StoredModel) -> list[str]:
    return [key for key in model.origin.defaults if f"input.{key}" not in declaration.typed]


def _is_set(settings: InputSpec, key: str) -> bool:
    return bool(getattr(settings, key) != InputSpec.model_fields[key].default)


def _is_same(key: str, one: Any, other: Any) -> bool:
    """One value stands for itself along every axis or channel, except that `resize: 8` keeps the proportions."""
    is_uniform = isinstance(one, tuple) and isinstance(other, tuple) and len({*one, *other}) == 1
    return bool(one == other or (is_uniform and key != "resize"))
