"""A run in MLflow, through its own client. It goes where MLflow's settings say: by default, to `./mlflow.db`."""

import hashlib
import logging
import os
import re
import time
from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock

from runner.machine import cache_folder
from runner.record.record import Record, strict_json
from runner.record.tracking.tracker import Scalar, run_settings

# Before the import, which would otherwise report to MLflow's makers. Its usual retries take minutes.
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")

from mlflow import MlflowClient
from mlflow.entities import Metric, Param

logging.getLogger("mlflow.store.db.utils").setLevel(logging.WARNING)

_STATUS = {"completed": "FINISHED", "failed": "FAILED"}
_IDENTITY = "convrunner.id"
_LONGEST_VALUE = 500


class Client:
    def __init__(self, folder: Path, record: Record) -> None:
        # Workers must not create the database, or the experiment, at the same time.
        with FileLock(cache_folder("locks") / "mlflow"):
            self._client = client = MlflowClient()
            name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or record["name"]
            found = client.get_experiment_by_name(name)
            experiment = found.experiment_id if found else client.create_experiment(name)
        identity = hashlib.sha256(os.fsencode(folder.resolve())).hexdigest()
        if earlier := client.search_runs([experiment], f"tags.`{_IDENTITY}` = '{identity}'", max_results=1):
            run = earlier[0]
            client.update_run(run.info.run_id, "RUNNING")
        else:
            run = client.create_run(experiment, tags=_tags(folder, record) | {_IDENTITY: identity})
        self._id = run.info.run_id
        self._sent = {
            (key, m.step, m.value) for key in run.data.metrics for m in client.get_metric_history(self._id, key)
        }
        settings = {_key(key): v if isinstance(v, str) else strict_json(v) for key, v in run_settings(record).items()}
        new = [Param(key, value[:_LONGEST_VALUE]) for key, value in settings.items() if key not in run.data.params]
        client.log_batch(self._id, params=new, synchronous=True)

    def send(self, scalars: Sequence[Scalar]) -> None:
        now = int(time.time() * 1000)
        new = [
            (_key(name), value, step) for name, value, step in scalars if (_key(name), step, value) not in self._sent
        ]
        if new:
            self._client.log_batch(
                self._id, [Metric(key, value, now, step) for key, value, step in new], synchronous=True
            )

    def close(self, record: Record) -> None:
        self._client.set_terminated(self._id, _STATUS.get(record["status"], "KILLED"))


def _tags(folder: Path, record: Record) -> dict[str, str]:
    name = f"{folder.parent.name}/{folder.name}" if record["swept"] is not None else folder.name
    tags = {"mlflow.runName": name, "mlflow.note.content": record["description"], "convrunner.folder": str(folder)}
    return {key: value for key, value in tags.items() if value}


def _key(name: str) -> str:
    """With only the characters that MLflow takes."""
    return re.sub(r"[^\w./ -]", "_", name)[-250:]
