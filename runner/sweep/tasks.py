"""What a worker does with a request."""

import errno
from pathlib import Path
from typing import Any

from runner.config.job_spec import JobSpec
from runner.errors import ConfigError
from runner.job.device_memory import require_device
from runner.job.execution import execute
from runner.job.preparation import prepare
from runner.record.folder import lock
from runner.record.integrity import is_done
from runner.record.provenance import require_unchanged
from runner.record.record import readable_record
from runner.record.recording import recording, restate
from runner.record.tracking.tracker import Tracker
from runner.runtime.devices import find_devices
from runner.runtime.job_cache import JobCache

_OUT_OF_ROOM = (errno.ENOSPC, errno.EDQUOT)


class TaskRunner:
    def __init__(self) -> None:
        self._cache = JobCache()

    def probe(self, device: str) -> dict[str, Any]:
        try:
            devices = find_devices(device)
        except ConfigError as error:
            return {"error": str(error)}
        return {"platform": devices[0].platform, "count": len(devices)}

    def run(self, folder: Path, spec_text: str) -> dict[str, Any]:
        """Runs the job unless it has been run. Its record says how that went; the answer, whether to go on."""
        spec = JobSpec.from_json(spec_text)
        try:
            folder.mkdir(exist_ok=True)
            with lock(folder):
                if not ((found := readable_record(folder)) and is_done(folder, found)):
                    with Tracker(spec.config.get("track"), folder) as tracker, recording(spec, folder) as record:
                        job = prepare(spec, self._cache)
                        if record["files"]:
                            require_unchanged(record["files"], job.files(self._cache), {})
                        if job.spec is not spec:
                            restate(job.spec, folder, record)
                        require_device(job)
                        execute(job, folder, record, self._cache, tracker)
        except Exception as error:
            if isinstance(error, OSError) and error.errno in _OUT_OF_ROOM:
                return {"stop": f"the disk is full ({error.strerror})"}
        return {}
