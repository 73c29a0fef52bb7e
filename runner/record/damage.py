"""Files that a crash, a full disk or a bad copy has damaged: telling them, and naming them."""

import json
import logging
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from runner.errors import ConfigError


class DamagedError(ConfigError):
    """A file of a run or a sweep that is cut short, zeroed or not of the shape that we wrote."""

    def __init__(self, where: Path | str, reason: object) -> None:
        super().__init__(f"{where} is damaged: {reason}")


def warn(message: object) -> None:
    """On standard error, unless the calling program has set up logging."""
    logging.getLogger("runner").warning("warning: %s", "".join(c if c.isprintable() else "?" for c in str(message)))


def parse_json(content: bytes | str, where: Path | str) -> Any:
    try:
        return json.loads(content)
    except (ValueError, RecursionError):
        raise DamagedError(where, "it is not whole JSON") from None


def require_shape(content: Any, kind: type, where: Path | str) -> None:
    """`kind` is a TypedDict. Keys that it does not name are let through."""
    from pydantic import ValidationError

    try:
        _validator(kind).validate_python(content, strict=True)
    except ValidationError as error:
        first = error.errors()[0]
        raise DamagedError(where, f"{'.'.join(map(str, first['loc'])) or 'its content'}: {first['msg']}") from None


def json_lines(path: Path, kind: type) -> Iterator[str]:
    """The lines before the first damaged one, where it raises. Those after it may have lost their place."""
    try:
        lines = path.read_bytes().splitlines()
    except OSError as error:
        raise DamagedError(path, error.strerror) from None
    for number, line in enumerate(lines, 1):
        where = f"{path}, line {number},"
        require_shape(parse_json(line, where), kind, where)
        yield line.decode()


@cache
def _validator(kind: type) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(kind)
