"""Each epoch's shuffled, augmented batches."""

import math
from collections.abc import Iterator

import numpy as np

from runner.config.training import Train
from runner.data.inputs import Split
from runner.data.noise import draw_noise
from runner.data.threads import map_ahead
from runner.training.augmentation import Augmenter, Moves, TrainBatch

_AUGMENTATION, _NOISE = 3, 4  # Streams of random numbers, after those of the input's own noise.


class TrainBatches:
    """Refuses augmentations that the split's targets cannot follow."""

    def __init__(self, split: Split, settings: Train, seed: int, dtype: str) -> None:
        assert split.targets
        self._split, self._seed, self._dtype, self._are_inputs = split, seed, dtype, split.targets.is_input
        alignment = split.alignment if split.targets.are_spatial else None
        self._augmenter = Augmenter(settings.augment, split.shapes[0][:-1], alignment)
        self.size = min(settings.batch_size, split.count)
        # The few examples that would make a short last batch sit that epoch out: one compiled step serves all.
        self.per_epoch = split.count // self.size

    def order(self, number: int) -> np.ndarray:
        """The examples of each step of that epoch, [steps, size]."""
        return self._shuffle(number)[0]

    def epoch(self, number: int) -> Iterator[TrainBatch]:
        """Depends on the seed and `number` alone, which is what lets a resumed run end on the same weights."""
        order, rng = self._shuffle(number)
        plans = ((places, self._augmenter.draw(self.size, rng), (number, step)) for step, places in enumerate(order))
        batch_bytes = self.size * math.prod(self._split.shapes[0]) * np.dtype(self._dtype).itemsize
        return map_ahead(lambda plan: self._make(*plan), plans, batch_bytes, threads=2)

    def _shuffle(self, number: int) -> tuple[np.ndarray, np.random.Generator]:
        rng = np.random.default_rng([self._seed, number])
        return rng.permutation(self._split.count)[: self.per_epoch * self.size].reshape(-1, self.size), rng

    def _make(self, places: np.ndarray, moves: Moves, step: tuple[int, int]) -> TrainBatch:
        rng = np.random.default_rng(np.random.SeedSequence(self._seed, spawn_key=(_AUGMENTATION, *step)))
        values = self._split.take(places, self._dtype)
        targets = values if self._are_inputs else self._split.take_targets(places, self._dtype)
        batch = self._augmenter.mix(self._augmenter.move(values, targets, moves, rng), rng)
        if not self._split.spec.noise:
            return batch
        # Last, so that cropping does not smooth it and shifting does not repeat it.
        noise = draw_noise(batch.values.shape, self._split.spec, self._seed, _NOISE, *step)
        return batch._replace(values=(batch.values + noise).astype(self._dtype, copy=False))
