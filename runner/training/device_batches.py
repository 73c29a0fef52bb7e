"""Training batches that an accelerator puts together itself. The host sends only each batch's plan."""

from collections.abc import Callable, Iterator
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np

from runner.data.noise import noise_scale
from runner.data.targets import IGNORE
from runner.layers.base import Array
from runner.memory import free_memory
from runner.progress import Progress
from runner.runtime.compiler import Compiled, compile_function
from runner.runtime.devices import device_memory
from runner.runtime.stack import Stack
from runner.training.augmentation import Draw, Motion, TrainBatch, augmented
from runner.training.batches import BatchPlan, TrainBatches

# From places in the split: examples, or a frozen backbone's features by name, and their targets.
Read = Callable[[np.ndarray], tuple[Any, np.ndarray | None]]
_RESIDENT_SHARE = 0.5  # Of the memory that is free, on the devices and on the host that the examples pass through.


class DeviceBatches:
    """A split that fits beside the step stays on the devices, and a larger one is prefetched. The batches are the same.

    Use it inside `Stack.numerics()`.
    """

    def __init__(self, batches: TrainBatches, read: Read, stack: Stack, step_bytes: int, progress: Progress) -> None:
        self._batches, self._read, self._stack = batches, read, stack
        shards = stack.shards(batches.size)
        self._everywhere, self._along_batch = shards.shardings
        self._compiled: Compiled | None = None
        example = read(np.arange(1))
        needed = batches.split.count * sum(leaf.nbytes for leaf in jax.tree.leaves(example))
        memory = device_memory(shards.devices)
        room = _RESIDENT_SHARE * min(memory.free - step_bytes, free_memory()) if memory else 0
        self.resident = self._upload(example, progress) if needed <= room else None

    def _upload(self, example: Any, progress: Progress) -> Any:
        count, size = self._batches.split.count, self._batches.size
        whole = jax.tree.map(lambda leaf: np.empty((count, *leaf.shape[1:]), leaf.dtype), example)
        for start in range(0, count, size):
            piece = self._read(np.arange(start, end := min(start + size, count)))
            for array, rows in zip(jax.tree.leaves(whole), jax.tree.leaves(piece), strict=True):
                array[start:end] = rows
            progress("examples to the device", end, count)
        return jax.device_put(whole, self._everywhere)

    def epoch(self, number: int) -> Iterator[TrainBatch]:
        if self.resident is not None:
            return (self._batch(self.resident, plan) for plan in self._batches.plans(number))
        return (self._batch(data, plan) for data, plan in self._batches.prefetched(self._send, number))

    def _send(self, plan: BatchPlan) -> tuple[Any, BatchPlan]:
        with self._stack.numerics():  # Each thread has its own.
            return jax.device_put(self._read(plan.places), self._along_batch), plan

    def _batch(self, data: Any, plan: BatchPlan) -> TrainBatch:
        self._compiled = self._compiled or self.compile_for(data, plan)
        values, targets, partners = self._compiled.call(data, *self._arguments(plan))
        return TrainBatch(values, targets, partners, 1.0 if partners is None else cast(float, plan.draw.share))

    def compile_for(self, data: Any, plan: BatchPlan) -> Compiled:
        arguments = data, *self._arguments(plan)
        return compile_function(self._make, *arguments, compute=self._stack.compute, out_shardings=self._along_batch)

    def _arguments(self, plan: BatchPlan) -> tuple[np.ndarray | None, Draw, np.ndarray | None]:
        noise_key = None
        if self._batches.split.spec.noise:
            noise_key = np.random.SeedSequence(self._batches.seed, spawn_key=plan.noise_key).generate_state(2)
        return None if self.resident is None else plan.places, plan.draw, noise_key

    def _make(self, data: Any, places: Array | None, draw: Draw, noise_key: Array | None) -> tuple[Any, Array, Array]:
        if places is not None:
            data = jax.tree.map(lambda array: array.at[places].get(mode="promise_in_bounds"), data)
        values, targets = data
        values, targets, partners, _ = augmented(values, targets, draw, moved_on_device)
        if noise_key is not None:
            noise = jax.random.normal(jax.random.wrap_key_data(noise_key, impl="threefry2x32"), values.shape, "float32")
            values += (noise * jnp.broadcast_to(noise_scale(self._batches.split.spec), noise.shape)).astype(
                values.dtype
            )
        return values, targets, partners


def moved_on_device(x: Array, motion: Motion) -> Array:
    """Along each axis, a crop, a flip and a shift together are one gather. Class numbers take the nearest cell."""
    (crops, (flipped, offsets)), is_mask = motion, x.dtype.kind == "i"
    for axis, length in enumerate(x.shape[1:-1]):
        is_flipped = flipped is not None and axis == x.ndim - 3
        if not (crops or is_flipped or offsets is not None):
            continue
        shape = (len(x), *(length if other == axis else 1 for other in range(x.ndim - 1)))
        each_example = (len(x), *[1] * (x.ndim - 1))
        cells = jax.lax.broadcasted_iota(jnp.int32, shape, axis + 1)
        if offsets is not None:
            cells += offsets[axis].reshape(each_example).astype(jnp.int32)
        is_inside, cells = (cells >= 0) & (cells < length), jnp.clip(cells, 0, length - 1)
        if flipped is not None and is_flipped:
            cells = jnp.where(flipped.reshape(each_example), length - 1 - cells, cells)
        if crops:
            cells = crops[axis].start.reshape(each_example) + (cells + 0.5) * crops[axis].step.reshape(each_example)
        x = _between_cells(x, cells - 0.5, axis + 1) if crops and not is_mask else _at_cells(x, cells, axis + 1)
        x = jnp.where(is_inside, x, IGNORE) if is_mask else x
    return x


def _at_cells(x: Array, cells: Array, axis: int) -> Array:
    return jnp.take_along_axis(x, cells.astype(jnp.int32), axis, mode="clip", wrap_negative_indices=False)


def _between_cells(x: Array, positions: Array, axis: int) -> Array:
    """A crop is only ever enlarged, so two cells are enough."""
    before = jnp.floor(positions)
    share = (positions - before).astype(x.dtype)
    return _at_cells(x, before, axis) * (1 - share) + _at_cells(x, before + 1, axis) * share
