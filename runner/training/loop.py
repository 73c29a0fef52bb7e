"""Epochs: steps, validation, early stopping, metrics and checkpoints."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from runner.atomic import write_atomic
from runner.config.experiment import Experiment
from runner.data.inputs import Input, Split
from runner.errors import RunError
from runner.formats.weights import WEIGHTS, write_tensors
from runner.progress import Progress
from runner.record.record import METRICS, strict_json
from runner.record.recording import log
from runner.runtime.job_cache import JobCache
from runner.runtime.stack import Stack
from runner.runtime.stacks import Stacks, infer
from runner.tasks.base import Metric, Task, split_metrics, validation_keys
from runner.training.batches import Batches
from runner.training.checkpoint import Checkpoint
from runner.training.schedule import rate_share
from runner.training.step import Carry, TrainStep

History = list[dict[str, Any]]


def train(
    experiment: Experiment,
    source: Input,
    task: Task,
    stacks: Stacks,
    inference_batch: int,
    folder: Path,
    cache: JobCache,
    progress: Progress,
) -> dict[str, Any]:
    """Trains from the folder's checkpoint, or from the start. Leaves the weights in `stacks`; returns the metrics."""
    settings, stack, watched = experiment.train, stacks.first, task.metrics[0]
    training, validation = source.training_splits(settings)
    batches = Batches(training, task.targets(training.labels), settings, experiment.seed, experiment.storage_dtype)
    with stack.numerics():
        key = (stacks.key(stack.nodes[0].input_shape), settings.optimizer, batches.size)
        step = cache.get("train step", key, lambda: TrainStep(stack, settings.optimizer, batches.size))
        saved = Checkpoint.load(folder, step.start(stack.params, stack.state))
        while len(saved.history) < settings.epochs and not _out_of_patience(saved.history, settings.patience, watched):
            started = time.perf_counter() - (saved.history[-1]["elapsed_s"] if saved.history else 0)
            saved.carry, line = _run_epoch(experiment, step, batches, saved.carry, len(saved.history), progress)
            stacks.load({**saved.carry.params, **saved.carry.state})
            line |= _validate(stacks.first, task, validation, inference_batch)
            line["elapsed_s"] = round(time.perf_counter() - started, 3)
            saved.history.append(line)
            if settings.patience and _best(saved.history, watched) is line:
                saved.best = stacks.weights
            saved.save(folder)
            _write_metrics(folder, saved.history)
            score = f"val_{watched.name} {line[f'val_{watched.name}']}"
            log(folder, f"epoch {line['epoch']}: loss {line['loss']:.4f}, {score}")
    _write_metrics(folder, saved.history)
    stacks.load(saved.best or {**saved.carry.params, **saved.carry.state})
    # JAX counts in 32 bits, and PyTorch in 64.
    tensors = {key: v.astype(np.int64) if v.dtype.kind == "i" else v for key, v in stacks.weights.items()}
    write_tensors(folder / WEIGHTS, tensors, {"format": "pt"})
    cost = {f"train_{key}": value for key, value in cache.compile_cost(step.compiled).items()}
    return _summarise(saved.history, task, bool(settings.patience)) | cost


def _run_epoch(
    experiment: Experiment, step: TrainStep, batches: Batches, start: Carry, epoch: int, progress: Progress
) -> tuple[Carry, dict[str, Any]]:
    settings, first = experiment.train, epoch * batches.per_epoch
    carry, measures = step.place(start), np.zeros((batches.per_epoch, 1 + len(step.layers)))

    def collect(index: int, measured: Any) -> None:
        measures[index] = measured
        if not np.isfinite(measures[index]).all():
            what = "the gradient" if np.isfinite(measures[index, 0]) else f"the loss ({measures[index, 0]})"
            raise RunError(
                f"training diverged at step {first + index + 1} (epoch {epoch + 1}): {what} is not finite; "
                f"try a train.lr below {settings.lr:g}, and check the input for NaN"
            )
        progress(f"epoch {epoch + 1}/{settings.epochs}", index + 1, batches.per_epoch)

    pending = None
    for index, (x, labels) in enumerate(batches.epoch(epoch)):
        lr = settings.lr * rate_share(settings.schedule, first + index, settings.epochs * batches.per_epoch)
        carry, measured = step(carry, x, labels, settings, lr, (experiment.seed, first + index))
        # One step behind, and no more, so that the device never waits for the host.
        if pending is not None:
            collect(index - 1, pending)
        pending = measured
    collect(batches.per_epoch - 1, pending)
    loss, *norms = measures.mean(0).tolist()
    line = {"epoch": epoch + 1, "loss": loss, "lr": lr, "grad_norm": dict(zip(step.layers, norms, strict=True))}
    return jax.tree.map(np.array, carry), line


def _validate(stack: Stack, task: Task, split: Split | None, size: int) -> Mapping[str, float | None]:
    if split is None:
        return dict.fromkeys(validation_keys(task.metrics))
    tally = task.tally()
    for indices in np.split(np.arange(split.count), range(size, split.count, size)):
        outputs = infer(stack, split.take(indices, stack.compute.storage_dtype), size)
        tally.add(outputs, task.targets(split.labels[indices]))
    return split_metrics("val", tally)


def _best(history: History, watched: Metric) -> dict[str, Any]:
    """The first epoch with the best score on the validation split."""
    best = max if watched.higher_is_better else min
    return best(history, key=lambda line: line[f"val_{watched.name}"])


def _out_of_patience(history: History, patience: int | None, watched: Metric) -> bool:
    return bool(patience and history and len(history) - _best(history, watched)["epoch"] >= patience)


def _write_metrics(folder: Path, history: History) -> None:
    write_atomic(folder / METRICS, "".join(f"{strict_json(line)}\n" for line in history))


def _summarise(history: History, task: Task, keeps_best: bool) -> dict[str, Any]:
    watched = task.metrics[0]
    kept = _best(history, watched) if keeps_best else history[-1]
    norms = list(history[0]["grad_norm"].values())
    scores = [line[f"val_{watched.name}"] for line in history]
    return {
        "epochs": len(history),
        "kept_epoch": kept["epoch"],
        **{key: kept[key] for key in ("loss", *validation_keys(task.metrics))},
        f"mean_val_{watched.name}": None if None in scores else sum(scores) / len(scores),
        "grad_ratio": norms[0] / norms[-1] if norms[-1] else None,
        "train_s": history[-1]["elapsed_s"],
    }
