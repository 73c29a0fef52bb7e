"""Epochs: steps, validation, early stopping, metrics and checkpoints."""

import math
import time
from collections import deque
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from runner.atomic import write_atomic
from runner.errors import RunError
from runner.formats.weights import WEIGHTS, write_tensors
from runner.lowering.step import Tensors
from runner.record.record import METRICS, strict_json
from runner.record.recording import log
from runner.record.step_log import log_step, rewind_steps
from runner.tasks.base import Metric, Tally, Task
from runner.tasks.metrics import validation_keys
from runner.training.checkpoint import Checkpoint
from runner.training.feed import Feed
from runner.training.measures import Totals, log_interval
from runner.training.schedule import rate_share
from runner.training.setup import Setup
from runner.training.step import Carry, Constants, Knobs, TrainStep

History = list[dict[str, Any]]
_STEPS_AHEAD = 8  # Queued on the device, so that it never waits for the host. Each holds its batch.


def train(setup: Setup) -> dict[str, Any]:
    """Trains from the folder's checkpoint, or from the start. Leaves the weights in `stacks`; returns the metrics."""
    settings, task, folder, stack = setup.experiment.train, setup.task, setup.folder, setup.stacks.first
    watched = task.metrics[0]
    with stack.numerics():
        initial = jax.device_get(stack.params | stack.state)
        feed = Feed(setup, initial)
        step = _compiled_step(setup, feed)
        saved, constants = Checkpoint.load(folder, step.start(initial)), step.constants(initial, setup.class_weights)
        rewind_steps(folder, len(saved.history))
        while len(saved.history) < settings.epochs and not _out_of_patience(saved.history, settings.patience, watched):
            started = time.perf_counter() - (saved.history[-1]["elapsed_s"] if saved.history else 0)
            saved.carry, line = _run_epoch(setup, feed, step, constants, saved.carry, len(saved.history))
            line |= _validate(feed, task, initial | saved.carry.tensors)
            line["elapsed_s"] = round(time.perf_counter() - started, 3)
            saved.history.append(line)
            if settings.patience and _best(saved.history, watched) is line:
                saved.best = saved.carry.tensors
            saved.save(folder)
            _write_metrics(folder, saved.history)
            score = f"val_{watched.name} {line[f'val_{watched.name}']}"
            log(folder, f"epoch {line['epoch']}: loss {line['loss']:.4g}, {score}")
    _write_metrics(folder, saved.history)
    setup.stacks.load(initial | (saved.best or saved.carry.tensors))
    # JAX counts in 32 bits, and PyTorch in 64.
    tensors = {key: v.astype(np.int64) if v.dtype.kind == "i" else v for key, v in setup.stacks.weights.items()}
    write_tensors(folder / WEIGHTS, tensors, {"format": "pt"})
    cost = {f"train_{key}": value for key, value in setup.cache.compile_cost(step.compiled).items()}
    return _summarise(saved.history, task, bool(settings.patience)) | cost


def _compiled_step(setup: Setup, feed: Feed) -> TrainStep:
    task, optimizer, targets = setup.task, setup.experiment.train.optimizer, feed.blank_targets()
    loss = (type(task), task.loss_name, task.peak, setup.class_weights is None, [one.shape for one in targets])
    make = partial(TrainStep, setup.stacks.first, task, optimizer, targets, setup.class_weights)
    return setup.cache.get("train step", (setup.stack_key, optimizer, repr(loss)), make)


def _run_epoch(
    setup: Setup, feed: Feed, step: TrainStep, constants: Constants, start: Carry, epoch: int
) -> tuple[Carry, dict[str, Any]]:
    settings, steps = setup.experiment.train, feed.batches.per_epoch
    first, warmup = epoch * steps, math.ceil(settings.warmup * steps)
    carry, interval = step.place(start), log_interval(steps, settings.epochs)
    whole, recent = (Totals(setup.task, step.layers, step.sum_shapes) for _ in range(2))

    def collect(index: int, on_device: Any, lr: float) -> None:
        measured = np.asarray(on_device)
        if not np.isfinite(measured[: 1 + len(step.layers)]).all():
            what = "the gradient" if np.isfinite(measured[0]) else f"the loss ({measured[0]})"
            raise RunError(
                f"training diverged at step {first + index + 1} (epoch {epoch + 1}): {what} is not finite; "
                f"try a train.lr below {settings.lr:g}, and check the input for NaN"
            )
        whole.add(measured)
        recent.add(measured)
        if recent.steps == interval or index + 1 == steps:
            log_step(setup.folder, {"step": first + index + 1, "epoch": epoch + 1, **recent.scores(), "lr": lr})
            recent.clear()
        setup.progress(f"epoch {epoch + 1}/{settings.epochs}", index + 1, steps)

    pending: deque[tuple[int, Any, float]] = deque()
    for index, (features, targets, share) in enumerate(feed.epoch(epoch, step.compiled.memory or 0)):
        lr = settings.lr * rate_share(settings.schedule, first + index, settings.epochs * steps, warmup)
        draw = (setup.experiment.seed, first + index)
        carry, measured = step(carry, constants, features, targets, Knobs.of(settings, lr, share), draw)
        measured.copy_to_host_async()
        pending.append((index, measured, lr))
        while pending and (len(pending) > _STEPS_AHEAD or pending[0][1].is_ready()):
            collect(*pending.popleft())
    while pending:
        collect(*pending.popleft())
    line = {"epoch": epoch + 1, "step": first + steps, **whole.scores(), "lr": lr, "grad_norm": whole.gradient_norms()}
    return jax.tree.map(np.array, carry), line


def _validate(feed: Feed, task: Task, tensors: Tensors) -> Mapping[str, float | None]:
    if feed.validation is None:
        return dict.fromkeys(validation_keys(task))
    tally = Tally(task)
    for outputs, targets in feed.validated(tensors):
        tally.add(outputs, targets)
    return tally.metrics("val")


def _best(history: History, watched: Metric) -> dict[str, Any]:
    """The first epoch with the best score on the validation split. NaN is the worst."""
    scores = np.array([line[f"val_{watched.name}"] for line in history]) * (1 if watched.higher_is_better else -1)
    return history[np.where(np.isnan(scores), -np.inf, scores).argmax()]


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
        **{key: kept[key] for key in ("loss", *validation_keys(task))},
        f"mean_val_{watched.name}": None if None in scores else sum(scores) / len(scores),
        "grad_ratio": norms[0] / norms[-1] if norms[-1] else None,
        "train_s": history[-1]["elapsed_s"],
    }
