"""Keeping a run's folder true to what has happened, however the run ends."""

import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, cast

from runner.atomic import write_atomic
from runner.config.job_spec import JobSpec
from runner.config.yaml_file import dump_yaml
from runner.graph.nodes import Node
from runner.graph.wiring import INPUT
from runner.record.fields import Attempt, Outcome, blank_record
from runner.record.integrity import config_damage
from runner.record.record import CONFIG, LOG, Record, now, outcome, readable_record, write_record
from runner.record.settings import flat_settings


def log(folder: Path, line: str) -> None:
    with (folder / LOG).open("a", encoding="utf-8", errors="backslashreplace") as file:
        file.write(f"{now()} {line}\n")


def layer_entries(nodes: Sequence[Node], examples: int) -> list[dict[str, Any]]:
    return [
        {
            "name": node.name,
            "type": node.type,
            "from": ["input" if source == INPUT else source for source in node.sources],
            "settings": node.layer.describe(),
            "output_shape": [examples, *node.output_shape],
            "params": node.params,
            "flops": examples * node.flops,
            "receptive_field": list(node.receptive_field),
            "lowering": None,
        }
        for node in nodes
    ]


def _new_record(spec: JobSpec) -> Record:
    record = blank_record(spec.config["name"], "running")
    record["description"], record["started"] = spec.config["description"], now()
    record["overrides"], record["swept"], record["changes"] = spec.overrides, spec.swept, spec.changes
    record["settings"] = flat_settings(spec.config)
    return record


def restate(spec: JobSpec, folder: Path, record: Record) -> None:
    """For a spec that has been completed since the run began, as by the size of its head."""
    write_atomic(folder / CONFIG, dump_yaml(spec.config))
    record["settings"] = flat_settings(spec.config)


def _continued(earlier: Record) -> Record:
    """All that an earlier attempt recorded stays until the new one has something to put in its place."""
    attempt = cast(Attempt, {key: value for key, value in earlier.items() if key in Attempt.__annotations__})
    attempt["status"] = "interrupted" if attempt["status"] == "running" else attempt["status"]
    attempts = [*earlier.get("attempts", []), attempt]
    reopened = Outcome(status="running", error=None, final=False, finished=None)
    return {**earlier, **reopened, "started": now(), "attempts": attempts}


@contextmanager
def recording(spec: JobSpec, folder: Path) -> Iterator[Record]:
    """Writes the record as `running`, lends it out to be filled in, and writes how it ended. Hold the folder's lock."""
    earlier = readable_record(folder)
    record = _continued(earlier) if earlier else _new_record(spec)
    try:
        if not earlier or config_damage(folder):
            write_atomic(folder / CONFIG, dump_yaml(spec.config))
        write_record(folder, record)
        log(folder, f"started: {' '.join(spec.overrides)}")
        yield record
        record.update(outcome(None))
        log(folder, "completed")
        write_record(folder, record)
    except BaseException as error:
        record.update(outcome(error))
        # On a full disk the record stays `running`, which reads as `interrupted`.
        with suppress(OSError):
            write_record(folder, record)
            log(folder, f"{record['status']}\n{traceback.format_exc()}")
        raise
