"""Values as a report words them."""

import re
from collections.abc import Mapping
from typing import Any

from runner.record.wording import shown
from runner.tasks.metrics import describe

# What a run measures whatever its objective is, the most telling first.
MEASURES = {
    "median_ms": "median time (ms)",
    "backward_ms": "forward and backward (ms)",
    "train_s": "training time (s)",
    "grad_ratio": "first/last gradient norm",
    "params": "parameters",
    "flops": "FLOPs",
    "peak_memory_bytes": "peak memory (bytes)",
    "output_mean": "output mean",
    "output_std": "output deviation",
}
SPLITS = {
    "test_": "test",
    "val_": "validation",
    "train_": "training-set",
    "mean_val_": "mean validation",
    "": "training",
}


def title(key: str, *, with_unit: bool = True) -> str:
    """Of a column of the results."""
    if (metric := describe(key)) is None:
        return MEASURES.get(key, key)
    return f"{SPLITS[key.removesuffix(metric.name)]} {metric.title if with_unit else metric.label}"


def score(key: str, value: float) -> str:
    metric = describe(key)
    return f"{value:.2%}" if metric and metric.is_share else f"{shown(value)} {metric.unit if metric else ''}".strip()


def is_higher_better(key: str) -> bool:
    """Of anything that is not a task's metric, such as a time, less is better."""
    metric = describe(key)
    return bool(metric and metric.higher_is_better)


def is_share(key: str) -> bool:
    metric = describe(key)
    return bool(metric and metric.is_share)


def measured(value: Any) -> str:
    """With its trailing zeros, so that a column's digits line up."""
    return f"{value:#.4g}" if isinstance(value, float) and abs(value) < 999 and value % 1 else shown(value)


def duration(ms: float) -> str:
    value, unit = (ms * 1e3, "µs") if ms < 1 else (ms, "ms") if ms < 1e3 else (ms / 1e3, "s")
    return f"{shown(value)} {unit}"


def label(text: str, longest: int = 48) -> str:
    """Users' text in a figure: one short line, of characters that SVG can hold."""
    line = re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]", " ", text)
    return line if len(line) <= longest else f"{line[: longest // 2]}…{line[1 - longest // 2 :]}"


def short_key(key: str) -> str:
    return key.removeprefix("set.")


def settings_text(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{short_key(key)}={shown(value)}" for key, value in values.items() if value is not None)
