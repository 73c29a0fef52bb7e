"""Timing a call: warm-up, samples, and a median with its confidence interval."""

import gc
import math
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

BUDGET_S = 1.0
STEADY = 0.02  # Half the interval's width, as a share of the median.
_FEWEST, _FIRST_LOOK, _MOST = 6, 20, 1280


def median_interval(samples: Sequence[float]) -> tuple[float, float] | None:
    """Two samples that hold the true median between them with 95% confidence, whatever the distribution.

    Fewer than six samples cannot reach that confidence.
    """
    n, ordered = len(samples), sorted(samples)
    outside, tail = 0, 0.0
    while True:
        # The chance that exactly `outside` samples fall below the median.
        tail += math.exp(math.lgamma(n + 1) - math.lgamma(outside + 1) - math.lgamma(n - outside + 1) - n * math.log(2))
        if tail > 0.025:
            return (ordered[outside - 1], ordered[n - outside]) if outside else None
        outside += 1


def sample(call: Callable[[], Any], warmup: int, repeats: int | str) -> dict[str, Any]:
    """Time `call`, which must wait for its own result."""
    for _ in range(warmup):
        call()
    collecting = gc.isenabled()
    gc.disable()
    try:
        samples = [_once(call) for _ in range(repeats)] if isinstance(repeats, int) else _until_steady(call)
    finally:
        if collecting:
            gc.enable()
    interval = median_interval(samples)
    return {
        "median_ms": round(statistics.median(samples), 7),
        "ci95_ms": interval and list(interval),
        "samples_ms": samples,
    }


def _once(call: Callable[[], Any]) -> float:
    start = time.perf_counter_ns()
    call()
    return (time.perf_counter_ns() - start) / 1e6


def _until_steady(call: Callable[[], Any]) -> list[float]:
    """Looks at the interval only when the count has doubled, so that stopping early flatters it little."""
    samples: list[float] = []
    deadline, look = time.perf_counter() + BUDGET_S, _FIRST_LOOK
    while len(samples) < _FEWEST or (len(samples) < _MOST and time.perf_counter() < deadline):
        samples.append(_once(call))
        if len(samples) == look:
            low, high = median_interval(samples) or (0, math.inf)
            if high - low <= 2 * STEADY * statistics.median(samples):
                break
            look *= 2
    return samples
