"""Quicker imports for the processes that are ours: the command line and its workers."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def lasting_objects() -> Iterator[None]:
    """What imports make lives as long as the process, so searching it for garbage, now or at exit, only costs time."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
