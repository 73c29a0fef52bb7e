"""A run as a model: what its input must be like, and what its outputs are called."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NotRequired, Self, TypedDict

import numpy as np

from runner.config.experiment import Experiment
from runner.config.input import InputSpec
from runner.data.folders import natural_order
from runner.data.inputs import Input, open_input
from runner.data.labels import given_classes
from runner.data.sources import source_name
from runner.errors import ConfigError
from runner.formats.weights import WEIGHTS
from runner.machine import user_path
from runner.record.provenance import hash_file
from runner.record.record import CONFIG, RESULT, Record, read_record
from runner.record.stored_stack import StoredStack, recorded_shape
from runner.record.sweep_folder import is_sweep
from runner.tasks.base import Objective

# Without `shift`, which training never applies.
PREPROCESSING = ("alpha", "nodata", "gray", "resize", "crop", "mean", "std")
READING = ("layout", "shape", "header", "skip_columns", "key", "label_column", "splits")


class ModelFacts(TypedDict):
    """Each is None where it is not known."""

    classes: list[str] | None  # What the outputs are called, in order.
    input_shape: list[int] | None  # Of one example, as the first layer gets it.
    stored_shape: list[int] | None  # The same, before preprocessing.
    pixels: bool | None  # Whether the examples were pixels, with black read as 0 and white as 1.
    peak: float | None  # Their largest magnitude before preprocessing.
    outputs: NotRequired[int]  # The channels of the last layer.
    objective: NotRequired[Objective | None]


@dataclass(frozen=True)
class Origin:
    """What a job knows of the run that its model comes from. Its record keeps this, so that a rerun needs no other."""

    run: str
    input: dict[str, Any]  # That run's keys of PREPROCESSING and READING.
    facts: ModelFacts
    exact: bool = False  # Whether the input must fit the model even without `weights_strict`.
    trained_on: str | None = None  # A rerun's own copy of the fingerprints of what that run was trained on.

    @property
    def defaults(self) -> dict[str, Any]:
        """The keys of `input` that go with the model. Only a layout can say that examples are signals or volumes."""
        is_images = len(self.facts["input_shape"] or "hwc") == len("hwc")
        return {key: self.input[key] for key in (*PREPROCESSING, *["layout"] * (not is_images))}

    @property
    def objective(self) -> Objective | None:
        """A run of the first release recorded none, and could only classify."""
        if "objective" in self.facts or not (names := self.facts["classes"]):
            return self.facts.get("objective")
        return Objective(loss="cross_entropy", reading="cross_entropy", kind="classes", names=names, levels=None)

    def binds(self, experiment: Experiment) -> bool:
        """Whether the input must be one that the model was made for."""
        return self.exact or experiment.weights_strict

    def has_settings(self, settings: InputSpec, *keys: str) -> bool:
        return settings.model_dump(mode="json", include={*keys}) == {key: self.input[key] for key in keys}


def raw_values(values: np.ndarray, settings: InputSpec) -> np.ndarray:
    """With `mean` and `std` undone."""
    return np.asarray(values * np.array(settings.std or [1.0]) + np.array(settings.mean or [0.0]))


def recorded_peak(record: Record, settings: InputSpec) -> float | None:
    """The largest magnitude of a run's input before preprocessing. A little more, if channels had their own `std`."""
    if not (summary := record["input"]) or summary["max"] is None:
        return None
    return float(np.abs(raw_values(np.array([[summary["min"]], [summary["max"]]]), settings)).max())


class StoredModel(StoredStack):
    def __init__(self, folder: Path) -> None:
        if is_sweep(folder):
            raise ConfigError(f"{folder} is a sweep; name one of the job folders in it, such as {folder / '0'}")
        self.folder, self.record = folder.absolute(), read_record(folder)
        super().__init__(self.folder, self.record)
        self.is_trained = self.experiment.train.epochs > 0
        if self.is_trained and not (folder / WEIGHTS).is_file():
            raise ConfigError(f"{folder} has no {WEIGHTS}; a training run writes it when it ends, so resume it first")
        if not (self.record["input"] or (self.is_trained and self.record["model"])):
            raise ConfigError(f"{folder} holds no model: the run is {self.record['status']}")

    @classmethod
    def behind(cls, weights: str | None) -> Self | None:
        """The run that trained `weights`, if that names its folder or the file in it."""
        if not weights:
            return None
        path = user_path(weights)
        folders = [path, *(file.parent for file in (path, path.resolve()) if file.name == WEIGHTS)]
        runs = (folder for folder in folders if (folder / RESULT).is_file() and (folder / CONFIG).is_file())
        if not (folder := next(runs, is_sweep(path) and path)):
            return None
        if not (model := cls(folder)).is_trained and path.is_dir():
            raise ConfigError(f"weights: {path} did not train, so it has no {WEIGHTS}; use it with predict")
        return model if model.is_trained else None

    @cached_property
    def origin(self) -> Origin:
        settings = self.experiment.input.model_dump(mode="json", include={*PREPROCESSING, *READING})
        return Origin(str(self.folder), settings, (self.record["model"] or {}).get("facts") or self._derived_facts())

    def training_input(self, candidates: Sequence[str] = ()) -> Input | None:
        """The user's dataset as training split it: from where it was, or one of `candidates` with the same files."""
        source = self.experiment.input.source
        if not isinstance(source, str) or source_name(source):
            return None
        recorded = {entry["sha256"] for entry in self.files_of(source)}
        for candidate in dict.fromkeys([source, *candidates]):
            settings = self.experiment.input.model_copy(update={"source": candidate, "classes": None})
            with suppress(ConfigError, OSError):
                opened = open_input(settings, self.experiment.seed, training=True, loss=self.experiment.train.loss)
                if set(map(hash_file, opened.files)) == recorded:
                    return opened
        return None

    def _derived_facts(self) -> ModelFacts:
        """For a run of the first release, which recorded none."""
        settings, shape = self.experiment.input, recorded_shape(self.record)
        peak = recorded_peak(self.record, settings) if self.is_trained or self.experiment.weights else None
        pixels = None if peak is None else 0 < peak < 1.5
        return ModelFacts(
            classes=self._derived_classes(),
            input_shape=list(shape) if shape else None,
            stored_shape=list(shape) if shape and not (settings.resize or settings.crop) else None,
            pixels=pixels,
            peak=peak if self.is_trained or pixels else None,
            outputs=self.record["layers"][-1]["output_shape"][-1],
        )

    def _derived_classes(self) -> list[str] | None:
        """Such a run listed its classes only if there were at most 100."""
        if listed := self.record["metrics"].get("classes") or given_classes(self.experiment.input.classes)[0]:
            return list(listed)
        if not self.is_trained:
            return None
        names = self._class_folders() or ((opened := self.training_input()) and opened.classes)
        return list(names or map(str, range(self.record["output"]["shape"][-1])))

    def _class_folders(self) -> list[str]:
        paths = [Path(entry["name"]).parts[1:] for entry in self.files_of(self.experiment.input.source)]
        depth = int(any(parts and parts[0].lower() in ("train", "training") for parts in paths))
        return sorted({parts[depth] for parts in paths if len(parts) > depth + 1}, key=natural_order)
