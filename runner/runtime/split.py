"""Dividing a batch: into a share for each device, and each share into chunks that bound its memory."""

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
from runner.lowering.cpu.chunks import chunk_size
from runner.lowering.step import Step
from runner.lowering.target import Target

_AXIS = "batch"
_SHARE_FLOPS = 4_000_000  # Less work than this takes no longer than waking a device for it.
_FLOPS_PER_PARAMETER = 150  # Or than sharing its gradients and updating its copy of the parameters.
_SHORT_BYTES = 2**18  # One thread is through a loop over this before another has woken.
# Of the largest array between two steps, for each core: where no step has a wish, and at most.
_USUAL_BYTES, _MOST_BYTES = 2**23, 2**25


def _is_built_in(node: Node) -> bool:
    return type(node.layer).__module__.startswith("runner.layers.")


def _is_separable(nodes: Sequence[Node], train: bool) -> bool:
    """Whether each example is known to be treated alone."""
    has_state = any(not weight.trainable for node in nodes for weight in node.weights.values())
    return all(map(_is_built_in, nodes)) and not (train and has_state)


def _largest_bytes(nodes: Sequence[Node], target: Target) -> int:
    """Of the outputs for one example."""
    return max(math.prod(node.output_shape) for node in nodes) * target.dtype.itemsize


def device_count(nodes: Sequence[Node], whole: Target, *, small_result: bool) -> int:
    """How many of the devices share the `whole` batch.

    The last share may be filled up with repeats only if the result is small, as each device then gets all of it.
    """
    most = min(whole.devices, whole.batch)
    if whole.platform != "cpu":
        most = most if whole.train else 1
    elif whole.tuned and all(map(_is_built_in, nodes)):
        copied = _FLOPS_PER_PARAMETER * sum(node.params for node in nodes) if whole.train else 0
        most = min(most, sum(node.flops for node in nodes) * whole.batch // max(_SHARE_FLOPS, copied))
    else:
        most = 1
    if most > 1 and small_result and _is_separable(nodes, whole.train):
        return math.ceil(whole.batch / math.ceil(whole.batch / most))
    return next((count for count in range(most, 1, -1) if whole.batch % count == 0), 1)


def examples_at_once(steps: Sequence[Step], target: Target) -> int:
    """How much of a device's share goes through all the steps together: as little as suits every step."""
    nodes = [node for step in steps for node in step.nodes]
    if not (target.platform == "cpu" and target.tuned and _is_separable(nodes, target.train) and steps[1:]):
        return target.batch
    largest = _largest_bytes([step.nodes[-1] for step in steps[:-1]], target)
    wanted = max(step.examples for step in steps) or _USUAL_BYTES / largest
    return chunk_size(target.batch, min(wanted, _MOST_BYTES / largest) * target.threads)


def compiler_options(nodes: Sequence[Node], target: Target) -> dict[str, Any]:
    options: dict[str, Any] = {}
    is_learned = any(node.params for node in nodes)
    if target.platform == "cpu" and is_learned:
        # The usual order starts everything as early as it can, so that buffers are cold by the time they are used.
        options["xla_cpu_scheduler_type"] = "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"
    if target.platform == "cpu" and target.train and jax.__version_info__ < (0, 11):
        options["xla_cpu_use_fusion_emitters"] = False  # The older emitters compile a step in half the time.
    is_short = is_learned and target.batch * _largest_bytes(nodes, target) <= _SHORT_BYTES
    if target.platform == "cpu" and (target.threads == 1 or is_short):
        # Sharing out each loop among threads only adds waiting where every core has a device, or the loops are short.
        options["xla_disable_hlo_passes"] = "cpu-parallel-task-assigner"
    return options


@dataclass(frozen=True)
class Split:
    devices: tuple[Any, ...]
    batch: int

    @property
    def repeats(self) -> int:
        """How many examples are done twice, to make the shares equal."""
        return -self.batch % len(self.devices)

    @property
    def axis(self) -> str | None:
        return _AXIS if self.devices[1:] else None

    @property
    def _mesh(self) -> Mesh:
        return Mesh(np.array(self.devices), (_AXIS,))

    @property
    def shardings(self) -> tuple[Any, Any]:
        """(One copy on each device, split along the batch if the shares are equal)."""
        if not self.axis:
            return (jax.sharding.make_single_device_sharding(self.devices[0]),) * 2
        copied = NamedSharding(self._mesh, PartitionSpec())
        return copied, copied if self.repeats else NamedSharding(self._mesh, PartitionSpec(_AXIS))

    def share(self, arrays: Any) -> Any:
        """On every device. CPU devices all read one copy, if it is aligned as JAX aligns its own."""
        if self.axis and self.devices[0].platform == "cpu":
            arrays = jax.device_get(jax.device_put(arrays, self.devices[0]))
        return jax.device_put(arrays, self.shardings[0])

    def place(self, x: Array) -> Array:
        """A batch, where `map` and `reduce` read it."""
        return self.share(x) if self.repeats else jax.device_put(x, self.shardings[1])

    def _filled(self, x: Array) -> Array:
        if not self.repeats:
            return x
        # Left to itself, the compiler would share out this work too, and pass the pieces between devices.
        return jax.lax.with_sharding_constraint(jnp.concatenate([x, x[: self.repeats]]), self.shardings[0])

    def _on_shares(self, function: Callable[..., Any], results: PartitionSpec, common: Any, batch: Any) -> Any:
        if not self.axis:
            return function(common, batch)
        specs = PartitionSpec(), PartitionSpec(_AXIS)
        return jax.shard_map(function, mesh=self._mesh, in_specs=specs, out_specs=results, check_vma=False)(
            common, batch
        )

    def map(self, function: Callable[[Any, Array], Any], common: Any, x: Array) -> Any:
        """`function(common, x)`, whose results have a batch axis."""
        results = self._on_shares(function, PartitionSpec(_AXIS), common, self._filled(x))
        return jax.tree.map(lambda y: y[: self.batch], results)

    def reduce(self, function: Callable[[Any, Any], Any], common: Any, batch: tuple[Any, ...]) -> Any:
        """`function(common, (*batch, counts))`, which combines the shares itself. A repeated example counts 0."""
        counts = jnp.arange(self.batch + self.repeats) < self.batch
        return self._on_shares(function, PartitionSpec(), common, (*jax.tree.map(self._filled, batch), counts))
