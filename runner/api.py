"""The Python interface."""

import hashlib
import io
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from runner.atomic import write_atomic
from runner.config.composition import Library
from runner.config.compute import Compute
from runner.config.experiment import Seed
from runner.config.interpolation import literal
from runner.config.spec import Count, Spec
from runner.data.arrays import numeric
from runner.data.inputs import Batch
from runner.errors import ConfigError
from runner.formats.weights import fitting_weights, locate_weights, read_weights
from runner.graph.expansion import expand
from runner.graph.nodes import infer_shapes, initial_weights
from runner.job.preparation import prepare
from runner.job.single import Run
from runner.machine import user_path
from runner.record.record import Record
from runner.record.results import Row, load_results
from runner.record.saved_output import output_files
from runner.runtime.job_cache import JobCache
from runner.sweep.driver import SweepRun
from runner.sweep.request import Request
from runner.sweep.validation import validate

if TYPE_CHECKING:
    from runner.runtime.stack import Stack


@dataclass
class _Shown:
    dir: Path

    def _repr_html_(self) -> str:
        from runner.report.notebook import notebook_html

        return notebook_html(self.dir)


@dataclass(repr=False)
class Result(_Shown):
    record: Record
    _names: Sequence[str] | None  # Of inputs whose sizes differ.
    _unsaved: list[np.ndarray]

    @cached_property
    def output(self) -> Any:
        """A NumPy array; for inputs of different sizes, a dict of them by name."""
        parts = self._unsaved or [np.load(path) for path in output_files(self.dir, self._names)]
        if self._names:
            return dict(zip(self._names, parts, strict=True))
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def __repr__(self) -> str:
        return f"Result(dir={str(self.dir)!r}, output shape {self.record['output']['shape']})"


@dataclass(repr=False)
class SweepResult(_Shown):
    summary: list[Row]  # As in summary.csv.

    @cached_property
    def rows(self) -> list[Row]:
        return load_results(self.dir)

    def __repr__(self) -> str:
        return f"SweepResult(dir={str(self.dir)!r})"


class _Collector(list[np.ndarray]):
    def add(self, batch: Batch, output: np.ndarray) -> None:
        self.append(np.array(output))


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
    cache, unsaved = JobCache(), _Collector()
    job = prepare(request.single(), cache)
    folder, record = Run(job, cache).start(watchers=[] if job.saves_output else [unsaved])
    return Result(folder, record, job.input.names if len(job.graphs) > 1 else None, unsaved)


def _with_stored_array(config: Mapping[str, Any]) -> Mapping[str, Any]:
    """An array given as the input becomes a file named by its hash, so that the run can be repeated."""
    settings = config.get("input")
    if not isinstance(settings, Mapping) or not hasattr(settings.get("source"), "__array__"):
        return config
    content = io.BytesIO()
    np.save(content, numeric(np.asarray(settings["source"]), "input.source"), allow_pickle=False)
    digest = hashlib.sha256(content.getbuffer()).hexdigest()
    path = user_path(config.get("out", "outputs")) / "arrays" / f"{digest[:16]}.npy"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomic(path, content.getvalue())
    return {**config, "input": {**settings, "source": literal(str(path))}}


class _BuildArguments(Spec):
    input_shape: tuple[Count, Count, Count, Count]
    seed: Seed


def build(
    layers: Sequence[Mapping[str, Any]],
    input_shape: Sequence[int],
    *,
    seed: int = 0,
    weights: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    weights_strict: bool = True,
    **compute: Any,
) -> "Stack":
    """A stack for inputs of `input_shape`, [batch, height, width, channels]. It takes any batch size.

    `weights` is as in a config, or a dict of arrays. `compute` takes device, dtype, precision, lowering and cache.
    """
    if len(input_shape) != 4:
        raise ConfigError(f"input_shape should be [batch, height, width, channels], not {list(input_shape)}")
    arguments, settings = _BuildArguments.parse({"input_shape": input_shape, "seed": seed}), Compute.parse(compute)
    nodes = infer_shapes(expand(layers).links, arguments.input_shape[1:])
    given = None
    if weights is not None:
        found = weights if isinstance(weights, Mapping) else read_weights(locate_weights(os.fspath(weights)))
        given = fitting_weights({key: np.asarray(value) for key, value in found.items()}, nodes, strict=weights_strict)
    from runner.runtime.stack import Stack

    return Stack(nodes, initial_weights(nodes, arguments.seed, given), settings)
