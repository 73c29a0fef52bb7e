"""Work done in threads, ahead of its consumer or behind its producer."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import TypeVar

from runner.machine import usable_cores

Task = TypeVar("Task")
Result = TypeVar("Result")

AHEAD_BYTES = 2**28
_MOST_THREADS = 16


def map_ahead(
    work: Callable[[Task], Result], tasks: Iterable[Task], task_bytes: int, threads: int = _MOST_THREADS
) -> Iterator[Result]:
    """`map` in threads, in order. Unread results take about AHEAD_BYTES at most, or one task's if that is more."""
    first = list(islice(rest := iter(tasks), 2))
    if len(first) < 2:  # There is nothing to get ahead of, and starting a thread takes a while.
        yield from map(work, first)
        return
    threads = min(usable_cores(), threads)
    ahead = max(1, min(AHEAD_BYTES // max(task_bytes, 1), threads + 1))
    pending: deque[Future[Result]] = deque()
    pool = ThreadPoolExecutor(threads)
    try:
        for task in chain(first, rest):
            pending.append(pool.submit(work, task))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


class Behind(ThreadPoolExecutor):
    """Runs rounds of tasks while the caller goes on. A round starts when the one before it has ended."""

    _running: Sequence[Future[None]] = ()

    def run(self, tasks: Sequence[Callable[[], None]], *, last: bool) -> None:
        """In the `last` round the caller has nothing else to do, so it runs all tasks but the first, and waits."""
        self._wait()
        handed_over = 1 if last else len(tasks)
        self._running = [self.submit(task) for task in tasks[:handed_over]]
        for task in tasks[handed_over:]:
            task()
        if last:
            self._wait()

    def _wait(self) -> None:
        for future in self._running:
            future.result()
