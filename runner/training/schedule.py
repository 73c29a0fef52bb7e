"""Learning-rate schedules. They are worked out on the host, so that no compiled step depends on one."""

import math

_RISE = 0.25  # The share of one_cycle spent climbing.


def rate_share(schedule: str, step: int, steps: int, warmup: int = 0) -> float:
    """The share of `lr` to use at `step`, counted from 0, of `steps`. The schedule begins after `warmup` steps."""
    if step < warmup:
        return (step + 1) / warmup
    done = (step - warmup) / (steps - warmup)
    if schedule == "cosine":
        return (1 + math.cos(math.pi * done)) / 2
    if schedule == "linear" or (schedule == "one_cycle" and warmup):
        return 1 - done
    if schedule == "one_cycle":
        return min((step + 1) / math.ceil(steps * _RISE), (1 - done) / (1 - _RISE), 1)
    return 1.0
