"""`runner.run`."""

import hashlib
import io
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from runner.api.results import Result, SweepResult, carry_out
from runner.atomic import write_atomic
from runner.config.composition import Library
from runner.config.interpolation import literal
from runner.data.arrays import numeric
from runner.job.preparation import prepare
from runner.machine import user_path
from runner.runtime.job_cache import JobCache
from runner.sweep.driver import SweepRun
from runner.sweep.request import Request
from runner.sweep.validation import validate


def run(
    experiment: str | Mapping[str, Any],
    overrides: Sequence[str] = (),
    *,
    config_dirs: Sequence[str | os.PathLike[str]] = (),
    multirun: bool = False,
) -> Result | SweepResult:
    """Run an experiment, given by name or as a config dict, as the command line would.

    Raises ConfigError where the command exits 2. A single run that fails raises; a sweep's failures are in its rows.
    """
    texts = [overrides] if isinstance(overrides, str) else list(overrides)
    library = Library([Path(folder) for folder in config_dirs])
    if isinstance(experiment, str):
        request = Request([f"+experiment={experiment}", *texts], library, multirun=multirun)
    else:
        request = Request(texts, library, multirun=multirun, base=_with_stored_array(experiment))
    if request.is_sweep:
        sweep = SweepRun()
        tables = sweep.start(request, validate(request))
        assert sweep.folder
        return SweepResult(sweep.folder.path, tables.summary)
    cache = JobCache()
    return carry_out(prepare(request.single(), cache), cache)


def _with_stored_array(config: Mapping[str, Any]) -> Mapping[str, Any]:
    settings = config.get("input")
    if not isinstance(settings, Mapping) or not hasattr(settings.get("source"), "__array__"):
        return config
    return {**config, "input": {**settings, "source": store_array(settings["source"], config.get("out", "outputs"))}}


def store_array(array: Any, out: Any) -> Any:
    """An array given as the input becomes a file named by its hash, so that the run can be repeated."""
    content = io.BytesIO()
    np.save(content, numeric(np.asarray(array), "input.source"), allow_pickle=False)
    digest = hashlib.sha256(content.getbuffer()).hexdigest()
    path = user_path(out) / "arrays" / f"{digest[:16]}.npy"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomic(path, content.getvalue())
    return literal(str(path))
