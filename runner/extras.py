"""Importing a library that comes with one of convrunner's extras."""

import importlib
from typing import Any

from runner.errors import ConfigError


def import_extra(module: str, extra: str, needed_by: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise missing_extra(extra, needed_by) from None


def missing_extra(extra: str, needed_by: str) -> ConfigError:
    return ConfigError(f'{needed_by} needs convrunner\'s [{extra}] extra: in its clone, pip install -e ".[{extra}]"')
