"""What `save.gradients` takes, worked out before JAX is loaded."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from runner.graph.nodes import Node
from runner.memory import require_memory

if TYPE_CHECKING:
    from runner.job.preparation import Job

_BATCH_BYTES = 2**27
_COPIES = 3  # Of every layer's output: its values, its gradient, and XLA's working space.


def gradient_batch(job: "Job") -> int:
    """Smaller than the forward pass's where the stack is deep, because every layer's output is kept."""
    return max(min(job.batch, _BATCH_BYTES // _working_bytes(job)), 1)


def require_gradient_memory(job: "Job") -> None:
    # The weights and a batch's gradients of them, and the running sums in float64.
    weights = _bytes(job, _weight_cells(job)) * 3 + _weight_cells(job) * 8
    needed = weights + gradient_batch(job) * _working_bytes(job)
    require_memory(needed, "save.gradients: keeping every layer's output and its gradient", "use a smaller input")


def gradient_disk_bytes(job: "Job") -> int:
    cells = sum(count * _cells(job.graphs[shape]) for shape, count in job.input.counts.items())
    return _bytes(job, cells + _weight_cells(job))


def _working_bytes(job: "Job") -> int:
    return _bytes(job, max(map(_cells, job.graphs.values())) * _COPIES)


def _cells(nodes: Sequence[Node]) -> int:
    return sum(map(math.prod, [nodes[0].input_shape, *(node.output_shape for node in nodes)]))


def _weight_cells(job: "Job") -> int:
    return sum(node.params for node in job.nodes)


def _bytes(job: "Job", cells: int) -> int:
    return cells * np.dtype(job.experiment.storage_dtype).itemsize
