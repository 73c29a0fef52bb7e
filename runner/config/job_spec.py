"""Everything needed to run one experiment, as plain data that can be stored or sent to a worker."""

import json
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class JobSpec:
    config: dict[str, Any]  # As in config.yaml: every default filled in, `set` applied, paths absolute.
    overrides: list[str] = field(default_factory=list)
    changes: dict[str, list[str]] = field(default_factory=dict)  # The layers that each `set` entry changed.
    swept: dict[str, Any] | None = None  # In a sweep, this job's value of each swept key.

    def to_json(self) -> str:
        """On one line, as the job list stores it."""
        return json.dumps(vars(self), separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str) -> "JobSpec":
        return cls(**json.loads(text))
