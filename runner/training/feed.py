"""What training and validation read: the examples themselves, or what a frozen backbone makes of them."""

import hashlib
import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from runner.data.inputs import Split
from runner.graph.frozen import split_backbone
from runner.graph.nodes import Node, declared_weights
from runner.graph.wiring import INPUT
from runner.layers.base import Array
from runner.lowering.step import Tensors
from runner.runtime.parts import Features, Part, feature_types
from runner.runtime.sharding import Shards
from runner.runtime.stacks import filled, infer
from runner.training.augmentation import TrainBatch
from runner.training.batches import TrainBatches
from runner.training.device_batches import DeviceBatches
from runner.training.setup import Setup

_KEPT_BYTES = 2**30  # Of a split's features. It does not follow the machine, so that a rerun computes the same way.


class Lesson(NamedTuple):
    features: Features
    targets: tuple[Array, ...]  # Two where mixup blends classes.
    share: float = 1.0  # Of the first of them.


class _Kept(NamedTuple):
    features: dict[str, np.ndarray]
    targets: np.ndarray

    def at(self, places: Any) -> tuple[dict[str, np.ndarray], np.ndarray]:
        return {name: values[places] for name, values in self.features.items()}, self.targets[places]


class Feed:
    """Use it inside `Stack.numerics()`."""

    def __init__(self, setup: Setup, tensors: Tensors) -> None:
        experiment, self._setup, self._tensors = setup.experiment, setup, tensors
        self._stack, self._dtype = setup.stacks.first, experiment.storage_dtype
        self._parts = split_backbone(self._stack.nodes)
        self._training, self.validation = setup.source.training_splits(experiment.train)
        self.batches = TrainBatches(self._training, experiment.train, experiment.seed, self._dtype)
        self._for_inference = Shards((self._stack.devices[0],), setup.batch)
        self._on_device: DeviceBatches | None = None

    def blank_targets(self) -> tuple[np.ndarray, ...]:
        """Of the shapes and types that `epoch` gives."""
        setup = self._setup
        shape = (self.batches.size, *setup.source.target_shapes[self._stack.nodes[0].input_shape])
        if setup.task.kind not in ("classes", "mask"):
            return (np.zeros(shape, self._dtype),)
        return (np.zeros(shape, np.int32),) * (2 if setup.experiment.train.augment.mixup else 1)

    def epoch(self, number: int, step_bytes: int) -> Iterator[Lesson]:
        """`step_bytes` is the memory that the step needs on each device."""
        kept = self._kept(self._training, "train") if self.batches.is_steady else None
        if self._stack.platform == "cpu":
            batches = self._from_host(number, kept)
        else:
            read = partial(self._read, kept)
            self._on_device = self._on_device or DeviceBatches(
                self.batches, read, self._stack, step_bytes, self._setup.progress
            )
            batches = self._on_device.epoch(number)
        for x, targets, partners, share in batches:
            features = x if kept else self._on_training_batch({INPUT: x}) if self._parts.backbone else {INPUT: x}
            yield Lesson(features, (targets,) if partners is None else (targets, partners), share)

    def _from_host(self, number: int, kept: _Kept | None) -> Iterator[TrainBatch]:
        """For a CPU, which reads NumPy's arrays where they are."""
        if kept:
            return (TrainBatch(*self._read(kept, plan.places)) for plan in self.batches.plans(number))
        return (
            TrainBatch(x, self._for_task(targets), self._for_task(partners), share)
            for x, targets, partners, share in self.batches.epoch(number)
        )

    def _read(self, kept: _Kept | None, places: np.ndarray) -> tuple[Any, np.ndarray | None]:
        values, targets = kept.at(places) if kept else self.batches.read(places)
        return values, self._for_task(targets)

    def _for_task(self, targets: np.ndarray | None) -> np.ndarray | None:
        return None if targets is None else self._setup.task.targets(targets)

    def validated(self, tensors: Tensors) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Batches of the validation split's outputs with these weights, and their targets."""
        setup, size, last = self._setup, self._setup.batch, self._stack.nodes[-1].name
        assert self.validation
        if kept := self._kept(self.validation, "validation"):
            head = self._part(self._parts.head, self._parts.features, [last], self._for_inference, tensors)
            for features, targets in (kept.at(slice(s, s + size)) for s in range(0, self.validation.count, size)):
                outputs = head({name: filled(values, size) for name, values in features.items()})[last]
                yield np.asarray(outputs)[: len(targets)], setup.task.targets(targets)
            return
        setup.stacks.load(tensors)
        for batch in self.validation.batches(size, self._dtype):
            assert batch.targets is not None
            yield infer(setup.stacks.first, batch.values, size), setup.task.targets(batch.targets)

    def _part(
        self, nodes: Sequence[Node], inputs: list[str], outputs: list[str], shards: Shards, tensors: Tensors
    ) -> Callable[[Features], Features]:
        key = (self._setup.stack_key, *outputs, shards)
        part = self._setup.cache.get("part", key, lambda: Part(self._stack, nodes, inputs, outputs, shards))
        return part.with_weights(tensors)

    def _backbone(self, shards: Shards) -> Callable[[Features], Features]:
        return self._part(self._parts.backbone, [INPUT], self._parts.features, shards, self._tensors)

    @cached_property
    def _on_training_batch(self) -> Callable[[Features], Features]:
        return self._backbone(self._stack.shards(self.batches.size))

    @cached_property
    def _on_inference_batch(self) -> Callable[[Features], Features]:
        return self._backbone(self._for_inference)

    def _kept(self, split: Split, role: str) -> _Kept | None:
        """The backbone's output for the whole split, if there is one and it is small enough. Sweeps share it."""
        setup, experiment = self._setup, self._setup.experiment
        types = feature_types(self._stack, self._parts.features, split.count, None).values()
        values = sum(one.size for one in types) + split.count * math.prod(self.blank_targets()[0].shape[1:])
        if not self._parts.backbone or values * np.dtype(self._dtype).itemsize > _KEPT_BYTES:
            return None
        key = (setup.input_key, experiment.train.validation, role, setup.stack_key, setup.batch, self._backbone_weights)
        return setup.cache.get("features", key, lambda: self._compute(split, role))

    @cached_property
    def _backbone_weights(self) -> tuple[str | None, bytes]:
        """Their file, and a hash of those that it lacks, which may or may not follow the seed."""
        drawn = hashlib.sha256()
        for key in sorted(declared_weights(self._parts.backbone).keys() - self._setup.loaded):
            drawn.update(key.encode() + np.asarray(self._tensors[key]).tobytes())
        return self._setup.experiment.weights, drawn.digest()

    def _compute(self, split: Split, role: str) -> _Kept:
        size, types = self._setup.batch, feature_types(self._stack, self._parts.features, split.count, None)
        features, targets = {name: np.empty(one.shape, one.dtype) for name, one in types.items()}, []
        for start, x, batch_targets in split.for_one_pass().batches(size, self._dtype):
            for name, values in self._on_inference_batch({INPUT: filled(x, size)}).items():
                features[name][start : start + len(x)] = np.asarray(values)[: len(x)]
            assert batch_targets is not None
            targets.append(batch_targets)
            self._setup.progress(f"frozen layers, {role}", start + len(x), split.count)
        return _Kept(features, np.concatenate(targets))
