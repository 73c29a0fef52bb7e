"""Choosing a batch size, and refusing a job that cannot fit before it starts."""

import math
import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from runner import limits
from runner.errors import ShapeError, ShortageError, dims
from runner.graph.frozen import differentiated
from runner.graph.nodes import Node
from runner.job.gradient_costs import gradient_disk_bytes, require_gradient_memory
from runner.machine import may_have_accelerator
from runner.memory import in_units, require_memory

if TYPE_CHECKING:
    from runner.job.preparation import Job

_WHOLE_BYTES = 2**28  # An input whose largest layer works within this is one batch.
_STREAM_BYTES = 2**26  # The same, for each batch of a larger input.
_BLOCK_BYTES = 4096  # The least that a file takes.
_CHECKED_CELLS = 2**19
_CHECK_COPIES = 4  # Of a layer's input and output: the values, their errors, and the nudged ones.
_KEPT_SHARE = 0.7  # Of all layers' outputs, at a training step's peak. Fused layers keep one between them.


def choose_batch(job: "Job") -> int:
    """It depends on the job alone, never on the machine, so that a rerun computes the same way."""
    count, source = job.input.count, job.input
    if len(job.graphs) > 1:
        return 1
    if wanted := job.experiment.input.batch_size:
        return min(wanted, count)
    example = max(map(_working_cells, job.nodes)) * _cell_bytes(job)
    # Image files stream sooner, so that their decoding overlaps with the rest.
    if count * example <= (_STREAM_BYTES if source.names else _WHOLE_BYTES):
        return count
    most = max(_STREAM_BYTES // example, 1)
    return 1 << (most.bit_length() - 1)  # A power of two divides among devices.


def pictures_per_example(job: "Job") -> int:
    """One in colour if three channels go in and come out; otherwise a grey one for each channel."""
    channels = job.nodes[-1].output_shape[-1]
    return 1 if channels == job.nodes[0].input_shape[-1] == 3 else channels


def examples_checked_at_once(nodes: Sequence[Node]) -> int:
    """The reference holds several float64 copies of a layer, which a whole batch would multiply."""
    return max(_CHECKED_CELLS // max(map(_padded_cells, nodes)), 1)


def require_room(job: "Job") -> None:
    if job.experiment.save.images:
        _require_pictures(job)
    _require_memory(job)
    needed = _disk_bytes(job)
    if job.experiment.save.gradients:
        require_gradient_memory(job)
        needed += gradient_disk_bytes(job)
    if needed > limits.UNCHECKED_BYTES and needed > (free := _free_disk(Path(job.experiment.out))):
        raise ShortageError(
            f"this run would write about {in_units(needed)}, and {in_units(free)} is free in {job.experiment.out}; "
            "lower input.limit, turn off what save keeps, or choose another out"
        )


def _cell_bytes(job: "Job") -> int:
    return 8 if job.experiment.dtype == "float64" else 4


def _working_cells(node: Node) -> int:
    """A layer's input and output, for one example."""
    return math.prod(node.input_shape) + math.prod(node.output_shape)


def _padded_cells(node: Node) -> int:
    """Like `_working_cells`, with the padding."""
    window = node.layer.window(node.input_shape)
    if window is None:
        return _working_cells(node)
    padded = (length + sum(sides) for length, sides in zip(window.input, window.margins, strict=True))
    return math.prod(padded) * node.input_shape[-1] + math.prod(node.output_shape)


def _output_cells(nodes: Sequence[Node]) -> int:
    return sum(math.prod(node.output_shape) for node in nodes)


def _require_memory(job: "Job") -> None:
    """On the host: the weights, and one batch in its largest layer."""
    experiment, cell = job.experiment, _cell_bytes(job)
    nodes = job.graphs[max(job.graphs, key=math.prod)]
    weights = _weight_bytes(job)
    heaviest = max(nodes, key=lambda node: node.params)
    require_memory(weights, f"{heaviest.where}: with its {heaviest.params:,} parameters, the stack", "make it smaller")
    widest = max(nodes, key=_padded_cells)
    cells = math.prod(nodes[0].input_shape) + _padded_cells(widest)
    cells += _output_cells(nodes) if experiment.save.layers or experiment.timing.per_layer else 0
    reference = _padded_cells(widest) * 8 * _CHECK_COPIES if experiment.check else 0
    shapes = f"from {dims((job.batch, *widest.input_shape))} to {dims((job.batch, *widest.output_shape))}"
    advice = "lower input.batch_size" if job.batch > 1 else "use a smaller input or layer"
    require_memory(weights + job.batch * cells * cell + reference, f"{widest.where}: going {shapes}", advice)
    if experiment.train.epochs and surely_on_cpu(experiment.device):
        require_training_memory(job)


def _weight_bytes(job: "Job") -> int:
    """On the host and on the device. Training adds gradients and two moments."""
    is_training = job.experiment.train.epochs > 0
    return sum(node.params * (5 if is_training and node.learns else 2) for node in job.nodes) * _cell_bytes(job)


def surely_on_cpu(device: str) -> bool:
    return device == "cpu" or (device == "auto" and not may_have_accelerator())


def require_training_memory(job: "Job") -> None:
    """On a CPU. The backward pass needs what every layer that it goes through gave for the whole batch."""
    batch, nodes, weights = job.train_batch, job.nodes, _weight_bytes(job)
    names = differentiated(nodes)
    kept = math.prod(nodes[0].input_shape) + _output_cells([node for node in nodes if node.name in names])
    example = int(kept * _KEPT_SHARE + max(map(_padded_cells, nodes))) * _cell_bytes(job)

    def advice(free: int) -> str:
        # With room for JAX and its compiler, and for what is free to change.
        if (most := int(0.7 * free - weights) // example) < 1:
            return "even one example is too large, so use a smaller input or stack"
        return f"train.batch_size={1 << (most.bit_length() - 1)} fits"

    require_memory(weights + batch * example, f"train.batch_size: training on {batch:,} examples at a time", advice)


def _require_pictures(job: "Job") -> None:
    last = job.nodes[-1]
    if (axes := len(last.output_shape) - 1) != 2:
        kind = {0: "a flat row", 1: "a signal"}.get(axes, "a volume")
        raise ShapeError(f"save.images needs an image, but {last.name} gives {kind}; set save.images=false")
    if (count := job.input.count * pictures_per_example(job)) > limits.PICTURES:
        raise ShapeError(f"save.images would write {count:,} files; the limit is {limits.PICTURES:,}; set input.limit")


def _disk_bytes(job: "Job") -> int:
    save, total = job.experiment.save, 0
    for shape, count in job.input.counts.items():
        nodes = job.graphs[shape]
        output = _output_cells(nodes[-1:])
        cells = output * job.saves_output + _output_cells(nodes) * save.layers
        pictures = (output + pictures_per_example(job) * _BLOCK_BYTES) * save.images
        total += count * (cells * _cell_bytes(job) + pictures)
    return total


def _free_disk(folder: Path) -> int:
    return shutil.disk_usage(next(filter(os.path.exists, [folder, *folder.parents]))).free
