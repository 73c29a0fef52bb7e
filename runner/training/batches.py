"""Each epoch's shuffled, augmented batches."""

from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from runner.config.training import Augment, Train
from runner.data.inputs import Split


class Batches:
    def __init__(self, split: Split, targets: np.ndarray, settings: Train, seed: int, dtype: str) -> None:
        self._split, self._targets = split, targets
        self._augment, self._seed, self._dtype = settings.augment, seed, dtype
        self.size = min(settings.batch_size, split.count)
        # The few examples that would make a short last batch sit that epoch out: one compiled step serves all.
        self.per_epoch = split.count // self.size

    def epoch(self, number: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Depends on the seed and `number` alone, which is what lets a resumed run end on the same weights."""
        rng = np.random.default_rng([self._seed, number])
        for indices in rng.permutation(self._split.count)[: self.per_epoch * self.size].reshape(-1, self.size):
            yield augmented(self._split.take(indices, self._dtype), self._augment, rng), self._targets[indices]


def augmented(examples: np.ndarray, augment: Augment, rng: np.random.Generator) -> np.ndarray:
    """`examples` is [N, ..., W, C], with any number of spatial axes."""
    count, *sizes, _ = examples.shape
    if augment.flip:
        flipped = rng.random((count, *[1] * (examples.ndim - 1))) < 0.5
        examples = np.where(flipped, examples[..., ::-1, :], examples)
    if reach := min(augment.shift, max(sizes)):
        # Repeating the edge suits any `mean` and `std`, where a fixed fill would not.
        padded = np.pad(examples, [(0, 0), *[(reach, reach)] * len(sizes), (0, 0)], "edge")
        corners = rng.integers(2 * reach + 1, size=(len(sizes), count))
        views = sliding_window_view(padded, tuple(sizes), axis=tuple(range(1, len(sizes) + 1)))
        examples = np.moveaxis(views[np.arange(count), *corners], 1, -1)
    return np.ascontiguousarray(examples)
