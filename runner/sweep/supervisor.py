"""Keeping a worker process: sending it jobs, and replacing it when one kills it."""

import json
import signal
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from runner.config.job_spec import JobSpec
from runner.errors import RunError
from runner.record.folder import lock
from runner.record.record import readable_record
from runner.record.recording import recording
from runner.sweep.process import start_process


class Task(NamedTuple):
    folder: str
    spec: str  # As JSON.


class WorkerLostError(Exception):
    """The job's process ended without an answer. The job may well succeed another time."""


class Worker:
    def __init__(self, cores: Sequence[int] = (), env: Mapping[str, str] | None = None) -> None:
        self._start = partial(start_process, cores, env)
        self._is_closed = False
        self._process = self._start()

    def wait_until_ready(self) -> None:
        """Requests wait in its pipe while it starts."""

    def ask(self, request: dict[str, Any]) -> dict[str, Any]:
        if self._process.poll() is not None and not self._is_closed:
            self._process.communicate()
            self._process = self._start()
        assert self._process.stdin and self._process.stdout
        with suppress(BrokenPipeError):
            print(json.dumps(request), file=self._process.stdin, flush=True)
        if not (answer := self._process.stdout.readline()):
            raise WorkerLostError(_last_words(self._process.wait()))
        return dict(json.loads(answer))

    def run(self, task: Task) -> None:
        """Raises RunError if the whole sweep should stop."""
        try:
            if reason := self.ask(task._asdict()).get("stop"):
                raise RunError(reason)
        except WorkerLostError as error:
            record_loss(task, KeyboardInterrupt() if self._is_closed else error)

    def close(self) -> None:
        self._is_closed = True
        self._process.kill()
        self._process.wait()


def _last_words(code: int) -> str:
    if code >= 0:
        return f"the worker exited with code {code}"
    name = signal.Signals(-code).name
    return f"the worker was killed by {name}" + (", as happens when memory runs out" if name == "SIGKILL" else "")


def record_loss(task: Task, error: BaseException) -> None:
    """Writes the ending that a job's own process could not."""
    folder = Path(task.folder)
    with suppress(type(error), OSError):
        folder.mkdir(exist_ok=True)
        with lock(folder, wait=5):
            if not ((found := readable_record(folder)) and found["final"]):
                with recording(JobSpec.from_json(task.spec), folder):
                    raise error
