"""Whether two runs gave the same output, by the comparison of `check`. See docs/accuracy.md."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Final

import numpy as np

from runner.errors import ConfigError
from runner.record.comparison import Saved, Verdict
from runner.record.damage import warn
from runner.record.difference import Rounding, evident_scale, excess, gaps, rounding_of
from runner.record.fields import ArrayFacts
from runner.record.record import Record
from runner.record.saved_output import output_damage, output_files, same_output
from runner.runtime.job_cache import JobCache

_STATISTICS: Final = ("mean", "std", "min", "max")
_BLOCK = 2**20  # Cells at a time, or one example.
_NEVER_ROUNDING = 1e-2  # A gap of this share of the largest value in the input and the output.


@dataclass
class _Gaps:
    """What the two arrays tell by themselves."""

    doubtful: dict[Path, list[int]]  # By the baseline's file: examples with a gap that only their layers can judge.
    largest: float = 0.0


def output_verdict(run: Saved, baseline: Saved, cache: JobCache) -> Verdict:
    (_, record), (_, recorded) = run, baseline
    if same_output(record, recorded):
        return Verdict("identical")
    if record["output"]["shape"] != recorded["output"]["shape"]:
        return Verdict("differs", "in shape")
    if record["output"]["non_finite"] != recorded["output"]["non_finite"]:
        return Verdict("differs", "in NaN or infinities")
    rounding = max(_rounding(record), _rounding(recorded))
    # A baseline serves many runs, and is hashed once.
    theirs, ours = (cache.get("files", one[0], partial(_saved_files, *one)) for one in (baseline, run))
    if not ours or len(ours) != len(theirs):
        unknown = Verdict("cannot tell", "an output is damaged or was not saved; save.output=true saves them")
        return _by_statistics(record, recorded, rounding) or unknown
    found = _scan(files := dict(zip(theirs, ours, strict=True)), rounding)
    if math.isinf(found.largest):
        return Verdict("differs", "in the place of NaN or infinities, or in an example's shape")
    peak = _peak(recorded["output"])
    gap = found.largest / peak if peak else None
    largest = f"the largest gap is {found.largest:.2g}"
    if not found.doubtful:
        return Verdict("close", largest, gap)
    if found.largest > _beyond_rounding(recorded, rounding):
        return Verdict("differs", largest, gap)
    try:
        cell = _first_beyond_allowance(baseline, files, found.doubtful, rounding, cache)
    except (ConfigError, OSError) as error:
        return Verdict("cannot tell", f"{largest}, and judging it needs the run's layers and input: {error}", gap)
    return Verdict("differs", cell, gap) if cell else Verdict("close", largest, gap)


def _rounding(record: Record) -> Rounding:
    return rounding_of(record["settings"]["dtype"], record["env"]["precision"], record["env"]["device"])


def _peak(*arrays: ArrayFacts) -> float | None:
    """The largest size of a value. None if some value is not finite."""
    ends = [end for array in arrays for end in (array["min"], array["max"]) if end is not None]
    return max(map(abs, ends)) if len(ends) == 2 * len(arrays) else None


def _beyond_rounding(record: Record, rounding: Rounding) -> float:
    peak = _peak(record["input"], record["output"])
    return math.inf if peak is None else max(_NEVER_ROUNDING, 4 * rounding.tolerance) * peak


def _by_statistics(record: Record, recorded: Record, rounding: Rounding) -> Verdict | None:
    """None of these can move further than the cell that moves most."""
    limit = _beyond_rounding(recorded, rounding)
    for key in _STATISTICS:
        ours, theirs = record["output"][key], recorded["output"][key]
        if ours is not None and theirs is not None and abs(ours - theirs) > limit:
            return Verdict("differs", f"its {key} is {ours:.4g}, and was {theirs:.4g}")
    return None


def _saved_files(folder: Path, record: Record) -> list[Path]:
    """Empty if the output was not saved, or is damaged."""
    if damage := output_damage(folder, record):
        warn(damage)
    return [] if damage else output_files(folder)


def _scan(files: dict[Path, Path], rounding: Rounding) -> _Gaps:
    found = _Gaps({})
    for theirs, ours in files.items():
        expected, actual = (np.load(path, mmap_mode="r") for path in (theirs, ours))
        if actual.shape != expected.shape:
            return _Gaps({}, math.inf)
        size = max(_BLOCK // expected[0].size, 1)
        for start in range(0, len(expected), size):
            wanted = expected[start : start + size]
            gap = gaps(actual[start : start + size], wanted)
            found.largest = max(found.largest, float(gap.max()))
            is_beyond = gap > rounding.tolerance * evident_scale(wanted)
            if examples := (start + np.flatnonzero(is_beyond.reshape(len(gap), -1).any(1))).tolist():
                found.doubtful.setdefault(theirs, []).extend(examples)
    return found


def _first_beyond_allowance(
    baseline: Saved, files: dict[Path, Path], doubtful: dict[Path, list[int]], rounding: Rounding, cache: JobCache
) -> str | None:
    """Words for a cell that is further from the baseline's than two runs within their allowance can be."""
    from runner.config.composition import Library
    from runner.job.stored import stored_job
    from runner.record.rounding import reference_with_allowance
    from runner.record.stored_stack import StoredStack

    job = stored_job(*baseline, cache, Library())
    weights = StoredStack(*baseline).weights(job.nodes)
    places = list(_places(output_files(baseline[0], job.input.names), doubtful))
    for batch in job.input.batches(1, job.experiment.storage_dtype):
        if place := places[batch.start]:
            path, index = place
            expected, actual = (np.load(one, mmap_mode="r")[index] for one in (path, files[path]))
            _, allowance = reference_with_allowance(job.graphs[batch.values.shape[1:]], weights, batch.values, rounding)
            ratios = excess(actual, expected, 2 * allowance[0])
            if ratios[cell := np.unravel_index(ratios.argmax(), ratios.shape)] > 1:
                return f"cell {[batch.start, *map(int, cell)]} is {actual[cell]:.6g}, and was {expected[cell]:.6g}"
    return None


def _places(files: Sequence[Path], doubtful: dict[Path, list[int]]) -> Iterator[tuple[Path, int] | None]:
    """For each example of the input, its file and its index there if it is doubtful."""
    for path in files:
        wanted = set(doubtful.get(path, ()))
        yield from ((path, index) if index in wanted else None for index in range(len(np.load(path, mmap_mode="r"))))
