"""Options that several commands share."""

import argparse
from pathlib import Path

from runner.errors import ConfigError


def add_config_dirs(parser: argparse.ArgumentParser) -> None:
    explanation = "a config folder to search before ./configs and the shipped one"
    parser.add_argument("-cd", "--config-dir", action="append", default=[], metavar="DIR", help=explanation)


def add_allow_import(parser: argparse.ArgumentParser) -> None:
    explanation = "import the custom layers that the folder names, which runs their code"
    parser.add_argument("--allow-import", action="store_true", help=explanation)


def add_folders(parser: argparse.ArgumentParser) -> None:
    explanation = "a run, a sweep, a folder with several, or latest"
    parser.add_argument("folders", nargs="+", type=folder_argument, metavar="DIR", help=explanation)


def add_where(parser: argparse.ArgumentParser) -> None:
    explanation = "keep the runs that match; also != < <= > >="
    parser.add_argument("--where", action="append", default=[], metavar="KEY=VALUE", help=explanation)


def add_top(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--top", type=int, metavar="N", help="show the first N rows")


def folder_argument(text: str) -> Path:
    from runner.record.finding import named_folder

    try:
        return named_folder(text)
    except ConfigError as error:  # argparse would put its own words in place of a ValueError's.
        raise argparse.ArgumentTypeError(str(error)) from None


def comma_separated(text: str) -> list[str]:
    return [name for part in text.split(",") if (name := part.strip())]
