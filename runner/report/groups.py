"""A sweep's jobs in groups, and a group's value of a metric with its interval over seeds."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

from runner.record.estimates import grouped, mean_interval
from runner.record.results import Row
from runner.record.wording import is_number
from runner.report.text import is_higher_better


class Estimate(NamedTuple):
    mean: float
    reach: float  # Half the width of the 95% interval; 0 where there is one seed.


def having(rows: Sequence[Row], *metrics: str) -> list[Row]:
    return [row for row in rows if row["status"] == "completed" and all(is_number(row.get(key)) for key in metrics)]


def estimate(rows: Sequence[Row], metric: str) -> Estimate:
    """Jobs that share a seed are averaged first: they are not independent, and would narrow the interval."""
    by_seed = grouped(rows, ["seed"] if "seed" in rows[0] else [])
    found = mean_interval(statistics.fmean(row[metric] for row in same) for same in by_seed)
    assert found
    return Estimate(found.mean, found.margin or 0)


def best_first(groups: Sequence[list[Row]], metric: str) -> list[list[Row]]:
    return sorted(groups, key=lambda rows: estimate(rows, metric).mean, reverse=is_higher_better(metric))


def pareto_front(points: Sequence[tuple[float, float]]) -> list[int]:
    """Of (time, score) points, those than which no other is both as quick and higher; quickest first."""
    front: list[int] = []
    for index in sorted(range(len(points)), key=lambda index: (points[index][0], -points[index][1])):
        if not front or points[index][1] > points[front[-1]][1]:
            front.append(index)
    return front
