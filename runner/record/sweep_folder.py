"""A sweep's folder: `sweep.json`, the job list `jobs.jsonl`, and a run folder for each job."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from runner.atomic import write_atomic
from runner.errors import ConfigError
from runner.record.fields import FORMAT, Status, blank_record
from runner.record.record import RESULT, Record, read_record, read_versioned

if TYPE_CHECKING:
    from runner.config.sweep import Search

SWEEP = "sweep.json"
JOBS = "jobs.jsonl"


def is_sweep(folder: Path) -> bool:
    return (folder / SWEEP).is_file()


class SweepFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.header = read_versioned(path / SWEEP)
        # Specs stay as text, a tenth of their size as objects.
        try:
            self.specs = (path / JOBS).read_text(encoding="utf-8").splitlines()
        except (OSError, ValueError) as error:
            raise ConfigError(f"{path / JOBS} cannot be read: {error}") from None

    @classmethod
    def create(cls, path: Path, header: dict[str, Any], specs: Sequence[str]) -> "SweepFolder":
        """The header comes last, so a folder that has one has its whole job list."""
        _write_specs(path, specs)
        write_atomic(path / SWEEP, json.dumps({"format": FORMAT, **header}, indent=2), durable=True)
        return cls(path)

    def extend(self, specs: Sequence[str]) -> None:
        self.specs += specs
        _write_specs(self.path, self.specs)

    def job_folder(self, index: int) -> Path:
        return self.path / str(index).zfill(len(str(self.header["jobs"] - 1)))

    def searches(self) -> Iterator[tuple[dict[str, Any], "Search", range]]:
        """Each search as stored, its settings and its jobs. Trials follow the jobs that were listed up front."""
        from runner.config.sweep import Search

        start = self.header["jobs"] - sum(stored["search"]["trials"] for stored in self.header["searches"])
        for stored in self.header["searches"]:
            search = Search.parse(stored["search"])
            yield stored, search, range(start, start := start + search.trials)

    def record(self, index: int) -> Record:
        """For a job that has no readable record, the little that the job list says."""
        folder = self.job_folder(index)
        if found := readable_record(folder):
            return found
        spec = json.loads(self.specs[index])
        status: Status = "interrupted" if folder.exists() else "pending"
        return blank_record(spec["config"]["name"], status) | {"swept": spec["swept"]}

    def records(self) -> Iterator[tuple[Path, Record]]:
        return ((self.job_folder(index), self.record(index)) for index in range(len(self.specs)))


def readable_record(folder: Path) -> Record | None:
    """None also for a file that a power cut left empty."""
    path = folder / RESULT
    return read_record(folder) if path.exists() and path.stat().st_size else None


def _write_specs(path: Path, specs: Sequence[str]) -> None:
    write_atomic(path / JOBS, "".join(f"{spec}\n" for spec in specs), durable=True)
