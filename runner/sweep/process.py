"""Starting a worker's process. This imports little, so that one can start before the config has been read."""

import atexit
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from runner.machine import THREADS, core_ids

Process = subprocess.Popen[str]
_spares: list[Process] = []


def search_path() -> dict[str, str]:
    """The environment in which another process finds the modules that this one does, users' layers included."""
    return {"PYTHONPATH": os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)}


def worker_environment(*, cpu_only: bool, cores: int | None = None) -> dict[str, str]:
    """For a worker that shares its machine: it must not open accelerators or start threads that others were given."""
    return search_path() | ({"JAX_PLATFORMS": "cpu"} if cpu_only else {}) | ({THREADS: str(cores)} if cores else {})


def start_process(cores: Sequence[int], env: Mapping[str, str] | None) -> Process:
    """`env` is added to this process's environment, in place of `search_path()`."""
    if _spares and env is None and cores == core_ids():
        return _spares.pop()
    command = [sys.executable, "-P", "-m", "runner.sweep.worker", *map(str, cores)]
    variables = {**os.environ, **(search_path() if env is None else env)}
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=variables)


def start_spare() -> None:
    """The worker that most sweeps want, so that it imports JAX while the jobs are still being validated."""
    _spares.append(start_process(core_ids(), None))


@atexit.register
def discard_spare() -> None:
    while _spares:
        with _spares.pop() as process:
            process.kill()
