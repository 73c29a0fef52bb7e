"""`runner.load`: a run as a model."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from runner.api.results import Result, carry_out
from runner.api.running import store_array
from runner.config.input import Alpha
from runner.config.interpolation import literal
from runner.config.overrides import Override, parse_override
from runner.errors import ConfigError
from runner.job.predicting import prediction_job
from runner.layers.registry import imports_allowed
from runner.record.finding import named_folder
from runner.record.stored_model import StoredModel
from runner.runtime.job_cache import JobCache


class Model:
    """A run's layers, weights, preprocessing and class names. Get one from `load`."""

    def __init__(self, stored: StoredModel, *, allow_import: bool) -> None:
        self._stored, self._allow_import, self._cache = stored, allow_import, JobCache()
        facts = stored.origin.facts
        self.dir, self.classes = stored.folder, facts["classes"]
        self.input_shape = tuple(facts["input_shape"] or ()) or None

    def predict(self, source: Any, overrides: Sequence[str] = ()) -> Result:
        """Does what the `predict` command does. `source` is what `input.source` takes, an array or a Pillow image."""
        parsed = list(map(parse_override, [overrides] if isinstance(overrides, str) else overrides))
        if isinstance(source, str | os.PathLike):
            source = literal(os.fspath(source))
        else:
            outs = [item.value for item in parsed if isinstance(item, Override) and item.key == "out"]
            array = _as_array(source, self._stored.experiment.input.alpha)
            source = store_array(array, str(outs[-1]) if outs else "outputs")
        self._cache.forget_files()
        with imports_allowed(self._allow_import):
            job = prediction_job(self._stored, [Override("input.source", source), *parsed], self._cache)
        return carry_out(job, self._cache)

    def __repr__(self) -> str:
        return f"Model(dir={str(self.dir)!r})"


def _as_array(source: Any, alpha: Alpha) -> np.ndarray:
    from PIL import Image, ImageOps

    from runner.data.pixels import from_pillow

    if isinstance(source, Image.Image):
        return from_pillow(ImageOps.exif_transpose(source), np.dtype(np.float32), alpha)[None]
    if isinstance(source, list | tuple) and source and isinstance(source[0], Image.Image):
        source = [_as_array(image, alpha)[0] for image in source]
    try:
        return np.asarray(source)
    except ValueError:
        raise ConfigError("input.source: the examples differ in size; predict them one by one, or as files") from None


def load(run: str | os.PathLike[str], *, allow_import: bool = False) -> Model:
    """The model in a run's folder. `allow_import` lets it import the custom layers that it names, which runs code."""
    with imports_allowed(allow_import):
        (stored := StoredModel(named_folder(run))).require_own_files()
    return Model(stored, allow_import=allow_import)
