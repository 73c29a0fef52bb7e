"""`report`."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from runner.cli.options import add_allow_import, folder_argument
from runner.cli.text import labelled, show, shown_path
from runner.jax_setup import setup_jax
from runner.layers.registry import imports_allowed


def report(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> int:
    """Write report.html, one page that needs no other file, and its figures as files."""
    parser.add_argument("folder", type=folder_argument, help="a run's or a sweep's folder, or latest")
    parser.add_argument("-o", "--output", type=Path, metavar="DIR", help="where to write them (the folder itself)")
    parser.add_argument("--example", default="0", metavar="WHICH", help="a position from 0, or a file's name (0)")
    add_allow_import(parser)
    options = parser.parse_args(arguments)
    from runner.report.page import FIGURES, PAGE, make_report

    setup_jax()
    with imports_allowed(options.allow_import):
        made = make_report(options.folder, options.example)
    made.write(target := options.output or options.folder)
    show(labelled("figures", f"{len(made.pictures)} in {shown_path(target / FIGURES)}"))
    show(labelled("report", shown_path(target / PAGE)))
    return 0
