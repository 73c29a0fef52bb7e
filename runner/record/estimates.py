"""A study's statistics: each setting's mean over seeds, and differences between settings, paired by seed.

Every interval is Student's 95% one. Only completed jobs that have the metric count.
"""

import json
import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from runner.config.sweep import LABEL
from runner.record.results import Row
from runner.record.wording import is_number, shown
from runner.tasks.metrics import is_higher_better, leading_keys


class Estimate(NamedTuple):
    """One value gives no interval."""

    mean: float
    low: float | None
    high: float | None
    n: int

    @property
    def margin(self) -> float | None:
        """Half the interval's width."""
        return None if self.high is None else self.high - self.mean

    @property
    def excludes_zero(self) -> bool:
        """For a difference: whether the seeds can tell the two settings apart."""
        return self.low is not None and self.high is not None and not self.low <= 0 <= self.high


@dataclass(frozen=True)
class Setting:
    """The jobs that differ only in their seed."""

    values: dict[str, Any]  # Of the keys that tell settings apart.
    rows: list[Row]

    @property
    def name(self) -> str:
        """Its label, then its other values: `Max pooling, train.lr=0.1`."""
        given = {key.removeprefix("set."): value for key, value in self.values.items() if value is not None}
        label = [given.pop(LABEL)] if LABEL in given else []
        return ", ".join([*label, *(f"{key}={shown(value)}" for key, value in given.items())]) or "default"

    def by_seed(self, metric: str) -> dict[Any, float]:
        """Jobs that share a seed are averaged: they are not independent, and would narrow the interval."""
        found = defaultdict(list)
        for row in having(self.rows, metric):
            found[row.get("seed")].append(row[metric])
        return {seed: statistics.fmean(values) for seed, values in found.items()}

    def estimate(self, metric: str) -> Estimate | None:
        return mean_interval(self.by_seed(metric).values())

    def difference(self, baseline: "Setting", metric: str) -> Estimate | None:
        """This setting minus `baseline`, over the seeds that both have."""
        ours, theirs = self.by_seed(metric), baseline.by_seed(metric)
        return mean_interval(value - theirs[seed] for seed, value in ours.items() if seed in theirs)


def mean_interval(sample: Iterable[float]) -> Estimate | None:
    if len(values := list(sample)) < 2:
        return Estimate(float(values[0]), None, None, 1) if values else None
    from scipy.special import stdtrit

    # Equal values must give themselves and no width, which rounding in their mean would spoil.
    mean, n = float(values[0]) if len(set(values)) == 1 else statistics.fmean(values), len(values)
    deviation = math.hypot(*(value - mean for value in values)) / math.sqrt(n - 1)
    margin = float(stdtrit(n - 1, 0.975)) * deviation / math.sqrt(n)
    return Estimate(mean, mean - margin, mean + margin, n)


def having(rows: Iterable[Row], *metrics: str) -> list[Row]:
    return [row for row in rows if row["status"] == "completed" and all(is_number(row.get(key)) for key in metrics)]


def grouped(rows: Iterable[Row], keys: Sequence[str]) -> list[list[Row]]:
    """The rows that agree on `keys`, in the order of the sweep."""
    groups = defaultdict(list)
    for row in rows:
        groups[json.dumps([row.get(key) for key in keys])].append(row)
    return list(groups.values())


def settings_of(rows: Iterable[Row], keys: Sequence[str]) -> list[Setting]:
    """One for each combination of the `keys` other than `seed`."""
    others = [key for key in keys if key != "seed"]
    return [Setting({key: members[0].get(key) for key in others}, members) for members in grouped(rows, others)]


def deciding_metric(rows: Sequence[Row]) -> str | None:
    """The objective's leading metric, on the first split that has it; without an objective, the time."""
    candidates = [key for split in ("test_", "train_", "val_") for key in leading_keys(rows, split)]
    return next((key for key in (*candidates, "median_ms") if having(rows, key)), None)


def best_first(settings: Iterable[Setting], metric: str) -> list[Setting]:
    """Those that have the metric, by their means. Ties keep their order."""
    scored = [(found.mean, setting) for setting in settings if (found := setting.estimate(metric))]
    return [setting for _, setting in sorted(scored, key=lambda pair: pair[0], reverse=is_higher_better(metric))]
