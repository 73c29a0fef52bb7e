"""The examples of one split and their targets, transformed, in batches."""

import hashlib
import itertools
import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from runner.config.input import InputSpec
from runner.data.alignment import Alignment, align
from runner.data.dataset import Part
from runner.data.examples import ExampleShape
from runner.data.noise import draw_noise
from runner.data.threads import map_ahead
from runner.data.transforms import move_targets, moved_size, read_transformed, transformed_shape

_PIECE_VALUES = 2**22  # A thread reads and transforms about this many values at a time.


class Batch(NamedTuple):
    start: int
    values: np.ndarray  # [n, ..., C]
    targets: np.ndarray | None = None


class Reader:
    noise_stream = 1  # Each kind of split draws its own noise. Stream 0 is left to `source: random`.

    def __init__(self, part: Part, spec: InputSpec, seed: int) -> None:
        self.part, self.spec, self._seed = part.limited(spec.limit), spec, seed
        self.count, self.targets, self.labels = len(self.part.indices), self.part.targets, self.part.labels
        self._stored_runs = self.part.examples.runs(self.part.indices)
        self._becomes = becomes = {shape: transformed_shape(shape, spec) for shape in dict(self._stored_runs)}
        # Examples in a row that end up with one shape, as (shape, count).
        self.runs = [
            (shape, sum(count for _, count in runs))
            for shape, runs in itertools.groupby(self._stored_runs, lambda run: becomes[run[0]])
        ]
        self.shapes: list[ExampleShape] = list(dict(self.runs))
        self.stored_shapes, self.stored_dtype = list(becomes), self.part.examples.stored_dtype
        self._fingerprints: np.ndarray | None = None
        self.largest_stored = max(map(math.prod, becomes))  # Values in one example, before any transform.
        self.target_shapes = self._target_shapes()  # By the shape of their example.

    @cached_property
    def alignment(self) -> Alignment:
        """Of masks or images with their inputs."""
        return align([self.part])

    def fingerprints(self) -> np.ndarray:
        """A uint64 for each example as it is stored, by which a later run knows it again."""
        if self._fingerprints is None:
            digests = (hashlib.sha256(self.part.examples.contents(index)).digest() for index in self.part.indices)
            self._fingerprints = np.array([int.from_bytes(digest[:8]) for digest in digests], np.uint64)
        return self._fingerprints

    def take(self, places: np.ndarray, dtype: DTypeLike) -> np.ndarray:
        """The examples at `places`, which end up with one shape, without noise."""
        indices, examples, exact = self.part.indices, self.part.examples, np.promote_types(dtype, np.float32)

        def read(piece: np.ndarray) -> np.ndarray:
            wanted = piece if isinstance(indices, range) else indices[piece]
            return read_transformed(examples, wanted, exact, self.spec).astype(dtype, copy=False)

        return self._gather(read, np.asarray(places), ("examples", np.dtype(dtype)), slow=examples.slow)

    def take_targets(self, places: np.ndarray, dtype: DTypeLike) -> np.ndarray:
        """Class numbers are int32 whatever `dtype` is."""
        targets = self.targets
        assert targets
        if targets.is_input:
            return self.take(places, dtype)
        places, exact = np.asarray(places), np.promote_types(dtype, np.float32)
        dtype = np.dtype(np.int32 if targets.are_class_numbers else dtype)
        if not targets.are_spatial:
            return targets.read(places, exact).astype(dtype, copy=False)

        def read(piece: np.ndarray) -> np.ndarray:
            [(shape, _)] = self.part.examples.runs([self.part.indices[piece[0]]])
            moved = move_targets(targets.read(piece, exact), shape[:-1], self.alignment, self.spec)
            return (moved[..., 0] if targets.are_class_numbers else moved).astype(dtype, copy=False)

        return self._gather(read, places, ("targets", dtype), slow=targets.stored.slow or self.part.examples.slow)

    def batches(self, size: int, dtype: DTypeLike) -> Iterator[Batch]:
        """Up to `size` examples of one shape at a time, in order, read ahead of the consumer."""
        values = max(min(size, count) * math.prod(shape) for shape, count in self.runs)
        batch_bytes = max(values, self.largest_stored) * np.dtype(dtype).itemsize
        return map_ahead(
            lambda span: Batch(span.start, *self.take_pairs(np.array(span), dtype)), self._spans(size), batch_bytes
        )

    def take_pairs(self, places: np.ndarray, dtype: DTypeLike) -> tuple[np.ndarray, np.ndarray | None]:
        """The examples as they are evaluated, each with its fixed noise, and their targets."""
        values = self.take(places, dtype)
        targets = None if not self.targets else values if self.targets.is_input else self.take_targets(places, dtype)
        if self.spec.noise:
            values = values.copy()
            for example, place in zip(values, places, strict=True):
                key = self.noise_stream, int(self.part.indices[place])
                example += draw_noise(example.shape, self.spec, self._seed, *key).astype(dtype)
        return values, targets

    def _gather(
        self, read: Callable[[np.ndarray], np.ndarray], places: np.ndarray, what: tuple[str, np.dtype], *, slow: bool
    ) -> np.ndarray:
        """Reads in pieces, which keeps memory low where a transform shrinks large examples."""
        size = 1 if slow else max(1, _PIECE_VALUES // self.largest_stored)
        if len(places) <= size:
            return read(places)
        pieces = [places[start : start + size] for start in range(0, len(places), size)]
        values = None
        for i, piece in enumerate(map_ahead(read, pieces, size * self.largest_stored * 4)):
            values = np.empty((len(places), *piece.shape[1:]), piece.dtype) if values is None else values
            values[i * size : i * size + len(piece)] = piece
        assert values is not None
        return values

    def _target_shapes(self) -> dict[ExampleShape, tuple[int, ...]]:
        if not (targets := self.targets):
            return {}
        if targets.is_input or not targets.are_spatial:
            return {shape: shape if targets.is_input else targets.stored.shape for shape in self.shapes}
        [(first, _)] = targets.stored.runs(targets.indices[:1])
        channels = () if targets.are_class_numbers else first[-1:]
        return {
            shape: (*moved_size(stored[:-1], self.alignment, self.spec), *channels)
            for stored, shape in self._becomes.items()
        }

    def _spans(self, size: int) -> Iterator[range]:
        end = 0
        for _, count in self.runs:
            first, end = end, end + count
            for start in range(first, end, size):
                yield range(start, min(start + size, end))
