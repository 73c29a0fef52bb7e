"""What the terminal shows of one run."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from runner.cli.gradient_view import backward_walkthrough, gradient_findings
from runner.cli.text import labelled, matrix, show, table
from runner.errors import dims
from runner.graph.wiring import INPUT
from runner.job.preparation import Job
from runner.job.remarks import Remark, remarks_on
from runner.job.single import Run
from runner.layers.conv import Conv
from runner.memory import in_units
from runner.record.record import Record
from runner.record.wording import shown
from runner.tasks.base import Task
from runner.tasks.metrics import validation_keys

_SMALL_SIDE, _SMALL_PLANES, _SMALL_ROW, _SMALL_STACK = 16, 4, 32, 24
_MOST_REMARKS = 40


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
    for entry, node, before in zip(entries, job.nodes, [INPUT, *(node.name for node in job.nodes)], strict=False):
        sources = " and ".join("input" if source == INPUT else source for source in node.sources)
        wiring = f"from {sources}" * (node.sources != (before,))
        settings = "; ".join(filter(None, [entry["settings"], wiring, node.tuning.describe() * bool(node.weights)]))
        sizes_and_costs = dims(entry["output_shape"]), entry["params"], entry["flops"], dims(entry["receptive_field"])
        rows.append([entry["name"], settings, *sizes_and_costs])
    rows.append(["total", None, None, *(sum(entry[key] for entry in entries) for key in ("params", "flops")), None])
    show("", table(["layer", "settings", "output shape", "parameters", "FLOPs", "receptive field"], rows), "")
    show_remarks(remarks_on(job))


def show_remarks(remarks: Iterable[Remark]) -> None:
    if lines := [labelled(*remark) for remark in remarks]:
        more = [f"and {len(lines) - _MOST_REMARKS:,} more; each job's record has its own"] * (
            len(lines) > _MOST_REMARKS
        )
        show(*lines[:_MOST_REMARKS], *more, "")


def show_result(run: Run, record: Record) -> None:
    findings = (*_findings(record, run.job.task), *gradient_findings(record))
    show(*_walkthrough(run), *backward_walkthrough(run), *findings, *_timings(record))


def _as_planes(shape: Sequence[int]) -> tuple[int, ...]:
    """[examples, slices, rows, columns, channels]. Flat rows make one matrix, and a signal is a matrix of one row."""
    if len(shape) == 2:
        return (1, 1, *shape, 1)
    return (shape[0], *[1] * (5 - len(shape)), *shape[1:])


def _is_small(shape: Sequence[int]) -> bool:
    examples, slices, rows, columns, channels = _as_planes(shape)
    widest = _SMALL_ROW if len(shape) < 4 else _SMALL_SIDE
    return rows <= _SMALL_SIDE and columns <= widest and examples * slices * channels <= _SMALL_PLANES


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
        if job.experiment.train.epochs and isinstance(node.layer, Conv) and node.learns:
            kernels = run.stacks.weights[f"{node.name}.weight"]
            if _is_small((learned := np.moveaxis(kernels, 1, -1)).shape):
                yield from _values(f"{node.name}'s learned kernel", learned)
        if bank is not None and _is_small([*bank.shape, 1]):
            yield from _values(f"{node.name}'s kernel, as laid over the input", np.moveaxis(bank, 0, -1)[None])
        if _is_small(outputs[node.name].shape):
            yield from _values(f"{node.name} ({node.layer.describe() or node.type})", outputs[node.name])


def _values(title: str, values: np.ndarray) -> Iterator[str]:
    planes = values.reshape(_as_planes(values.shape))
    counts = {"example": planes.shape[0], "channel": planes.shape[4], "slice": planes.shape[1]}
    for place in np.ndindex(*counts.values()):
        which = [f"{axis} {index}" for (axis, count), index in zip(counts.items(), place, strict=True) if count > 1]
        yield ", ".join([title, *which])
        yield from matrix(planes[place[0], place[2], :, :, place[1]].tolist())
    yield ""


def _findings(record: Record, task: Task | None) -> Iterator[str]:
    output, metrics = record["output"], record["metrics"]
    statistics = [f"{key} {shown(output[key])}" for key in ("min", "max", "mean") if output[key] is not None]
    statistics += [f"{output['non_finite']:,} NaN or infinite"] if output["non_finite"] else []
    yield labelled("output", ", ".join([dims(size or "?" for size in output["shape"]), *statistics]))
    if images := output.get("images"):
        scale = f"black is {shown(images['black'])}, white is {shown(images['white'])}"
        yield labelled("images", f"{images['count']:,} in {images['folder']}/; {scale}")
    if task and "epochs" in metrics:
        keys = ("loss", validation_keys(task)[0])
        facts = [f"{key} {shown(metrics[key])}" for key in keys if metrics[key] is not None]
        kept = [f"kept epoch {metrics['kept_epoch']}"] * (metrics["kept_epoch"] != metrics["epochs"])
        yield labelled(
            "training", ", ".join([f"{metrics['epochs']} epochs in {metrics['train_s']:.1f} s", *kept, *facts])
        )
    for split, which in (("test", ""), ("train", " that the weights were trained or validated on")):
        if task and (count := metrics.get(f"{split}_examples")):
            figures = (f"{metric.label} {metric.shown(metrics[f'{split}_{metric.name}'])}" for metric in task.metrics)
            yield labelled(split, f"{', '.join(figures)}, on {count:,} example{'s' * (count > 1)}{which}")
    if "top_classes" in metrics:
        ranked = (f"{name} {chance:.1%}" for name, chance in metrics["top_classes"] if math.isfinite(chance))
        which = "" if record["output"] and record["output"]["shape"][0] == 1 else "of the first input: "
        yield labelled("classes", which + "; ".join(ranked))
    if check := record["check"]:
        yield labelled("check", f"passed: error {check['error']:.2g} of a cell's scale, {check['tolerance']:g} allowed")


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
