"""`rerun` and `resume`."""

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path

from runner.cli.options import add_allow_import, add_config_dirs, folder_argument
from runner.cli.running import carry_out, carry_out_sweep, show_folder
from runner.cli.text import labelled, show
from runner.config.composition import Library
from runner.config.overrides import Override, parse_override
from runner.errors import ConfigError
from runner.job.single import Run
from runner.job.stored import keep_to_recorded_cores, stored_job, unfinished_job
from runner.job.verdict import output_verdict
from runner.layers.registry import imports_allowed
from runner.record.continuity import set_results_aside
from runner.record.damage import warn
from runner.record.integrity import damaged_files
from runner.record.record import Record, read_record, record_or_damage
from runner.record.saved_output import is_intact, output_files
from runner.record.sweep_folder import is_sweep
from runner.record.wording import plain_setting, shown
from runner.runtime.job_cache import JobCache

_LAUNCH_KEYS = ("launcher", "workers", "ray", "slurm")


def rerun(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> int:
    """Repeat a run in a new folder, and say whether its output is identical, close or differs."""
    parser.add_argument("run", type=folder_argument, help="a run's folder, or latest")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    add_config_dirs(parser)
    add_allow_import(parser)
    options = parser.parse_intermixed_args(arguments)
    if is_sweep(original := options.run):
        raise ConfigError(f"{original} is a sweep; name one of the job folders in it, or use resume")
    recorded, cache, overrides = read_record(original), JobCache(), _fixed(options.overrides)
    if launching := next(filter(_is_about_launching, overrides), None):
        raise ConfigError(f"{launching.key}: rerun runs one job, in this process")
    with imports_allowed(options.allow_import):
        job = stored_job(original, recorded, cache, Library(options.config_dir), overrides)
    keep_to_recorded_cores(recorded)
    folder, record = carry_out(Run(job, cache))
    show_folder(folder)
    show("", *_changes(recorded, record))
    if recorded["output"] is None:
        show(labelled("rerun", f"nothing to compare with: the recorded run is {recorded['status']}"))
        return 0
    files = output_files(original, job.input.names)
    is_tampered = bool(files) and not is_intact(files, recorded)
    if is_tampered:
        show(labelled("tampered", f"the output saved in {original} does not match the SHA-256 in its record"))
    with imports_allowed(options.allow_import):
        verdict = output_verdict((folder, record), (original, recorded), cache)
    show(labelled("rerun", f"{verdict.word}: {verdict.reason}" if verdict.reason else f"{verdict.word} to the record"))
    return int(is_tampered or verdict.word not in ("identical", "close"))


def _changes(before: Record, after: Record) -> Iterator[str]:
    # Files are compared by their hashes, wherever they are read from now.
    same_files = [entry["source"] for entry in after["files"]] if _hashes(before) == _hashes(after) else []
    for prefix, old, new in (("", before["settings"], after["settings"]), ("env.", before["env"] or {}, after["env"])):
        for key in dict.fromkeys([*old, *new] if old else []):
            is_same = plain_setting(key, old.get(key)) == plain_setting(key, new.get(key))
            if not is_same and new.get(key) not in same_files and (prefix or key not in _LAUNCH_KEYS):
                yield labelled(
                    "changed", f"{prefix}{key}: {shown(old.get(key)) or 'none'} -> {shown(new.get(key)) or 'none'}"
                )


def _hashes(record: Record) -> list[str]:
    return [entry["sha256"] for entry in record["files"]]


def resume(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> int:
    """Run a sweep's unfinished jobs, or continue a training run from its last epoch."""
    parser.add_argument("folder", type=folder_argument, help="a sweep's or a run's folder, or latest")
    parser.add_argument(
        "overrides", nargs="*", metavar="KEY=VALUE", help="for a sweep: launcher, workers, ray.*, slurm.*"
    )
    add_allow_import(parser)
    options = parser.parse_intermixed_args(arguments)
    folder, overrides = options.folder.absolute(), _fixed(options.overrides)
    for override in overrides:
        if not (_is_about_launching(override) and is_sweep(folder)):
            raise ConfigError(f"{override.key}: resume can change only where a sweep's jobs run; rerun takes any key")
    with imports_allowed(options.allow_import):
        if is_sweep(folder):
            return carry_out_sweep(lambda sweep: sweep.resume(folder, overrides))
        _resume_run(folder)
    show_folder(folder)
    return 0


def _resume_run(folder: Path) -> None:
    record, cache = record_or_damage(folder), JobCache()
    damage = damaged_files(folder, record)
    if record["status"] == "completed" and not damage:
        show("nothing to resume: the run is completed")
        return
    if record["status"] == "damaged" and is_sweep(folder.parent):
        raise ConfigError(f"{record['error']}; resume its sweep, {folder.parent}")
    job = unfinished_job(folder, record, cache)
    for message in damage:
        warn(f"{message}; it will be made again")
    if record["status"] == "damaged":
        set_results_aside(folder)
    keep_to_recorded_cores(record)
    carry_out(Run(job, cache, folder))


def _is_about_launching(override: Override) -> bool:
    return override.key.partition(".")[0] in _LAUNCH_KEYS


def _fixed(texts: Sequence[str]) -> list[Override]:
    overrides = []
    for parsed in map(parse_override, texts):
        if not isinstance(parsed, Override):
            raise ConfigError(f"{parsed.key}: this command takes one value for a key, not a sweep")
        overrides.append(parsed)
    return overrides
