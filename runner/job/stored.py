"""Getting a job back from its run folder, for `rerun` and `resume`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from runner.config.composition import Library
from runner.config.declaration import declare, draft
from runner.config.interpolation import literal
from runner.config.overrides import Override
from runner.config.yaml_file import read_yaml
from runner.job.predicting import prepare_again
from runner.job.preparation import Job
from runner.machine import core_ids, keep_to_accelerators, keep_to_cores
from runner.record.continuity import require_same_code, require_same_settings
from runner.record.damage import DamagedError
from runner.record.integrity import config_damage
from runner.record.provenance import require_unchanged
from runner.record.record import CONFIG, Record
from runner.record.stored_stack import stored_config
from runner.runtime.job_cache import JobCache


def stored_job(
    folder: Path, record: Record, cache: JobCache, library: Library, overrides: Sequence[Override] = ()
) -> Job:
    """The job as recorded, reading the folder's own copies of small files. Refuses files that have changed."""
    config, moved = stored_config(folder, record)
    if "out" not in config:  # The last key that a run stores.
        raise DamagedError(folder / CONFIG, "it is cut short")
    config |= {"launcher": "local", "workers": 1}
    if not folder.absolute().is_relative_to(config["out"]):
        config |= {"out": "outputs", "track": None}  # A moved folder does not get to choose where we write.
    texts = [*record["overrides"], *map(str, overrides)]
    job = prepare_again(declare(draft(library, overrides, literal(config)), texts), folder, record, cache)
    require_unchanged(record["files"], job.files(cache), moved)
    return job


def unfinished_job(folder: Path, record: Record, cache: JobCache) -> Job:
    """The job to continue in `folder`. Refuses settings, files and layer code that have changed."""
    if damage := config_damage(folder):
        raise damage
    require_same_settings(record, read_yaml(folder / CONFIG, any_size=True), folder / CONFIG)
    job = stored_job(folder, record, cache, Library())
    require_same_code(record)
    job.spec = replace(job.spec, swept=record["swept"])
    return job


def keep_to_recorded_hardware(record: Record) -> None:
    """As many cores or accelerators as the run had: sums that are split another way round differently."""
    if (env := record["env"]) and env["device"] == "cpu":
        keep_to_cores(core_ids()[: env["cores"]])
    elif env:
        keep_to_accelerators(env["devices"])
