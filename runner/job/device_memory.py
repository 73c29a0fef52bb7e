"""What a job needs on an accelerator, and refusing one that cannot fit before anything is compiled."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from runner.errors import ShortageError
from runner.graph.frozen import differentiated
from runner.graph.nodes import Node
from runner.graph.tiling import plan_tilings
from runner.graph.wiring import INPUT
from runner.job.preparation import Job
from runner.job.resources import require_training_memory, surely_on_cpu
from runner.memory import in_units
from runner.runtime.devices import device_memory, find_devices
from runner.runtime.sharding import Shards

_CELL_BYTES = {"float64": 8, "float32": 4, "bfloat16": 2, "float16": 2}
_FUSED_SHARE = 0.85  # Of the peak of separate layers. How many XLA fuses depends on its release and the dtype.


class Need(NamedTuple):
    """In bytes, on each device."""

    weights: int
    per_example: int

    def of(self, examples: int) -> int:
        return self.weights + examples * self.per_example


def inference_need(job: Job) -> Need:
    experiment, tiled = job.experiment, plan_tilings(job.graphs)
    whole = [job.nodes, *(nodes for shape, nodes in job.graphs.items() if shape not in tiled)]
    nodes = max(whole, key=lambda nodes: math.prod(nodes[0].input_shape))
    cells = int(_peak_cells(nodes) * _FUSED_SHARE)
    cells += sum(_cells(nodes).values()) if experiment.save.layers or experiment.timing.per_layer else 0
    cell = _CELL_BYTES[experiment.dtype]
    return Need(sum(node.params for node in nodes) * cell, cells * cell)


def training_need(job: Job) -> Need:
    """XLA keeps the input and output of each layer that reads several cells, and works the pointwise ones out again."""
    nodes, experiment = job.nodes, job.experiment
    names, cells = differentiated(nodes), _cells(nodes)
    wide = [node for node in nodes if node.name in names and node.layer.locality() != "pointwise"]
    kept = {INPUT, nodes[-1].name, *(name for node in wide for name in (node.name, *node.sources))}
    # Each weight that learns has a gradient, and one or two running means of it.
    copies = 3 if experiment.train.optimizer in ("sgd", "muon") else 4
    weights = sum(node.params * (copies if node.learns else 1) for node in nodes)
    example = max(sum(cells[name] for name in kept), _peak_cells(nodes))
    return Need(weights * _CELL_BYTES[experiment.storage_dtype], example * _CELL_BYTES[experiment.dtype])


def _cells(nodes: Sequence[Node]) -> dict[str, int]:
    return {INPUT: math.prod(nodes[0].input_shape)} | {node.name: math.prod(node.output_shape) for node in nodes}


def _peak_cells(nodes: Sequence[Node]) -> int:
    """The input, and all that one layer reads and writes. An activation joins the layer before it."""
    cells = _cells(nodes)
    arrays = ({INPUT, node.name, *node.sources} for node in nodes if node.type != "activation" or node is nodes[0])
    return max(sum(cells[name] for name in names) for names in arrays)


def require_device(job: Job) -> None:
    """Refuses a job whose kind of device is missing, or has too little memory for it."""
    devices = find_devices(job.experiment.device, job.experiment.dtype)
    if (memory := device_memory(devices)) is None:
        if job.train_batch and not surely_on_cpu(job.experiment.device):  # Or it was checked when it was prepared.
            require_training_memory(job)
        return
    kind = devices[0].platform.upper()

    def require(key: str, batch: int, needed: Callable[[int], int]) -> None:
        if needed(batch) > memory.limit:
            # With room for cuDNN's scratch space, and for the estimate to be low.
            fitting = [2**power for power in range(batch.bit_length()) if needed(2**power) < 0.8 * memory.limit]
            advice = f"{key}={fitting[-1]} fits" if fitting else "use a smaller input or stack, or dtype=bfloat16"
            raise ShortageError(
                f"{key}: a batch of {batch:,} needs about {in_units(needed(batch))} on a {kind}, "
                f"and JAX may use {in_units(memory.limit)} of it; {advice}"
            )

    if job.train_batch:
        need = training_need(job)
        require("train.batch_size", job.train_batch, lambda batch: need.of(Shards.of(job.nodes, devices, batch).size))
    require("input.batch_size", job.batch, inference_need(job).of)
