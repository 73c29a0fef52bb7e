"""Refusals that every reader shares."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from runner import limits
from runner.errors import ConfigError, dims


class FileError(ConfigError):
    """A fault in a file, in a message that already names it."""


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Starts a refusal with `path`, unless it already names a file."""
    try:
        yield
    except FileError:
        raise
    except ConfigError as error:
        raise FileError(f"{path}: {error}") from None


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Turns whatever goes wrong while `path` is read as `kind` into one message with its name and the cause."""
    try:
        with naming(path):
            if not path.is_file():
                raise ConfigError("it is not a file" if path.exists() else "there is no such file")
            if not path.stat().st_size:
                raise ConfigError("the file is empty")
            yield
    except FileError:
        raise
    except Exception as error:  # Decoders meet damaged bytes with errors of every type.
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise FileError(f"{path}: it cannot be read as {kind}: {cause}") from None


def require_pixels(size: Sequence[int], what: str) -> None:
    """`size` is a shape without its channels."""
    if math.prod(size) > limits.IMAGE_PIXELS:
        raise ConfigError(f"{what} has {dims(size)} pixels; the limit is {limits.IMAGE_PIXELS:,} in one image")
