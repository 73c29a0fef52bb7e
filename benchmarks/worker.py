"""One process per peer, so that libraries share no threads, heap or caches."""

import ctypes
import gc
import multiprocessing
import platform
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from benchmarks.case import Case
from benchmarks.peers import PEERS, Variant
from runner.allocator import keep_freed_memory

_COMPARED_VALUES = 200_000
_WARM_UP_CALLS, _WARM_UP_S = 10, 0.6  # The heap of a process takes several calls to stop growing.


@dataclass(frozen=True)
class Prepared:
    label: str
    seconds: float  # A first estimate.
    values: np.ndarray  # The result at the same random places for every peer.
    peak_bytes: int | None  # Not measured on a GPU.
    first_seconds: float  # From the declared layers to the first result, so mostly compiling.


def median_seconds(call: Callable[[], Any], budget: float) -> float:
    times: list[float] = []
    end = time.perf_counter() + budget
    while not times or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


class _Bench:
    """Lives in the worker process."""

    def __init__(self, peer: str) -> None:
        keep_freed_memory()  # It speeds up every library, so every library gets it.
        self._variants = PEERS[peer].load()
        self._idle_bytes = psutil.Process().memory_info().rss
        self._best: Variant | None = None

    def prepare(self, case: Case, hopeless: float) -> Prepared:
        """Keeps the fastest variant. Memory and the first result are those of the first variant."""
        self._best = None
        drawing, before = median_seconds(case.input, 0), _reset_peak() if case.device == "cpu" else None
        timed, peak, start, first = [], None, time.perf_counter() + drawing, 0.0
        for variant in self._variants(case):
            variant.call()
            first = first or time.perf_counter() - start
            timed.append((_warm_up(variant.call, hopeless), variant))
            if peak is None and before is not None:
                peak = self._idle_bytes + _peak_bytes() - before
        seconds, self._best = min(timed, key=lambda pair: pair[0])
        values = self._best.read(self._best.call())
        places = np.random.default_rng(0).integers(values.size, size=min(values.size, _COMPARED_VALUES))
        return Prepared(self._best.label, seconds, values.flat[np.sort(places)], peak, first)

    def sample(self, budget: float) -> float:
        assert self._best
        return median_seconds(self._best.call, budget)


def _warm_up(call: Callable[[], Any], hopeless: float) -> float:
    """The quickest of the first calls. A peer slower than `hopeless` seconds gets less patience."""
    times = [median_seconds(call, 0)]
    while len(times) < _WARM_UP_CALLS and sum(times) < _WARM_UP_S / (6 if min(times) > hopeless else 1):
        times.append(median_seconds(call, 0))
    return min(times)


def _reset_peak() -> int | None:
    """Give back what earlier cases left, and restart the count of peak memory. Linux with glibc alone can."""
    gc.collect()
    if platform.libc_ver()[0] != "glibc":
        return None
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    return _peak_bytes()


def _peak_bytes() -> int:
    return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])


@cache
def _bench(peer: str) -> _Bench:
    return _Bench(peer)


def _ask(peer: str, method: str, *arguments: Any) -> Any:
    answer = getattr(_bench(peer), method)(*arguments)
    _wait_until_idle()
    return answer


def _gpu_name(peer: str) -> str | None:
    return PEERS[peer].module().gpu_name()


def _wait_until_idle() -> None:
    """Thread pools spin for a while after their last call, which would slow the peer whose turn is next."""
    for _ in range(100):
        used = time.process_time()
        time.sleep(0.01)
        if time.process_time() - used < 0.001:
            return


class Worker(ProcessPoolExecutor):
    """The process starts when it is first asked for something."""

    def __init__(self, peer: str) -> None:
        super().__init__(1, multiprocessing.get_context("spawn"))
        self._peer = peer

    def gpu_name(self) -> str | None:
        """Of the GPU that the peer's library would use."""
        return self.submit(_gpu_name, self._peer).result()

    def prepare(self, case: Case, hopeless: float) -> Prepared:
        return self.submit(_ask, self._peer, "prepare", case, hopeless).result()

    def sample(self, budget: float) -> float:
        """The median time of the calls that fit in `budget` seconds."""
        return self.submit(_ask, self._peer, "sample", budget).result()
