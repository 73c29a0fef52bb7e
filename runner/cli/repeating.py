"""`rerun` and `resume`."""

import argparse
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from runner.cli.options import add_allow_import, add_config_dirs, folder_argument
from runner.cli.running import carry_out, carry_out_sweep, show_folder
from runner.cli.text import labelled, show
from runner.config.composition import Library
from runner.config.overrides import Axis, Override, parse_override
from runner.errors import ConfigError
from runner.job.single import Run
from runner.job.stored import keep_to_recorded_hardware, stored_job, unfinished_job
from runner.job.verdict import output_verdict
from runner.layers.registry import imports_allowed
from runner.record.continuity import set_results_aside
from runner.record.damage import warn
from runner.record.integrity import damaged_files
from runner.record.record import Record, read_record, record_or_damage
from runner.record.saved_output import is_intact, output_files
from runner.record.sweep_folder import SweepFolder, is_sweep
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
    recorded, cache, overrides = read_record(original), JobCache(), _fixed(map(parse_override, options.overrides))
    if launching := next(filter(_is_about_launching, overrides), None):
        raise ConfigError(f"{launching.key}: rerun runs one job, in this process")
    with imports_allowed(options.allow_import):
        job = stored_job(original, recorded, cache, Library(options.config_dir), overrides)
    keep_to_recorded_hardware(recorded)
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
    if verdict.word != "identical" and record["env"].get("autotuned"):
        show(labelled("note", "a GPU repeats its results bit for bit only in runs with deterministic=true"))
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
    """Run a sweep's unfinished jobs, add values to a sweep, or continue a training run from its last epoch."""
    parser.add_argument("folder", type=folder_argument, help="a sweep's or a run's folder, or latest")
    explanation = "for a sweep: more values of a swept key, such as 'seed=range(5)'; launcher, workers, ray.*, slurm.*"
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help=explanation)
    parser.add_argument("--dry-run", action="store_true", help="print the jobs that the values would add, and stop")
    add_config_dirs(parser)
    add_allow_import(parser)
    options = parser.parse_intermixed_args(arguments)
    folder, parsed = options.folder.absolute(), list(map(parse_override, options.overrides))
    launch = _fixed(item for item in parsed if _is_about_launching(item))
    additions = [item for item in parsed if not _is_about_launching(item)]
    if parsed and not is_sweep(folder):
        raise ConfigError(f"{parsed[0].key}: only a sweep can be extended, and {folder} is none; rerun takes any key")
    if options.dry_run and not additions:
        raise ConfigError("--dry-run shows the jobs that new values would add; name some, as in 'seed=range(5)'")
    with imports_allowed(options.allow_import):
        if options.dry_run:
            return _show_additions(SweepFolder(folder), additions, options.config_dir)
        if is_sweep(folder):
            return carry_out_sweep(lambda sweep: sweep.resume(folder, launch, additions, options.config_dir))
        _resume_run(folder)
    show_folder(folder)
    return 0


def _show_additions(sweep: SweepFolder, additions: Sequence[Override | Axis], config_dirs: Sequence[str]) -> int:
    from runner.cli.sweep_view import show_plan
    from runner.sweep.extension import plan_extension

    show_plan(plan_extension(sweep, additions, config_dirs).plan, first_job=len(sweep.specs))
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
    keep_to_recorded_hardware(record)
    carry_out(Run(job, cache, folder))


def _is_about_launching(override: Override | Axis) -> bool:
    return override.key.partition(".")[0] in _LAUNCH_KEYS


def _fixed(items: Iterable[Override | Axis]) -> list[Override]:
    overrides = []
    for parsed in items:
        if not isinstance(parsed, Override):
            raise ConfigError(f"{parsed.key}: this command takes one value for a key, not a sweep")
        overrides.append(parsed)
    return overrides
