"""`report`."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from runner.cli.options import add_allow_import, folder_argument
from runner.cli.text import labelled, show, shown_path
from runner.errors import ConfigError
from runner.jax_setup import keep_to_cpu, setup_jax
from runner.layers.registry import imports_allowed


def report(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> int:
    """Write report.html, one page that needs no other file, and its figures as files."""
    parser.add_argument("folder", type=folder_argument, help="a run's or a sweep's folder, or latest")
    where = "a folder to write them in (the run's own), or FILE.html for the page alone"
    parser.add_argument("-o", "--output", type=Path, metavar="PATH", help=where)
    parser.add_argument("--example", default="0", metavar="WHICH", help="a position from 0, or a file's name (0)")
    add_allow_import(parser)
    options = parser.parse_args(arguments)
    target = options.output or options.folder
    is_page = target.suffix.lower() in (".html", ".htm") and not target.is_dir()
    if options.output:
        _require_no_file_at(target.parent if is_page else target)
    from runner.report.page import FIGURES, PAGE, make_report

    setup_jax()
    keep_to_cpu()
    with imports_allowed(options.allow_import):
        made = make_report(options.folder, options.example)
    if is_page:
        made.write_page(target)
    else:
        made.write(target)
        show(labelled("figures", f"{len(made.pictures)} in {shown_path(target / FIGURES)}"))
    show(labelled("report", shown_path(target if is_page else target / PAGE)))
    return 0


def _require_no_file_at(folder: Path) -> None:
    if file := next((path for path in (folder, *folder.parents) if path.exists() and not path.is_dir()), None):
        raise ConfigError(f"-o: {file} is a file; give a folder, or a name that ends in .html")
