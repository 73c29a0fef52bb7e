"""Each epoch's shuffled, augmented batches."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, islice
from typing import NamedTuple, TypeVar

import numpy as np

from runner.config.training import Train
from runner.data.inputs import Split
from runner.data.noise import draw_noise
from runner.data.threads import map_ahead
from runner.training.augmentation import Augmenter, Draw, TrainBatch, augmented, moved

T = TypeVar("T")
_AUGMENTATION, _NOISE = 3, 4  # Streams of random numbers, after those of the input's own noise.
_HANDOVER_BYTES = 2**21


class BatchPlan(NamedTuple):
    places: np.ndarray  # Of its examples in the split.
    draw: Draw
    noise_key: tuple[int, ...]


class TrainBatches:
    """Refuses augmentations that the split's targets cannot follow."""

    def __init__(self, split: Split, settings: Train, seed: int, dtype: str) -> None:
        assert split.targets
        self.split, self.seed, self._dtype, self._are_inputs = split, seed, dtype, split.targets.is_input
        alignment = split.alignment if split.targets.are_spatial else None
        self._augmenter = Augmenter(settings.augment, split.shapes[0][:-1], alignment)
        self.is_steady = self._augmenter.is_off and not split.spec.noise  # An example is the same each time.
        self.size = min(settings.batch_size, split.count)
        # The few examples that would make a short last batch sit that epoch out: one compiled step serves all.
        self.per_epoch = split.count // self.size

    def plans(self, number: int) -> Iterator[BatchPlan]:
        """They depend on the seed and the epoch's `number` alone, so a resumed run ends on the same weights."""
        rng = np.random.default_rng([self.seed, number])
        order = rng.permutation(self.split.count)[: self.per_epoch * self.size].reshape(-1, self.size)
        for step, places in enumerate(order):
            draw = self._augmenter.draw(self.size, rng, partial(self._own_rng, number, step))
            yield BatchPlan(places, draw, (_NOISE, number, step))

    def _own_rng(self, *step: int) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=(_AUGMENTATION, *step)))

    def read(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """Examples and their targets, or None if they are their own."""
        values = self.split.take(places, self._dtype)
        return values, None if self._are_inputs else self.split.take_targets(places, self._dtype)

    def prefetched(self, make: Callable[[BatchPlan], T], number: int) -> Iterator[T]:
        batch_bytes = self.size * math.prod(self.split.shapes[0]) * np.dtype(self._dtype).itemsize
        # Handing a small batch over from a thread takes longer than its step, so several go together.
        together, plans = max(_HANDOVER_BYTES // batch_bytes, 1), self.plans(number)
        groups = iter(lambda: list(islice(plans, together)), [])
        made = map_ahead(lambda group: list(map(make, group)), groups, together * batch_bytes, threads=2)
        return chain.from_iterable(made)

    def epoch(self, number: int) -> Iterator[TrainBatch]:
        return self.prefetched(self._make, number)

    def _make(self, plan: BatchPlan) -> TrainBatch:
        batch = augmented(*self.read(plan.places), plan.draw, moved)
        if not self.split.spec.noise:
            return batch
        # Last, so that cropping does not smooth it and shifting does not repeat it.
        noise = draw_noise(batch.values.shape, self.split.spec, self.seed, *plan.noise_key)
        return batch._replace(values=(batch.values + noise).astype(self._dtype, copy=False))
