"""Adding values of swept keys to a sweep, as if its first command had had them."""

import json
from collections import defaultdict
from collections.abc import Sequence
from contextlib import AbstractContextManager, chdir, nullcontext
from dataclasses import dataclass
from os.path import lexists
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Glob, IntervalSweep

from runner.config.composition import Library
from runner.config.job_spec import JobSpec
from runner.config.overrides import PATH_KEY, Axis, Override, spell, spell_overrides
from runner.config.sweep import LABEL, Sweep
from runner.errors import ConfigError, offer
from runner.machine import user_path
from runner.record.continuity import changed_setting
from runner.record.paths import absolute
from runner.record.settings import flat_settings
from runner.record.sweep_folder import SweepFolder
from runner.sweep.request import Point, Request
from runner.sweep.validation import Plan, validate

Swept = dict[str, Any]
_CASES = "sweep.cases"
_AFRESH = "run the new values as a sweep of their own, and give table both folders"
_ADD_A_CASE = f"add a whole case, as in '{_CASES}=[{{KEY:VALUE,KEY:VALUE}}]', with a label if the others have one"


@dataclass(frozen=True)
class Extension:
    """Validated, and not yet written."""

    plan: Plan  # Of the new jobs alone.
    request: Request  # Of the whole sweep.
    order: list[int]  # Every job's number, in the order of the whole sweep.
    keys: list[str]
    implied: Swept  # The earlier jobs' value of a key that was not swept then.


def original_working_dir(sweep: SweepFolder) -> AbstractContextManager[Any]:
    """New jobs are made from a draft, whose paths are still relative."""
    folder = sweep.header["working_dir"]
    return chdir(folder) if folder and Path(folder).is_dir() else nullcontext()


def plan_extension(sweep: SweepFolder, additions: Sequence[Override | Axis], config_dirs: Sequence[str]) -> Extension:
    """A value that the sweep has already adds nothing."""
    if sweep.header["searches"]:
        raise ConfigError(f"{additions[0].key}: a search chooses its own values, so it cannot be extended")
    if "" in sweep.specs or "config_dirs" not in sweep.header:
        raise ConfigError(f"{sweep.path} has lost its header or some jobs, so it cannot be extended; {_AFRESH}")
    specs = list(map(JobSpec.from_json, sweep.specs))
    implied = dict(sweep.implied)
    if any(item.key == "seed" for item in additions) and all("seed" not in (spec.swept or {}) for spec in specs):
        implied["seed"] = _only_seed(specs)
    earlier = [implied | (spec.swept or {}) for spec in specs]
    library = Library([*config_dirs, *(folder for folder in sweep.header["config_dirs"] if Path(folder).is_dir())])
    is_elsewhere = sweep.header["working_dir"] not in (None, str(Path.cwd()))
    added: dict[str, list[Any]] = defaultdict(list)
    for item in additions:
        values = _values_of(item, library)
        added[item.key] += _from_here(item.key, values, earlier) if is_elsewhere else values
    with original_working_dir(sweep):
        request = Request.restored(sweep.header["overrides"], library, sweep.header.get("request"))
        for key, values in added.items():
            request = request.with_override(_widened(request, key, values, earlier))
        points = list(request.points())
        order, new = _numbered(points, earlier)
        _require_only_additions(points, new, earlier, list(added))
        _require_same_settings(points, earlier, specs)
        plan = validate(request, new) if new else Plan()
    return Extension(plan, request, order, list({key: None for point in points for key in point.swept or {}}), implied)


def _only_seed(specs: Sequence[JobSpec]) -> int:
    if len(seeds := {spec.config["seed"] for spec in specs}) > 1:
        raise ConfigError(f"seed: in this sweep it follows another key, so it cannot be extended; {_AFRESH}")
    return int(seeds.pop())


def _values_of(item: Override | Axis, library: Library) -> list[Any]:
    if isinstance(item, Axis):
        if isinstance(item.values, IntervalSweep):
            raise ConfigError(f"{item.key}: an interval needs a search; name the values to add")
        return list(
            item.values.filter(list(library.options(item.key))) if isinstance(item.values, Glob) else item.values
        )
    if item.delete:
        raise ConfigError(f"{item}: resume adds values to a sweep, and takes none away")
    return item.value if item.key == _CASES and isinstance(item.value, list) else [item.value]


def _from_here(key: str, values: list[Any], earlier: Sequence[Swept]) -> list[Any]:
    """A new relative path starts at this working folder, not at the one where the sweep began."""
    known = [swept.get(key) for swept in earlier]

    def is_new_path(value: Any) -> bool:
        return isinstance(value, str) and value not in known and lexists(user_path(value))

    return [absolute(value) if PATH_KEY.fullmatch(key) and is_new_path(value) else value for value in values]


def _widened(request: Request, key: str, typed: list[Any], earlier: Sequence[Swept]) -> str:
    """The override that sweeps `key` over its earlier values and the typed ones."""
    if key == _CASES:
        cases = (request.declared_sweep() or Sweep()).cases or [{}]
        return str(Override(key, list(_distinct([*cases, *typed]).values())))
    if key == LABEL:
        raise ConfigError(f"{LABEL} only names a case; {_ADD_A_CASE}")
    old, new = _distinct([swept[key] for swept in earlier if key in swept]), _distinct(typed)
    if not old:
        keys = {name: None for swept in earlier for name in swept if name != LABEL} | {"seed": None, _CASES: None}
        raise ConfigError(f"{key} is not swept here, so it cannot be extended; {offer(key, keys)}")
    # Typed values that take in all the earlier ones also give the order.
    values = (new if old.keys() <= new.keys() else old | new) | old
    listed = ",".join(map(spell, values.values()))
    if request.is_in_grid(key):
        return f"sweep.grid.{key}=[{listed}]"
    return f"{key}={listed}" if len(values) > 1 else f"{key}=choice({listed})"


def _distinct(values: Sequence[Any]) -> dict[Any, Any]:
    """Each under a key by which 1 and 1.0 are the same."""
    return {(_identity(value),) if isinstance(value, list | dict) else value: value for value in values}


def _identity(value: Any) -> str:
    return json.dumps(value, sort_keys=True)


def _numbered(points: Sequence[Point], earlier: Sequence[Swept]) -> tuple[list[int], list[Point]]:
    """The order of the jobs, and the new points. Earlier jobs keep their numbers, and new ones follow them."""
    unplaced = defaultdict(list)
    for job, swept in enumerate(earlier):
        unplaced[_identity(swept)].append(job)
    order: list[int] = []
    new: list[Point] = []
    for point in points:
        if (identity := _identity(point.swept)) in unplaced:
            order += unplaced[identity]
            unplaced[identity] = []
        else:
            order.append(len(earlier) + len(new))
            new.append(point)
    return order, new


def _require_only_additions(
    points: Sequence[Point], new: Sequence[Point], earlier: Sequence[Swept], keys: Sequence[str]
) -> None:
    """Sweeping a key that cases pair with others would lose their jobs, or add combinations that nobody asked for."""
    known = {key: {_identity(swept.get(key)) for swept in earlier} for key in keys}
    is_unasked = (all(_identity((point.swept or {}).get(key)) in known[key] for key in keys) for point in new)
    is_any_lost = not set(map(_identity, earlier)) <= {_identity(point.swept) for point in points}
    if is_any_lost or (_CASES not in keys and any(is_unasked)):
        raise ConfigError(f"{', '.join(keys)}: these values would not simply add to this sweep's jobs; {_ADD_A_CASE}")


def _require_same_settings(points: Sequence[Point], earlier: Sequence[Swept], specs: Sequence[JobSpec]) -> None:
    """New jobs must be made from what the earlier ones were made from."""
    by_identity = {_identity(point.swept): point for point in points}
    for swept, spec in zip(earlier, specs, strict=True):
        again = by_identity[_identity(swept)].spec()
        if change := changed_setting(flat_settings(spec.config), flat_settings(again.config)):
            raise ConfigError(
                f"the config has changed since the sweep began: {change} in the job with {spell_overrides(swept)}; "
                f"put it back, or {_AFRESH}"
            )
