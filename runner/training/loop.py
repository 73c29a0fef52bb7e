"""Epochs: steps, validation, early stopping, metrics and checkpoints."""

import time
from pathlib import Path
from typing import Any

import jax
import numpy as np

from runner.atomic import write_atomic
from runner.config.experiment import Experiment
from runner.data.inputs import Input
from runner.errors import RunError
from runner.formats.weights import WEIGHTS, write_tensors
from runner.progress import Progress
from runner.record.record import METRICS, strict_json
from runner.record.recording import log
from runner.runtime.job_cache import JobCache
from runner.runtime.stack import Stack
from runner.runtime.stacks import Stacks, infer
from runner.training.batches import Batches
from runner.training.checkpoint import Checkpoint
from runner.training.schedule import rate_share
from runner.training.step import Carry, TrainStep

History = list[dict[str, Any]]


def train(
    experiment: Experiment,
    source: Input,
    stacks: Stacks,
    inference_batch: int,
    folder: Path,
    cache: JobCache,
    progress: Progress,
) -> dict[str, Any]:
    """Trains from the folder's checkpoint, or from the start. Leaves the weights in `stacks`; returns the metrics."""
    settings, stack, split = experiment.train, stacks.first, source.training()
    assert split
    batches = Batches(split, settings, experiment.seed, experiment.storage_dtype)
    with stack.numerics():
        key = (stacks.key(stack.nodes[0].input_shape), settings.optimizer, batches.size)
        step = cache.get("train step", key, lambda: TrainStep(stack, settings.optimizer, batches.size))
        saved = Checkpoint.load(folder, step.start(stack.params, stack.state))
        while len(saved.history) < settings.epochs and not _out_of_patience(saved.history, settings.patience):
            started = time.perf_counter() - (saved.history[-1]["elapsed_s"] if saved.history else 0)
            saved.carry, line = _run_epoch(experiment, step, batches, saved.carry, len(saved.history), progress)
            stacks.load({**saved.carry.params, **saved.carry.state})
            line |= _validate(stacks.first, batches, inference_batch)
            line["elapsed_s"] = round(time.perf_counter() - started, 3)
            saved.history.append(line)
            if settings.patience and _best(saved.history) is line:
                saved.best = stacks.weights
            saved.save(folder)
            _write_metrics(folder, saved.history)
            log(folder, f"epoch {line['epoch']}: loss {line['loss']:.4f}, val_accuracy {line['val_accuracy']}")
    _write_metrics(folder, saved.history)
    stacks.load(saved.best or {**saved.carry.params, **saved.carry.state})
    # JAX counts in 32 bits, and PyTorch in 64.
    tensors = {key: v.astype(np.int64) if v.dtype.kind == "i" else v for key, v in stacks.weights.items()}
    write_tensors(folder / WEIGHTS, tensors, {"format": "pt"})
    cost = {f"train_{key}": value for key, value in cache.compile_cost(step.compiled).items()}
    return _summarise(saved.history, bool(settings.patience)) | cost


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


def _validate(stack: Stack, batches: Batches, size: int) -> dict[str, Any]:
    if not len(indices := batches.validation):
        return {"val_accuracy": None, "val_loss": None}
    parts = np.split(indices, range(size, len(indices), size))
    images = (batches.split.take(part, stack.compute.storage_dtype) for part in parts)
    scores = np.concatenate([infer(stack, x, size).reshape(len(x), -1) for x in images])
    labels = batches.split.labels[indices]
    with np.errstate(invalid="ignore"):
        losses = np.logaddexp.reduce(scores, 1) - scores[np.arange(len(scores)), labels]
    return {"val_accuracy": float((scores.argmax(1) == labels).mean()), "val_loss": float(losses.mean())}


def _best(history: History) -> dict[str, Any]:
    """The first epoch with the highest validation accuracy."""
    return max(history, key=lambda line: line["val_accuracy"])


def _out_of_patience(history: History, patience: int | None) -> bool:
    return bool(patience and history and len(history) - _best(history)["epoch"] >= patience)


def _write_metrics(folder: Path, history: History) -> None:
    write_atomic(folder / METRICS, "".join(f"{strict_json(line)}\n" for line in history))


def _summarise(history: History, keeps_best: bool) -> dict[str, Any]:
    kept = _best(history) if keeps_best else history[-1]
    norms = list(history[0]["grad_norm"].values())
    accuracies = [line["val_accuracy"] for line in history]
    return {
        "epochs": len(history),
        "kept_epoch": kept["epoch"],
        **{key: kept[key] for key in ("loss", "val_accuracy", "val_loss")},
        "mean_val_accuracy": None if None in accuracies else sum(accuracies) / len(accuracies),
        "grad_ratio": norms[0] / norms[-1] if norms[-1] else None,
        "train_s": history[-1]["elapsed_s"],
    }
