"""The contract of a launcher, and the local one."""

import os
from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any, Protocol

from runner.errors import ConfigError, RunError
from runner.machine import core_ids, may_have_accelerator, usable_cores
from runner.sweep.process import worker_environment
from runner.sweep.supervisor import Task, Worker, WorkerLostError

MOST_LOSSES = 3  # A job that has lost this many machines is probably the cause.


class Launcher(Protocol):
    def run(self, tasks: Sequence[Task]) -> Iterator[None]:
        """Yields once for each task that has ended, however it ended."""

    def close(self) -> None:
        """Stops whatever is still running."""


class SlotLostError(WorkerLostError):
    """The slot's machine has gone, and with it a task that another can take up."""


class Slot(Protocol):
    """Runs one task at a time."""

    def wait_until_ready(self) -> None:
        """Before its first task, and after it was lost."""

    def run(self, task: Task) -> None: ...

    def close(self) -> None: ...


class Slots:
    """A launcher that gives each task to whichever slot is free."""

    def __init__(self, slots: Sequence[Slot]) -> None:
        self._slots, self._threads = slots, ThreadPoolExecutor(len(slots))
        self._free: list[Slot] = []
        self._busy: dict[Future[None], tuple[Slot, Task | None]] = {}
        for slot in slots:
            self._start(slot)

    def _start(self, slot: Slot) -> None:
        self._busy[self._threads.submit(slot.wait_until_ready)] = slot, None

    def run(self, tasks: Sequence[Task]) -> Iterator[None]:
        waiting, losses = deque(tasks), Counter[Task]()
        while waiting or any(task for _, task in self._busy.values()):
            while waiting and self._free:
                self._give(self._free.pop(0), waiting.popleft())
            for ended in wait(self._busy, return_when=FIRST_COMPLETED).done:
                slot, task = self._busy.pop(ended)
                if task and isinstance(ended.exception(), SlotLostError):
                    self._start(slot)
                    losses[task] += 1
                    if losses[task] < MOST_LOSSES:
                        waiting.appendleft(task)
                        continue
                else:
                    ended.result()
                    self._free.append(slot)
                if task:
                    yield

    def _give(self, slot: Slot, task: Task) -> None:
        self._busy[self._threads.submit(slot.run, task)] = slot, task

    def close(self) -> None:
        for slot in self._slots:
            slot.close()
        self._threads.shutdown()


def core_shares(workers: int) -> list[list[int]]:
    """Equal shares, so that no job's timing or rounding depends on which worker got it."""
    if workers > (usable := usable_cores()):
        raise ConfigError(f"workers: each needs a core of its own, and this machine offers {usable}, not {workers}")
    cores = core_ids()
    size = len(cores) // workers
    return [cores[index * size : (index + 1) * size] for index in range(workers)]


def local_launcher(workers: int, devices: Sequence[str]) -> Launcher:
    """`devices` are the kinds that the jobs ask for."""
    shares, cpu_only = core_shares(workers), set(devices) == {"cpu"}
    # Asking costs the start of a process, so the usual sweep, with one worker and whatever is there, does not.
    found = [probe(kind) for kind in devices if kind != "cpu" and (kind != "auto" or workers > 1)]
    accelerators = next((answer for answer in found if answer["platform"] != "cpu"), None)
    env = worker_environment(cpu_only=cpu_only, cores=usable_cores() // workers)
    if workers == 1:
        return Slots([Worker(shares[0], env if cpu_only and may_have_accelerator() else None)])
    if not accelerators:
        return Slots([Worker(share, env) for share in shares])
    gpus = accelerators["count"] if accelerators["platform"] == "gpu" else 1
    if workers > gpus:
        raise ConfigError(
            f"workers: each needs a {accelerators['platform']} of its own, and there are {gpus}, not {workers}"
        )
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(gpus)))).split(",")
    return Slots([Worker(one, env | {"CUDA_VISIBLE_DEVICES": gpu}) for one, gpu in zip(shares, visible, strict=False)])


def probe(device: str, env: Mapping[str, str] | None = None) -> dict[str, Any]:
    """The `platform` and `count` of the devices that a worker here would find."""
    worker = Worker(env=env)
    try:
        answer = worker.ask({"probe": device})
    except WorkerLostError as error:
        raise RunError(f"JAX did not start: {error}") from None
    finally:
        worker.close()
    if "error" in answer:
        raise ConfigError(answer["error"])
    return answer
