"""The job function: every run, alone or in a sweep, on any launcher, goes through it."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from runner.data.inputs import Batch
from runner.errors import RunError
from runner.graph.nodes import initial_weights
from runner.job.checking import Check
from runner.job.forward import Watcher, run_forward
from runner.job.gradients import save_gradients
from runner.job.lineage import model_section, store_trainings
from runner.job.preparation import Job
from runner.job.scoring import Scoring
from runner.progress import Progress, silent
from runner.record.environment import environment
from runner.record.outputs import Outputs
from runner.record.provenance import code_hash, copy_small_files
from runner.record.record import CHECKPOINT, Record, write_record
from runner.record.recording import log
from runner.record.summary import ArraySummary
from runner.record.tracking.tracker import Tracker
from runner.runtime.job_cache import JobCache
from runner.runtime.stacks import Stacks
from runner.runtime.timing import time_stack
from runner.tasks.own_loss import OwnLoss
from runner.training.setup import Setup


class _InputWatcher:
    def __init__(self) -> None:
        self.summary = ArraySummary()

    def add(self, batch: Batch, output: np.ndarray) -> None:
        self.summary.add(batch.values)


def execute(
    job: Job,
    folder: Path,
    record: Record,
    cache: JobCache,
    tracker: Tracker,
    progress: Progress = silent,
    watchers: Sequence[Watcher] = (),
) -> Stacks:
    """Train if asked, run the input through, time and check, filling in `record` on the way."""
    record["layers"] = job.layer_entries()
    record["files"] = record["files"] or job.files(cache)  # A resumed run keeps those that it started with.
    record["data"], record["model"] = dict(job.describe_data()), model_section(job, record)
    record["weights"] = job.load_report and {**job.load_report, "differences": job.differences}
    copy_small_files(record["files"], folder, cache.copies)
    store_trainings(job, folder)
    weights = initial_weights(job.nodes, job.experiment.seed, job.loaded_weights)
    stacks = Stacks(job.spec.config, job.graphs, weights, cache)
    _compile(job, stacks, record, cache)
    if job.task and job.experiment.train.epochs:
        from runner.training.loop import train

        write_record(folder, record)  # So that resume can tell whether the files have changed.
        subject = (job.experiment, job.input, job.input_key, job.task, job.class_weights)
        setup = Setup(*subject, stacks, job.loaded_weights.keys(), job.batch, folder, cache, progress)
        with tracker.following():
            record["metrics"] = train(setup)
    first_batch = _evaluate(job, stacks, folder, record, cache, progress, watchers)
    record["timing"] |= time_stack(stacks.first, first_batch, job.experiment.timing)
    log(folder, f"compiled in {record['timing']['compile_ms']:.0f} ms; median {record['timing']['median_ms']} ms")
    if job.experiment.save.gradients:
        record["gradients"] = save_gradients(job, stacks.weights, folder, progress)
    if (check := record["check"]) and not check["passed"]:
        error = "NaN or infinity" if check["error"] is None else f"{check['error']:.2g} of a cell's scale"
        raise RunError(
            f"check failed: the output is off the float64 reference by {error}; {check['tolerance']:g} is allowed"
        )
    (folder / CHECKPOINT).unlink(missing_ok=True)
    return stacks


def _compile(job: Job, stacks: Stacks, record: Record, cache: JobCache) -> None:
    stack = stacks.first
    devices = stack.shards(job.train_batch).devices if job.train_batch else stack.devices[:1]
    record["env"] = environment(job.experiment, job.nodes, devices)
    if job.task and isinstance(loss := job.task.own_loss, OwnLoss):
        record["env"]["layer_code"][loss.path] = code_hash(loss.function)
    program = stack.program(job.batch)
    record["timing"] = cache.compile_cost(program.compiled)
    for entry in record["layers"]:
        entry["lowering"] = program.lowerings[entry["name"]]


def _evaluate(
    job: Job,
    stacks: Stacks,
    folder: Path,
    record: Record,
    cache: JobCache,
    progress: Progress,
    watchers: Sequence[Watcher],
) -> np.ndarray:
    """The pass over the input, and all that is read off it. Returns the first batch."""
    summary_key = (job.input_key, job.experiment.storage_dtype)
    inputs = None if cache.has("input summary", summary_key) else _InputWatcher()
    check = Check(job, stacks) if job.experiment.check else None
    with Outputs(job.input, folder, saves_output=job.saves_output) as outputs:
        scoring = Scoring(job, job.task, folder, outputs) if job.task else None
        active = [watcher for watcher in (inputs, check, scoring, *watchers) if watcher is not None]
        record["output"], first_batch = run_forward(job, stacks, folder, outputs, active, progress)
    record["input"] = cache.get("input summary", summary_key, lambda: inputs and inputs.summary.result())
    record["check"] = check and check.result()
    record["metrics"] |= scoring.metrics() if scoring else {}
    record["model"] = model_section(job, record)
    return first_batch
