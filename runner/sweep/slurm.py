"""`launcher=slurm`: packs of jobs as a Slurm array, through submitit."""

import math
import shutil
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from runner.config.experiment import Experiment
from runner.errors import ConfigError, RunError
from runner.extras import import_extra
from runner.record.record import readable_record
from runner.sweep.process import worker_environment
from runner.sweep.supervisor import Task, Worker, WorkerLostError, record_loss

LOGS = "slurm"
_LARGEST_ARRAY = 1000  # Slurm's default MaxArraySize.
_LARGEST_DEFAULT_PACK = 200
_POLL_S = 0.5
_QUEUE_EVERY_S = 10  # Schedulers are shared, so they are asked less often than the folder.


def run_pack(tasks: Sequence[Task], env: dict[str, str]) -> None:
    """What a Slurm task runs."""
    with closing(Worker(env=env)) as worker:
        for task in tasks:
            worker.run(task)


class SlurmLauncher:
    def __init__(self, experiment: Experiment, devices: Sequence[str]) -> None:
        """`devices` are the kinds that the jobs ask for."""
        self._submitit = import_extra("submitit", "slurm", "launcher=slurm")
        self._experiment, self._settings = experiment, experiment.slurm
        self._submitted: list[tuple[Any, Sequence[Task]]] = []
        self._gpus = int("gpu" in devices) if self._settings.gpus is None else self._settings.gpus
        # GPUs may also be asked for in `options`. One that was not asked for is another job's, even if it can be seen.
        has_gpus = self._gpus or any("gpu" in f"{key}{value}" for key, value in self._settings.options.items())
        self._env = worker_environment(cpu_only=set(devices) <= ({"cpu"} if has_gpus else {"cpu", "auto"}))
        if self._settings.cluster == "slurm" and not shutil.which("sbatch"):
            raise ConfigError(
                "launcher=slurm: sbatch is not on this machine; slurm.cluster=local tries it without Slurm"
            )

    def run(self, tasks: Sequence[Task]) -> Iterator[None]:
        size = self._pack_size(len(tasks))
        packs = [tasks[start : start + size] for start in range(0, len(tasks), size)]
        # Slurm itself holds an array to `workers` tasks at once. The local stand-in starts all that it is given.
        wave = len(packs) if self._settings.cluster == "slurm" else self._experiment.workers
        for start in range(0, len(packs), wave):
            self._submit(packs[start : start + wave])
            yield from self._wait()

    def _pack_size(self, jobs: int) -> int:
        """Training jobs go alone. Others take less time than a Slurm task needs to start."""
        shared_out = min(math.ceil(jobs / self._experiment.workers), _LARGEST_DEFAULT_PACK)
        size = self._settings.pack or (1 if self._experiment.train.epochs else shared_out)
        return max(size, math.ceil(jobs / _LARGEST_ARRAY))

    def _submit(self, packs: Sequence[Sequence[Task]]) -> None:
        settings = self._settings
        executor = self._submitit.AutoExecutor(Path(packs[0][0].folder).parent / LOGS, cluster=settings.cluster)
        parameters = {
            "name": "convrunner",
            "timeout_min": settings.minutes,
            "cpus_per_task": settings.cpus,
            "gpus_per_node": self._gpus,
            "mem_gb": settings.memory_gb,
            "slurm_partition": settings.partition,
            "slurm_account": settings.account,
            "slurm_array_parallelism": self._experiment.workers,
            "slurm_additional_parameters": settings.options,
            # From Slurm 22.05 on, srun does not pass on the cores that sbatch was asked for.
            "slurm_setup": ['export SRUN_CPUS_PER_TASK="$SLURM_CPUS_PER_TASK"'],
        }
        # Otherwise submitit ends a pack 90 seconds early, to leave time for a checkpoint that we do not need.
        executor.update_parameters(slurm_signal_delay_s=0)
        executor.update_parameters(**{key: value for key, value in parameters.items() if value})
        try:
            jobs = executor.map_array(run_pack, packs, [self._env] * len(packs))
        except self._submitit.core.utils.FailedJobError as error:
            raise RunError(f"Slurm refused the jobs: {str(error).strip()}") from None
        self._submitted = list(zip(jobs, packs, strict=True))
        self._queued, self._looked = {job.job_id for job in jobs}, time.monotonic()

    def _wait(self) -> Iterator[None]:
        while self._submitted:
            time.sleep(_POLL_S)
            self._look_at_queue()
            still_running = []
            for job, tasks in self._submitted:
                is_over = job.done() if self._settings.cluster == "local" else self._has_left(job)
                ended = len(tasks) if is_over else _count_finished(tasks)
                for task in tasks[:ended]:
                    if is_over and not _has_ended(task):
                        record_loss(
                            task, WorkerLostError(f"Slurm job {job.job_id} ended first; see {job.paths.stderr}")
                        )
                    yield
                if not is_over:
                    still_running.append((job, tasks[ended:]))
            self._submitted = still_running

    def _look_at_queue(self) -> None:
        """submitit asks sacct, which never reports a killed job on a cluster without accounting."""
        if self._settings.cluster == "slurm" and time.monotonic() > self._looked + _QUEUE_EVERY_S:
            self._looked = time.monotonic()
            command = ["squeue", "--me", "--all", "--array", "--noheader", "--format=%i"]
            if (answer := subprocess.run(command, capture_output=True, text=True)).returncode == 0:
                self._queued = set(answer.stdout.split())

    def _has_left(self, job: Any) -> bool:
        return job.job_id not in self._queued or job.paths.result_pickle.exists()

    def close(self) -> None:
        for job, _ in self._submitted:
            with suppress(OSError):
                job.cancel(check=False)


def _has_ended(task: Task) -> bool:
    record = readable_record(Path(task.folder))
    return record is not None and record["status"] in ("completed", "failed")


def _count_finished(tasks: Sequence[Task]) -> int:
    """A pack runs in order."""
    return next((index for index, task in enumerate(tasks) if not _has_ended(task)), len(tasks))
