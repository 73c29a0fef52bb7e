"""`python -m runner +experiment=...`: one run or a sweep."""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from runner.cli.bars import progress_bar
from runner.cli.text import command, labelled, show, shown_path
from runner.config.composition import Library
from runner.config.yaml_file import dump_yaml
from runner.errors import ConfigError, RunError
from runner.jax_setup import keep_to_cpu, setup_jax
from runner.job.preparation import prepare
from runner.memory import is_out_of_memory
from runner.record.record import LOG, Record
from runner.runtime.job_cache import JobCache
from runner.startup import lasting_objects
from runner.sweep.request import Request

if TYPE_CHECKING:
    from runner.job.single import Run
    from runner.record.tables import Tables
    from runner.sweep.driver import SweepRun


def run_experiment(options: argparse.Namespace) -> int:
    request = Request(options.overrides, Library(options.config_dir), multirun=options.multirun)
    if options.cfg:
        sys.stdout.buffer.write(dump_yaml(request.resolved_config()).encode())  # YAML is UTF-8 in any locale.
        return 0
    if request.is_sweep:
        return _start_sweep(request, options.dry_run)
    cache = JobCache()
    job = prepare(request.single(), cache)
    from runner.cli.run_view import show_stack
    from runner.job.single import Run

    if options.dry_run:
        show_stack(job)
    else:
        show_folder(carry_out(Run(job, cache))[0])
    return 0


def carry_out(run: "Run") -> tuple[Path, Record]:
    from runner.cli.run_view import show_result, show_stack

    show_stack(run.job)
    with lasting_objects():
        setup_jax()
    if run.job.experiment.device == "cpu":
        keep_to_cpu()
    try:
        with progress_bar() as progress:
            folder, record = run.start(progress)
    except BaseException as error:
        if run.folder is None or run.record is None:
            raise
        print(labelled("folder", shown_path(run.folder)), file=sys.stderr)
        if run.job.experiment.train.epochs and not run.record["final"] and not is_out_of_memory(error):
            print(labelled("resume", command("resume", run.folder)), file=sys.stderr)
        if isinstance(error, ConfigError) or not isinstance(error, Exception):
            raise
        details = "" if isinstance(error, RunError) else f" (the traceback is in {LOG})"
        raise RunError(f"{run.record['error']}{details}") from error
    show_result(run, record)
    return folder, record


def show_folder(folder: Path) -> None:
    show(labelled("folder", shown_path(folder)), labelled("report", command("report", folder)))


def _start_sweep(request: Request, dry_run: bool) -> int:
    from runner.cli.run_view import show_changes, show_remarks
    from runner.cli.sweep_view import show_plan
    from runner.sweep.validation import validate

    plan = validate(request)
    show(f"{plan.name}: a sweep of {plan.jobs:,} jobs")
    show_changes(plan.changes)
    show("")
    show_remarks(plan.remarks)
    if dry_run:
        show_plan(plan)
        return 0
    return carry_out_sweep(lambda sweep: sweep.start(request, plan))


def carry_out_sweep(begin: Callable[["SweepRun"], "Tables"]) -> int:
    from runner.cli.sweep_view import show_tables
    from runner.sweep.driver import SweepRun

    with progress_bar() as progress:
        sweep = SweepRun(progress)
        try:
            tables = begin(sweep)
        except BaseException:
            if sweep.folder:
                print(labelled("resume", command("resume", sweep.folder.path)), file=sys.stderr)
            raise
    assert sweep.folder
    show_tables(sweep.folder, tables)
    show_folder(sweep.folder.path)
    if tables.summary:
        show(labelled("table", command("table", sweep.folder.path)))
    return int(any(row["status"] != "completed" for row in tables.results))
