"""Following a run's folder and passing on what it gains. A tracker that fails or hangs must cost the run nothing."""

import importlib
import importlib.util
import json
import re
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol

from runner.extras import missing_extra
from runner.record.damage import warn
from runner.record.record import METRICS, STEPS, Record, readable_record
from runner.record.recording import log
from runner.record.results import measures
from runner.record.wording import is_number

_POLL_S = 2
_SHORT_WAIT_S, _LONG_WAIT_S = 10, 60


class Scalar(NamedTuple):
    name: str
    value: float
    step: int


class Client(Protocol):
    """Made from a run's folder and its record. A second one for the same run goes on where the first stopped."""

    def send(self, scalars: Sequence[Scalar]) -> None: ...

    def close(self, record: Record) -> None: ...


def require_tracker(name: str | None) -> None:
    if name and not importlib.util.find_spec(name):
        raise missing_extra(name, f"track: {name}")


class Tracker:
    """Does nothing if `name` is None. It works only during training and after the run, so that no timing suffers.

    Enter it before the record is opened, so that it leaves once the record says how the run ended.
    """

    _hung: ClassVar[list[threading.Thread]] = []  # While an earlier job's call hangs, later jobs do not wait.

    def __init__(self, name: str | None, folder: Path) -> None:
        self._name, self._folder = name, folder
        self._client: Client | None = None
        self._thread: threading.Thread | None = None
        self._lines_sent: Counter[str] = Counter()
        self._last_epoch: Mapping[str, Any] = {}
        self._has_warned = False

    def __enter__(self) -> "Tracker":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self._name:
            self._start(self._finish)
            if not self._wait(_SHORT_WAIT_S if kind is KeyboardInterrupt else _LONG_WAIT_S) and self._thread:
                self._hung.append(self._thread)
                self._complain("it does not answer")

    @contextmanager
    def following(self) -> Iterator[None]:
        """Sends the curves as they grow."""
        stop = threading.Event()

        def follow(client: Client, _: Record) -> None:
            while not stop.wait(_POLL_S):
                client.send(list(self._new_scalars()))

        if self._name:
            self._start(lambda *_: None)  # Opening takes seconds, which should not count as training.
            self._wait(_SHORT_WAIT_S)
            self._start(follow)
        try:
            yield
        finally:
            stop.set()
        self._wait(_SHORT_WAIT_S)

    def _finish(self, client: Client, record: Record) -> None:
        curves, last = list(self._new_scalars()), self._last_epoch
        # Where early stopping kept an earlier epoch, its figures must not become the end of a curve.
        results = {f"kept/{key}" if key in last else key: value for key, value in measures(record).items()}
        client.send([*curves, *_scalars(results, "", last.get("step", 0))])
        client.close(record)

    def _new_scalars(self) -> Iterator[Scalar]:
        for file, prefix in ((STEPS, "steps/"), (METRICS, "")):
            whole_lines = path.read_bytes().split(b"\n")[:-1] if (path := self._folder / file).exists() else []
            for line in map(json.loads, whole_lines[self._lines_sent[file] :]):
                self._lines_sent[file] += 1
                self._last_epoch = line if file == METRICS else self._last_epoch
                yield from _scalars(line, prefix, line.get("step", line["epoch"]))

    def _start(self, work: Callable[[Client, Record], None]) -> None:
        """In a thread, after the work before it. After a failure, the next work begins with a new client."""
        previous = self._thread

        def attempt() -> None:
            if previous:
                previous.join()
            try:
                if record := readable_record(self._folder):
                    module = importlib.import_module(f"{__package__}.{self._name}_client")
                    self._client = self._client or module.Client(self._folder, record)
                    work(self._client, record)
            except Exception as error:
                self._client, self._lines_sent = None, Counter()
                self._complain(f"{type(error).__name__}: {error}")

        self._thread = threading.Thread(target=attempt, daemon=True)
        self._thread.start()

    def _wait(self, seconds: float) -> bool:
        if self._thread:
            self._thread.join(0 if any(thread.is_alive() for thread in self._hung) else seconds)
        return not (self._thread and self._thread.is_alive())

    def _complain(self, reason: str) -> None:
        reason = re.sub(r"(?<=://)\S*@", "", reason.strip().partition("\n")[0])  # An address may hold a password.
        message = f"track: {self._name} failed, which does not affect the run: {reason[:300]}"
        with suppress(OSError):
            log(self._folder, message)
        if not self._has_warned:
            self._has_warned = True
            warn(message)


def run_settings(record: Record) -> dict[str, Any]:
    """With a job's swept values, such as its label, under the keys that the sweep gave them."""
    return record["settings"] | (record["swept"] or {})


def _scalars(values: Mapping[str, Any], prefix: str, step: int) -> Iterator[Scalar]:
    for key, value in values.items():
        if isinstance(value, dict):
            yield from _scalars(value, f"{prefix}{key}/", step)
        elif is_number(value) and prefix + key not in ("step", "steps/step", "steps/epoch"):
            yield Scalar(prefix + key, value, step)
