"""A sweep's folder: `sweep.json`, the job list `jobs.jsonl`, a spare copy of both, and a run folder for each job."""

import gzip
import json
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NotRequired

from typing_extensions import TypedDict

from runner.atomic import write_atomic
from runner.record.damage import DamagedError, json_lines, require_shape
from runner.record.fields import FORMAT, FileEntry, Status, blank_record
from runner.record.record import RESULT, Record, read_versioned, record_or_damage

if TYPE_CHECKING:
    from runner.config.sweep import Search

SWEEP = "sweep.json"
JOBS = "jobs.jsonl"
SPARE = ".spare.jsonl.gz"  # The header on one line, then the job list.


class _Trials(TypedDict):
    trials: int


class _StoredSearch(TypedDict):
    search: _Trials


class _Extension(TypedDict):
    order: list[int]  # Every job's number, in the order of a sweep that was run whole.
    keys: list[str]
    implied: dict[str, Any]  # The earlier jobs' value of a key that was not swept then.
    digits: int  # Of the job folders' names, which must not change.


class _Composed(TypedDict):
    choices: list[str]
    config: dict[str, Any]


class _Request(TypedDict):
    composed: list[_Composed]
    base: dict[str, Any] | None
    latest: dict[str, str]


class _Header(TypedDict):
    name: str
    description: str | None
    started: str
    overrides: list[str]
    jobs: int
    files: list[FileEntry]
    searches: list[_StoredSearch]
    config_dirs: list[str]
    working_dir: str | None
    request: NotRequired[_Request]
    extension: NotRequired[_Extension]


class _Named(TypedDict):
    name: str


class _Spec(TypedDict):
    config: _Named
    overrides: list[str]
    changes: dict[str, list[str]]
    swept: dict[str, Any]


def is_sweep(folder: Path) -> bool:
    return (folder / SWEEP).is_file() or (folder / SPARE).is_file()


class SweepFolder:
    """It opens whatever is damaged. `damage` says what is, and a job whose spec is lost has "" in `specs`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.damage: list[str] = []
        self.specs: list[str] = []  # As text, a tenth of their size as objects.
        self.header: dict[str, Any] = {}
        numbered = [entry.name for entry in path.iterdir() if entry.name.isdecimal() and entry.is_dir()]
        try:
            require_shape(header := read_versioned(path / SWEEP), _Header, path / SWEEP)
            self.header = header
        except DamagedError as error:
            self.damage.append(str(error))
        # Trials are listed as they start, and the other jobs up front.
        started = max(map(int, numbered), default=-1) + 1
        listed = max(min(started, self.header["jobs"]), self._first_trial()) if self.header else started
        try:
            self.specs.extend(json_lines(path / JOBS, _Spec))
            if len(self.specs) < listed:
                raise DamagedError(path / JOBS, f"it lists {len(self.specs):,} of {listed:,} jobs")
        except DamagedError as error:
            self.damage.append(str(error))
        self._has_spare = bool(self.damage) and self._read_spare()
        self.specs += [""] * (listed - len(self.specs))
        if self.header:
            del self.specs[self.header["jobs"] :]  # Of an extension that was killed before it wrote the header.
        last = str(self.header["jobs"] - 1) if self.header else min(numbered, key=len, default=str(len(self.specs) - 1))
        self._digits = self._extension.get("digits", len(last))
        self.header = self.header or self._header_from_jobs()

    @classmethod
    def create(cls, path: Path, header: dict[str, Any], specs: Sequence[str]) -> "SweepFolder":
        _write(path, {"format": FORMAT, **header}, specs)
        return cls(path)

    def extend(self, specs: Sequence[str]) -> None:
        self.specs += specs
        _write(self.path, self.header, self.specs)

    def widen(self, specs: Sequence[str], changes: dict[str, Any], **extension: Any) -> None:
        """Adds jobs beyond those that the header had counted. The new header is what makes them part of the sweep."""
        extension["digits"] = self._digits
        self.header = self.header | changes | {"jobs": len(self.specs) + len(specs), "extension": extension}
        self.extend(specs)

    @property
    def _extension(self) -> dict[str, Any]:
        return dict(self.header.get("extension", {}))

    @property
    def implied(self) -> dict[str, Any]:
        return dict(self._extension.get("implied", {}))

    @property
    def order(self) -> Sequence[int]:
        """The jobs' numbers, as tables list them."""
        order, numbers = self._extension.get("order", []), range(len(self.specs))
        return order if sorted(order) == list(numbers) else numbers

    def mend(self) -> None:
        """Writes a damaged header or job list anew if the spare copy gave them, and a spare copy that lags behind."""
        if self._has_spare or (self._extension and not self.damage):
            _write(self.path, self.header, self.specs)

    def job_folder(self, index: int) -> Path:
        return self.path / str(index).zfill(self._digits)

    def searches(self) -> Iterator[tuple[dict[str, Any], "Search", range]]:
        """Each search as stored, its settings and its jobs. Trials follow the jobs that were listed up front."""
        from runner.config.sweep import Search
        from runner.tasks.metrics import settled

        start = self._first_trial()
        for stored in self.header["searches"]:
            search = settled(Search.parse(stored["search"]))
            yield stored, search, range(start, start := start + search.trials)

    def record(self, index: int) -> Record:
        """For a job that has no readable record, the little that the job list says."""
        folder = self.job_folder(index)
        status: Status = "interrupted" if folder.exists() else "pending"
        record = record_or_damage(folder) if (folder / RESULT).exists() else blank_record(self.path.parent.name, status)
        if record["swept"] is None:
            spec = json.loads(self.specs[index] or "null")
            record["name"], record["swept"] = (spec["config"]["name"], spec["swept"]) if spec else (record["name"], {})
        if keys := self._extension.get("keys"):
            swept = self.implied | record["swept"]
            record["swept"] = {key: swept[key] for key in keys if key in swept}
        if not self.specs[index] and record["status"] == "pending":
            record["status"], record["error"] = "damaged", f"job {index} is lost from {self.path / JOBS}"
        return record

    def job(self, index: int) -> tuple[Path, Record]:
        return self.job_folder(index), self.record(index)

    def records(self) -> Iterator[tuple[Path, Record]]:
        return map(self.job, self.order)

    def _first_trial(self) -> int:
        return int(self.header["jobs"] - sum(stored["search"]["trials"] for stored in self.header["searches"]))

    def _read_spare(self) -> bool:
        with suppress(OSError, EOFError, ValueError, zlib.error):  # gzip has a checksum of its own.
            header, *self.specs = gzip.decompress((self.path / SPARE).read_bytes()).decode().splitlines()
            self.header = json.loads(header)
            return True
        return False

    def _header_from_jobs(self) -> dict[str, Any]:
        """What the jobs' records tell of a lost header."""
        records = [record for _, record in self.records()]
        files = {(entry["source"], entry["name"]): entry for record in records for entry in record["files"]}
        started = min(filter(None, (record["started"] for record in records)), default="")
        header = {"name": self.path.parent.name, "description": None, "started": started, "jobs": len(records)}
        return {**header, "overrides": [], "files": list(files.values()), "searches": [], "working_dir": None}


def _write(path: Path, header: dict[str, Any], specs: Sequence[str]) -> None:
    """The job list comes first, so a folder that reads as a sweep has all of it."""
    lines = "".join(f"{spec}\n" for spec in specs)
    write_atomic(path / JOBS, lines, durable=True)
    write_atomic(path / SWEEP, json.dumps(header, indent=2), durable=True)
    write_atomic(path / SPARE, gzip.compress(f"{json.dumps(header)}\n{lines}".encode(), 1), durable=True)
