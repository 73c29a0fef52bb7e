"""Sharding a training batch over accelerators."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from runner.graph.nodes import Node
from runner.layers.base import Array

_AXIS = "batch"
# What a shard's forward pass must cost to repay a device. These are estimates for a GPU of 30 TFLOP/s: a step of about
# a millisecond, which also outlasts exchanging the gradients at 100 GB/s.
_SHARD_FLOPS, _SHARD_FLOPS_PER_PARAMETER = 1e10, 800


def _treats_examples_alone(node: Node) -> bool:
    """In training. It cannot be known of a user's layer."""
    is_built_in = type(node.layer).__module__.startswith("runner.layers.")
    return is_built_in and all(weight.trainable for weight in node.weights.values())


def devices_that_repay(nodes: Sequence[Node], batch: int) -> int:
    """Past this many, waiting for each other takes longer than the work that is shared."""
    least = max(_SHARD_FLOPS, _SHARD_FLOPS_PER_PARAMETER * sum(node.params for node in nodes))
    return max(int(batch * sum(node.flops for node in nodes) / least), 1)


def shard_count(nodes: Sequence[Node], devices: int, batch: int) -> int:
    """How many of the devices train on a batch. The last shard is filled with repeats only where they do no harm."""
    most = min(devices, batch)
    if all(map(_treats_examples_alone, nodes)):
        return math.ceil(batch / math.ceil(batch / most))
    return next(count for count in range(most, 0, -1) if batch % count == 0)


@dataclass(frozen=True)
class Shards:
    devices: tuple[Any, ...]
    batch: int

    @classmethod
    def of(cls, nodes: Sequence[Node], devices: Sequence[Any], batch: int) -> "Shards":
        most = min(len(devices), devices_that_repay(nodes, batch))
        return cls(tuple(devices[: shard_count(nodes, most, batch)]), batch)

    @property
    def size(self) -> int:
        """The examples on one device."""
        return math.ceil(self.batch / len(self.devices))

    @property
    def repeats(self) -> int:
        """How many examples are done twice, to make the shards equal."""
        return -self.batch % len(self.devices)

    @property
    def axis(self) -> str | None:
        return _AXIS if self.devices[1:] else None

    @property
    def _mesh(self) -> Mesh:
        return Mesh(np.array(self.devices), (_AXIS,))

    @property
    def shardings(self) -> tuple[Any, Any]:
        """(Replicated, sharded along the batch if the shards are equal)."""
        if not self.axis:
            return (jax.sharding.make_single_device_sharding(self.devices[0]),) * 2
        replicated = NamedSharding(self._mesh, PartitionSpec())
        return replicated, replicated if self.repeats else NamedSharding(self._mesh, PartitionSpec(_AXIS))

    def _filled(self, x: Array) -> Array:
        if not self.repeats:
            return x
        # Left to itself, the compiler would shard this work too, and pass the pieces between devices.
        return jax.lax.with_sharding_constraint(jnp.concatenate([x, x[: self.repeats]]), self.shardings[0])

    def reduce(self, function: Callable[[Any, Any], Any], replicated: Any, batch: tuple[Any, ...]) -> Any:
        """`function(replicated, (*batch, counts))`, which combines the shards itself. A repeated example counts 0."""
        sharded = (*jax.tree.map(self._filled, batch), np.arange(self.batch + self.repeats) < self.batch)
        if not self.axis:
            return function(replicated, sharded)
        specs = {"in_specs": (PartitionSpec(), PartitionSpec(_AXIS)), "out_specs": PartitionSpec()}
        return jax.shard_map(function, mesh=self._mesh, check_vma=False, **specs)(replicated, sharded)  # type: ignore[call-overload]
