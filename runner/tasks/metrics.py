"""Every objective, and their metrics by the keys that records hold them under."""

from collections.abc import Iterable, Mapping
from typing import Any

from runner.config.sweep import Search
from runner.tasks.base import LOSS, Metric, Task
from runner.tasks.binary import MultiLabel, OneAgainstRest
from runner.tasks.classification import Classification
from runner.tasks.regression import Regression

TASKS: tuple[type[Task], ...] = (Classification, OneAgainstRest, MultiLabel, Regression)
METRICS = {metric.name: metric for task in TASKS for metric in task.all_metrics} | {LOSS.name: LOSS}
SPLITS = ("val_", "test_", "train_")
_PREFIXES = ("mean_val_", *SPLITS, "")


def describe(key: str) -> Metric | None:
    """The metric that a key such as val_psnr holds."""
    return next(filter(None, (METRICS.get(key.removeprefix(prefix)) for prefix in _PREFIXES)), None)


def is_higher_better(key: str) -> bool:
    """Of a column that holds no task's metric, such as a time, less is better; a throughput is the exception."""
    return metric.higher_is_better if (metric := describe(key)) else key.endswith("_per_s")


def metrics_in(keys: Iterable[str]) -> tuple[Metric, ...]:
    """Those among a run's keys. It records them in its task's order, so the leading one comes first."""
    return tuple(dict.fromkeys(filter(None, (describe(key) for key in keys if key not in METRICS))))


def leading_keys(rows: Iterable[Mapping[str, Any]], *prefixes: str) -> list[str]:
    """The columns that say how good these runs are: each one's leading metric, behind each of `prefixes`."""
    leading = dict.fromkeys(metric for row in rows for metric in metrics_in(row)[:1])
    return [prefix + metric.name for metric in leading for prefix in prefixes]


def validation_keys(task: Task) -> list[str]:
    return [f"val_{metric.name}" for metric in task.metrics]


def settled(search: Search, task: Task | None = None) -> Search:
    """With its metric and direction spelt out."""
    key = validation_keys(task)[0] if task and search.metric == "auto" else search.metric
    direction = {"auto": "maximize" if is_higher_better(key) else "minimize"}.get(search.direction, search.direction)
    return search.model_copy(update={"metric": key, "direction": direction})
