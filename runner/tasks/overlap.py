"""Scores from how often each class was true, predicted, and both."""

import numpy as np

from runner.tasks.base import Metric, Sums


def overlap_sums(wanted: np.ndarray, found: np.ndarray, hits: np.ndarray, *, background: int = 0) -> Sums:
    """Each has a count for every class. F1 passes over the first `background` classes."""
    return {
        "intersection": hits,
        "union": wanted + found - hits,
        "f1_top": 2 * hits[background:],
        "f1_bottom": (wanted + found)[background:],
    }


def _mean_share(top: np.ndarray, bottom: np.ndarray) -> float:
    """A class that is neither true nor predicted says nothing about the model, and is left out."""
    return float((top / np.maximum(bottom, 1)).sum() / np.count_nonzero(bottom)) if bottom.any() else 1.0


ACCURACY = Metric("accuracy", "accuracy", True, lambda sums: sums["right"] / sums["cells"], is_share=True)
F1 = Metric("f1", "F1", True, lambda sums: _mean_share(sums["f1_top"], sums["f1_bottom"]), is_share=True)
MIOU = Metric(
    "miou", "mean IoU", True, lambda s: _mean_share(s["intersection"], s["union"]), is_share=True, needs_cells=True
)
