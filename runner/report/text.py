"""Values as a report words them."""

import math
import re
from typing import Any

from runner.config.sweep import LABEL
from runner.record.estimates import Estimate
from runner.record.record import Record
from runner.record.wording import shown, two_digits
from runner.tasks.metrics import describe

# What a run measures whatever its objective is, the most telling first.
MEASURES = {
    "median_ms": "median time (ms)",
    "batch": "examples in a batch",
    "examples_per_s": "throughput (examples/s)",
    "backward_ms": "forward and backward (ms)",
    "train_s": "training time (s)",
    "kept_epoch": "kept epoch",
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
    "mean_val_": "epoch-mean validation",
    "": "training",
}


def title(key: str, *, with_unit: bool = True) -> str:
    """Of a column of the results."""
    if (metric := describe(key)) is None:
        return MEASURES.get(key, key) if with_unit else MEASURES.get(key, key).partition(" (")[0]
    return f"{SPLITS[key.removesuffix(metric.name)]} {metric.title if with_unit else metric.label}"


def score(key: str, value: float) -> str:
    """With its unit."""
    if key.endswith("_ms"):
        return duration(value)
    unit = metric.unit if (metric := describe(key)) else MEASURES.get(key, "").partition(" (")[2].rstrip(")")
    return f"{value:.2%}" if is_share(key) else f"{shown(value)} {unit}".strip()


def gap(key: str, value: float) -> str:
    """A difference between two scores."""
    rounded = two_digits(value)
    return f"{shown(100 * rounded)} points" if is_share(key) else score(key, rounded)


def is_share(key: str) -> bool:
    metric = describe(key)
    return bool(metric and metric.is_share)


def is_cost(key: str) -> bool:
    return key.endswith(("_ms", "_s", "_bytes", "params", "flops"))


def bounds(key: str) -> tuple[float, float]:
    """The least and the most that a column can hold."""
    return (0, 1) if is_share(key) else (0 if is_cost(key) else -math.inf, math.inf)


def measured(value: Any) -> str:
    """With its trailing zeros, so that a column's digits line up."""
    return f"{value:#.4g}" if isinstance(value, float) and abs(value) < 999 and value % 1 else shown(value)


def margin(found: Estimate) -> str:
    """Half an interval's width. Nothing if that is too small to change the digits of its mean."""
    if not found.margin or found.margin < 5e-5 * abs(found.mean):
        return ""
    return f"±{shown(two_digits(found.margin))}"


def duration(ms: float) -> str:
    value, unit = (ms * 1e3, "µs") if abs(ms) < 1 else (ms, "ms") if abs(ms) < 1e3 else (ms / 1e3, "s")
    return f"{shown(value)} {unit}"


def one_line(text: str) -> str:
    """Of characters that SVG can hold."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]", " ", text)


def label(text: str, longest: int = 44) -> str:
    """Users' text in a figure, on one short line."""
    line = one_line(text)
    return line if len(line) <= longest else f"{line[: longest // 2]}…{line[1 - longest // 2 :]}"


def short_key(key: str) -> str:
    return "case" if key == LABEL else key.removeprefix("set.")


def batch_size(record: Record) -> int | None:
    """How many examples the run's times are for."""
    return (record["timing"] or {}).get("batch_shape", [None])[0]
