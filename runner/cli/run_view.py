"""What the terminal shows of one run."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from runner.cli.text import labelled, matrix, show, table
from runner.errors import dims
from runner.job.preparation import Job
from runner.job.single import Run
from runner.memory import in_units
from runner.record.record import Record
from runner.record.wording import shown

_SMALL_SIDE, _SMALL_PLANES, _SMALL_ROW, _SMALL_STACK = 16, 4, 32, 24


def show_changes(changes: Mapping[str, Sequence[str]]) -> None:
    for key, layers in changes.items():
        show(f"set.{key} changed {', '.join(layers)}" if layers else f"set.{key} is overruled in every layer")


def show_stack(job: Job) -> None:
    experiment, entries = job.experiment, job.layer_entries()
    show(experiment.name + (f": {experiment.description.strip()}" if experiment.description else ""))
    show_changes(job.spec.changes)
    shape = [entries[0]["output_shape"][0], *job.nodes[0].input_shape]
    sizes = f"the first of {job.input.count} images in {len(job.graphs)} sizes" if len(job.graphs) > 1 else None
    rows: list[list[Any]] = [["input", sizes, dims(shape), None, None, None]]
    rows += [
        [e["name"], e["settings"], dims(e["output_shape"]), e["params"], e["flops"], dims(e["receptive_field"])]
        for e in entries
    ]
    rows.append(["total", None, None, *(sum(entry[key] for entry in entries) for key in ("params", "flops")), None])
    show("", table(["layer", "settings", "output shape", "parameters", "FLOPs", "receptive field"], rows), "")


def show_result(run: Run, record: Record) -> None:
    show(*_walkthrough(run), *_findings(record), *_timings(record))


def _is_small(shape: Sequence[int]) -> bool:
    if len(shape) == 2:
        return shape[0] <= _SMALL_SIDE and shape[1] <= _SMALL_ROW
    return max(shape[1:3]) <= _SMALL_SIDE and shape[0] * shape[3] <= _SMALL_PLANES


def _walkthrough(run: Run) -> Iterator[str]:
    """A small input, and what each layer makes of it."""
    from runner.runtime.stacks import infer

    job = run.job
    if len(job.graphs) > 1 or len(job.nodes) > _SMALL_STACK or not _is_small([job.input.count, *job.input.shapes[0]]):
        return
    assert run.stacks
    x = next(iter(job.input.batches(job.input.count, job.experiment.storage_dtype))).values
    outputs = infer(run.stacks.first, x, len(x), every_layer=True)
    yield from _values("input", x)
    for node in job.nodes:
        bank = getattr(node.layer, "bank", None)
        if bank is not None and _is_small([*bank.shape, 1]):
            yield from _values(f"{node.name}'s kernel, as laid over the input", bank.transpose(1, 2, 0)[None])
        if _is_small(outputs[node.name].shape):
            yield from _values(f"{node.name} ({node.layer.describe() or node.type})", outputs[node.name])


def _values(title: str, values: np.ndarray) -> Iterator[str]:
    planes = values[None, :, :, None] if values.ndim == 2 else values
    for example, channel in np.ndindex(len(planes), planes.shape[3]):
        which = [f"example {example}"] * (len(planes) > 1) + [f"channel {channel}"] * (planes.shape[3] > 1)
        yield ", ".join([title, *which])
        yield from matrix(planes[example, :, :, channel].tolist())
    yield ""


def _findings(record: Record) -> Iterator[str]:
    output, metrics = record["output"], record["metrics"]
    statistics = [f"{key} {shown(output[key])}" for key in ("min", "max", "mean") if output[key] is not None]
    statistics += [f"{output['non_finite']:,} NaN or infinite"] if output["non_finite"] else []
    yield labelled("output", ", ".join([dims(size or "?" for size in output["shape"]), *statistics]))
    if images := output.get("images"):
        scale = f"black is {shown(images['black'])}, white is {shown(images['white'])}"
        yield labelled("images", f"{images['count']:,} in {images['folder']}/; {scale}")
    if "epochs" in metrics:
        facts = [f"{key} {shown(metrics[key])}" for key in ("loss", "val_accuracy") if metrics[key] is not None]
        kept = [f"kept epoch {metrics['kept_epoch']}"] * (metrics["kept_epoch"] != metrics["epochs"])
        yield labelled(
            "training", ", ".join([f"{metrics['epochs']} epochs in {metrics['train_s']:.1f} s", *kept, *facts])
        )
    if "test_accuracy" in metrics:
        yield labelled("test", f"accuracy {metrics['test_accuracy']:.4f}, loss {shown(metrics['test_loss'])}")
    if "top_classes" in metrics:
        ranked = (f"{name} {chance:.1%}" for name, chance in metrics["top_classes"] if math.isfinite(chance))
        yield labelled("classes", "; ".join(ranked))
    if check := record["check"]:
        yield labelled(
            "check", f"passed: error {check['error']:.2g} of the largest value, {check['tolerance']:g} allowed"
        )


def _median(timing: Mapping[str, Any]) -> str:
    interval = timing["ci95_ms"]
    spread = f"95% interval {shown(interval[0])} to {shown(interval[1])}" if interval else "too few for an interval"
    return f"{shown(timing['median_ms'])} ms ({len(timing['samples_ms'])} samples, {spread})"


def _timings(record: Record) -> Iterator[str]:
    timing, env = record["timing"], record["env"]
    lowerings = ", ".join(dict.fromkeys(layer["lowering"] for layer in record["layers"]))
    origin = "from the cache" if timing["cache_hit"] else "compiled"
    yield labelled("compile", f"{timing['compile_ms']:.0f} ms, {origin} for {env['device']} ({lowerings})")
    if timing["median_ms"] is not None:
        yield labelled("median", f"{_median(timing)} for a batch of {dims(timing['batch_shape'])}")
        yield labelled("speed", f"{shown(timing['examples_per_s'])} examples/s, {shown(timing['gflop_per_s'])} GFLOP/s")
    if "backward" in timing:
        yield labelled("backward", f"{_median(timing['backward'])}, with the forward pass")
    if timing["peak_memory_bytes"]:
        yield labelled("memory", f"{in_units(timing['peak_memory_bytes'])} at the compiled stack's peak")
    if "per_layer" in timing:
        rows = [[layer["name"], layer["median_ms"], *(layer["ci95_ms"] or [None] * 2)] for layer in timing["per_layer"]]
        yield from ("", table(["layer alone", "median ms", "95% from", "to"], rows), "")
