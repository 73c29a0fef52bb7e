"""What a command asks for: one job, or the points of a sweep."""

import itertools
import json
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from hydra.core.override_parser.types import Glob, IntervalSweep

from runner.config.composition import Library
from runner.config.declaration import declare, draft
from runner.config.interpolation import interpolate, literal
from runner.config.job_spec import JobSpec
from runner.config.overrides import Axis, Override, parse_override, parse_value, require_sweep_size, spell_overrides
from runner.config.sweep import LABEL, Search, Sweep, sweep_of
from runner.errors import ConfigError, brief
from runner.job.spec import resolve_spec
from runner.record.finding import LATEST, OUTPUTS, named_weights
from runner.record.tracking.tracker import require_tracker

_FOR_THE_WHOLE_SWEEP = ("launcher", "workers", "out", "ray", "slurm", "sweep", "track")


@dataclass(frozen=True)
class Point:
    """One combination of the swept values."""

    tree: dict[str, Any]  # A draft.
    overrides: list[str]
    swept: dict[str, Any] | None
    search: Search | None = None

    def spec(self) -> JobSpec:
        declaration = declare(self.tree, self.overrides)
        require_tracker(declaration.experiment.track)
        return resolve_spec(declaration, self.swept)


class _Case(NamedTuple):
    overrides: list[Override]
    swept: dict[str, Any]  # What tables show of it: its label, or else its values.


class Request:
    def __init__(
        self,
        texts: Sequence[str],
        library: Library,
        *,
        multirun: bool = False,
        base: Mapping[str, Any] | None = None,
        latest: Mapping[str, str] | None = None,
    ) -> None:
        self.texts, self.library, self._base = list(texts), library, base
        self._latest = dict(latest or {})  # What each `weights` with `latest` in it stood for when it was first read.
        parsed = list(map(parse_override, texts))
        # As in Hydra, the last word on a key stands.
        axes = [item for item in {item.key: item for item in parsed}.values() if isinstance(item, Axis)]
        swept = {axis.key for axis in axes}
        self._fixed = [item for item in parsed if isinstance(item, Override) and item.key not in swept]
        self._fixed_texts = [text for text in texts if _key_of(text) not in swept]
        self._intervals = [axis.key for axis in axes if isinstance(axis.values, IntervalSweep)]
        self._axes = [self._choices(axis) for axis in axes if axis.key not in self._intervals]
        if self._axes and not multirun:
            key = self._axes[0][0].key
            raise ConfigError(
                f"{key} has several values: add -m to sweep over them, or write a list as '{key}=[a,b]' "
                f"and text with a comma as \"{key}='a,b'\""
            )
        require_sweep_size(math.prod(map(len, self._axes)))
        first = self._draft([axis[0] for axis in self._axes])
        # One job that is sent elsewhere is a sweep of one.
        is_sent = str(first.get("launcher", "local")).lower() != "local"
        self.is_sweep = multirun or is_sent or bool(self._intervals) or sweep_of(first) is not None

    def stored(self) -> dict[str, Any]:
        """With `texts`, all that it takes to make the same jobs again, whatever becomes of the config files."""
        composed = [{"choices": choices, "config": tree} for choices, tree in self.library.composed.items() if choices]
        content = {"composed": composed, "base": self._base, "latest": self._latest}
        return dict(json.loads(json.dumps(content, default=_as_plain, skipkeys=True)))

    @classmethod
    def restored(cls, texts: Sequence[str], library: Library, stored: Mapping[str, Any] | None) -> "Request":
        """A sweep of release 0.1.0 stored nothing, so its files are read again."""
        stored = stored or {"composed": [], "base": None, "latest": {}}
        library.composed |= {tuple(entry["choices"]): entry["config"] for entry in stored["composed"]}
        return cls(texts, library, multirun=True, base=stored["base"], latest=stored["latest"])

    def with_override(self, text: str) -> "Request":
        """In the place of those for the same key, or else last."""
        texts = [text if _key_of(old) == _key_of(text) else old for old in self.texts]
        texts = texts if text in texts else [*texts, text]
        return Request(texts, self.library, multirun=True, base=self._base, latest=self._latest)

    def declared_sweep(self) -> Sweep | None:
        """The `sweep` section of its first job."""
        return sweep_of(self._draft([axis[0] for axis in self._axes]))

    def is_in_grid(self, key: str) -> bool:
        """Whether the file's grid gives the key its values, and the command line does not."""
        sweep = self.declared_sweep() or Sweep()
        return key in dict(_dotted(sweep.grid)) and key not in map(_key_of, self.texts)

    def single(self) -> JobSpec:
        return Point(self._draft([]), self.texts, None).spec()

    def resolved_config(self) -> dict[str, Any]:
        """For a sweep: its first job's, with the file's `sweep` section."""
        if not self.is_sweep:
            return self.single().config
        sweep = self.declared_sweep()
        return next(self.points()).spec().config | {"sweep": sweep and sweep.model_dump(mode="json")}

    def points(self) -> Iterator[Point]:
        """The command line's sweep, times the file's cases, times its grid."""
        outer_count = math.prod(map(len, self._axes))
        for outer in itertools.product(*self._axes):
            tree = self._draft(outer)
            sweep = sweep_of(tree) or Sweep()
            pinned = {override.key for override in (*self._fixed, *outer)}
            cases = _cases(sweep.cases, pinned)
            written = dict(_dotted(sweep.grid))  # An override comes last, so it wins however the file spells the key.
            grid = [self._grid_axis(key, values, tree) for key, values in written.items() if key not in pinned]
            search = self._search(sweep.search, pinned)
            require_sweep_size(outer_count * len(cases) * math.prod(map(len, grid)) * (search.trials if search else 1))
            for case, cell in itertools.product(cases, itertools.product(*grid)):
                inner = [*case.overrides, *cell]
                _require_sweepable([*outer, *inner])
                texts = [*self._fixed_texts, *map(str, (*outer, *inner))]
                swept = _values(outer) | case.swept | _values(cell)
                yield Point(self._draft(outer, inner) if inner else tree, texts, swept, search)

    def _draft(self, outer: Sequence[Override], inner: Sequence[Override] = ()) -> dict[str, Any]:
        tree = draft(self.library, [*inner, *self._fixed, *outer], self._base)
        # Once the sweep has a folder, that is the latest. So the word is looked up now, for jobs that are made later.
        weights, out = tree.get("weights"), str(tree.get("out", OUTPUTS))
        if isinstance(weights, str) and LATEST in Path(weights).parts and "${" not in weights + out:
            if weights not in self._latest:
                self._latest[weights] = named_weights(weights, out)
            tree["weights"] = literal(self._latest[weights])
        return tree

    def _choices(self, axis: Axis) -> list[Override]:
        values = axis.values
        if isinstance(values, IntervalSweep):
            raise ConfigError(f"sweep.grid.{axis.key}: an interval belongs in sweep.search.space")
        values = values.filter(list(self.library.options(axis.key))) if isinstance(values, Glob) else values
        if not values:
            raise ConfigError(f"{axis.key}: there are no values to sweep over")
        return [Override(axis.key, value) for value in values]

    def _grid_axis(self, key: str, values: Any, tree: Mapping[str, Any]) -> list[Override]:
        if isinstance(values, str):
            values = interpolate({f"sweep.grid.{key}": values}, tree).popitem()[1]
        parsed = parse_value(key, values) if isinstance(values, str) else Axis(key, values)
        if not isinstance(parsed, Axis) or not isinstance(parsed.values, list | tuple | Glob | IntervalSweep):
            raise ConfigError(f"sweep.grid.{key}: {brief(values)} should be a list of values, or a sweep like range(5)")
        return self._choices(parsed)

    def _search(self, search: Search | None, pinned: set[str]) -> Search | None:
        if search is None:
            if self._intervals:
                raise ConfigError(f"{self._intervals[0]}: an interval needs a search; add sweep.search.trials=20")
            return None
        typed = {_key_of(text): text.partition("=")[2] for text in self.texts if _key_of(text) in self._intervals}
        space = {key: values for key, values in search.space.items() if key not in pinned} | typed
        if not space:
            raise ConfigError("sweep.search.space: there is nothing to search; give it a key such as train.lr")
        _require_sweepable([Override(key) for key in space])
        return search.model_copy(update={"space": space})


def _as_plain(value: Any) -> Any:
    """What a config given from Python may hold beyond JSON's types."""
    return value.tolist() if hasattr(value, "tolist") else dict(value) if isinstance(value, Mapping) else str(value)


def _values(overrides: Sequence[Override]) -> dict[str, Any]:
    return {override.key: override.value for override in overrides}


def _key_of(text: str) -> str:
    return text.partition("=")[0].lstrip("+~")


def _dotted(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Nested keys as dotted ones, without any + in front."""
    for key, value in tree.items():
        name = prefix + str(key).lstrip("+")
        if isinstance(value, Mapping) and value and not name.endswith(".kernel"):
            yield from _dotted(value, f"{name}.")
        else:
            yield name, value


def _cases(cases: Sequence[Mapping[str, Any]], pinned: set[str]) -> list[_Case]:
    """Cases that differed in pinned keys alone become one, which none of their labels describes."""
    merged: dict[str, list[Mapping[str, Any]]] = defaultdict(list)
    unpinned = {}
    for case in cases or [{}]:
        values = {key: value for key, value in _dotted(case) if key not in (*pinned, LABEL)}
        merged[text := json.dumps(values, sort_keys=True)].append(case)
        unpinned[text] = values
    labels = {text: same[0].get(LABEL) if len(same) == 1 else None for text, same in merged.items()}
    found = []
    for text, values in unpinned.items():
        label = labels[text] or spell_overrides(values) or "default"
        overrides = [Override(key, value) for key, value in values.items()]
        found.append(_Case(overrides, {LABEL: label} if any(labels.values()) else values))
    return found


def _require_sweepable(overrides: Sequence[Override]) -> None:
    for override in overrides:
        if override.key.partition(".")[0] in _FOR_THE_WHOLE_SWEEP:
            raise ConfigError(f"{override.key} holds for a whole sweep, so it cannot be swept")
