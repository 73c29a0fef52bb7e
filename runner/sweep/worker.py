"""The long-lived process that runs a sweep's jobs: `python -m runner.sweep.worker [CORE ...]`.

It reads one JSON request a line, answers each with a line, and ends the moment its input closes, which is
also what it sees when its parent is killed.
"""

import json
import os
import queue
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any, TextIO

from runner.jax_setup import setup_jax
from runner.machine import keep_to_cores
from runner.startup import lasting_objects


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle.
    keep_to_cores(list(map(int, sys.argv[1:])))
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # What a user's layer prints must not be taken for an answer.
    # On Windows, loading a library such as NumPy's BLAS hangs while another thread is reading standard input.
    lines = os.fdopen(os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    with lasting_objects():
        setup_jax()
        from runner.sweep.tasks import TaskRunner

    requests: queue.SimpleQueue[str] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(lines, requests), daemon=True).start()
    tasks = TaskRunner()
    while True:
        request: dict[str, Any] = json.loads(requests.get())
        answer = (
            tasks.probe(request["probe"]) if "probe" in request else tasks.run(Path(request["folder"]), request["spec"])
        )
        with suppress(BrokenPipeError):
            print(json.dumps(answer), file=answers)


def _listen(lines: TextIO, requests: queue.SimpleQueue[str]) -> None:
    for line in lines:
        requests.put(line)
    os._exit(0)  # Every file is written atomically or rewritten by resume, so there is nothing to finish.


if __name__ == "__main__":
    main()
