"""Timing the peers of one case in turn, and checking that they computed the same."""

import math
import statistics
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from benchmarks.case import TRAINING, Case
from benchmarks.peers import LIBRARY, OURS
from benchmarks.worker import Prepared, Worker

_ROUND_S = 0.1
_CONTENDING = 3  # A peer this many times slower than the fastest is timed in one round only.


@dataclass
class Measured:
    case: Case
    prepared: dict[str, Prepared] = field(default_factory=dict)
    rounds: dict[str, list[float]] = field(default_factory=dict)

    def seconds(self, peer: str) -> float:
        return statistics.median(self.rounds[peer])

    @property
    def rivals(self) -> list[str]:
        return [peer for peer in self.prepared if peer not in (OURS, LIBRARY)]

    @property
    def fastest_rival(self) -> str:
        return min(self.rivals, key=self.seconds)

    def ratio(self, peer: str) -> float:
        """How many times faster than `peer` we are."""
        return self.seconds(peer) / self.seconds(OURS)

    def spread(self, peer: str) -> tuple[float, float]:
        """The lowest and highest ratio within one round."""
        ratios = [theirs / ours for theirs, ours in zip(self.rounds[peer], self.rounds[OURS], strict=False)]
        return min(ratios), max(ratios)

    def disagreeing(self) -> list[str]:
        # A ReLU or a maximum that rounds the other way moves a gradient by far more than the rounding.
        # In MobileNetV2, PyTorch's own float32 gradients are 2e-2 from its float64 ones.
        tolerance, ours = 5e-2 if self.case.group == TRAINING else 1e-4, self.prepared[OURS].values
        tolerance = math.sqrt(tolerance) if self.case.precision == "fast" else tolerance  # TF32 has half the digits.
        errors = {peer: np.abs(found.values - ours).max() / np.abs(ours).max() for peer, found in self.prepared.items()}
        return [f"{peer} differs by {error:.1e}" for peer, error in errors.items() if not error <= tolerance]


def measure(case: Case, workers: Mapping[str, Worker], rounds: int) -> Measured:
    measured, best = Measured(case), math.inf
    for peer, worker in workers.items():
        measured.prepared[peer] = worker.prepare(case, _CONTENDING * best)
        best = min(best, measured.prepared[peer].seconds if peer in measured.rivals else math.inf)
    for turn in range(rounds):
        for peer, worker in workers.items():
            if turn == 0 or peer == OURS or measured.prepared[peer].seconds < _CONTENDING * best:
                measured.rounds.setdefault(peer, []).append(worker.sample(_ROUND_S))
    return measured
