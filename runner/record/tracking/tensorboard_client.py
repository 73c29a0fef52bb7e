"""Event files in a run's `tensorboard/` folder, through TensorBoard's own writer."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.summary.writer.event_file_writer import EventFileWriter

from runner.record.record import Record
from runner.record.tracking.tracker import Scalar, run_settings
from runner.record.wording import shown

EVENTS = "tensorboard"


class Client:
    def __init__(self, folder: Path, record: Record) -> None:
        # An earlier attempt's events may go past its checkpoint. All that still holds is sent again.
        for earlier in (folder / EVENTS).glob("events.out.tfevents.*"):
            earlier.unlink()
        self._writer = EventFileWriter(str(folder / EVENTS))
        settings = {key: _as_hparam(value) for key, value in run_settings(record).items() if value is not None}
        self._write(hparams_pb(settings, trial_id=f"{folder.parent.name}/{folder.name}"), 0)
        self._writer.flush()

    def send(self, scalars: Sequence[Scalar]) -> None:
        for name, value, step in scalars:
            self._write(Summary(value=[Summary.Value(tag=name, simple_value=value)]), step)
        self._writer.flush()

    def close(self, record: Record) -> None:
        self._writer.close()

    def _write(self, summary: Any, step: int) -> None:
        self._writer.add_event(Event(wall_time=time.time(), step=step, summary=summary))


def _as_hparam(value: Any) -> Any:
    return value if isinstance(value, int | float) else shown(value).encode(errors="backslashreplace").decode()
