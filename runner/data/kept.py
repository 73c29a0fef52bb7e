"""Decoded examples, kept for the next epoch in a temporary file so that memory does not grow with the dataset."""

import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from runner.machine import cache_folder

_MEMORY_BYTES = 2**25  # Less than this never reaches the disk.
_DISK_BYTES = 2**33
_DISK_SHARE = 0.25  # Of what is free.


class Kept:
    """Arrays of one shape and type, by number. Those that find no room are made again each time."""

    def __init__(self) -> None:
        self._lock, self._offsets, self._size, self._room = threading.Lock(), dict[int, int](), 0, 0
        with suppress(OSError):
            folder = str(cache_folder("decoded"))  # The system's temporary folder is often memory.
            self._room = int(min(_DISK_BYTES, _DISK_SHARE * shutil.disk_usage(folder).free))
            self._file = tempfile.SpooledTemporaryFile(_MEMORY_BYTES, buffering=0, dir=folder)  # noqa: SIM115
            weakref.finalize(self, self._file.close)

    def __contains__(self, number: int) -> bool:
        return number in self._offsets

    def fill(self, out: np.ndarray, number: int, make: Callable[[], np.ndarray]) -> None:
        content = out.reshape(-1).view(np.uint8).data
        with self._lock:
            if number in self._offsets:
                self._file.seek(self._offsets[number])
                self._file.readinto(content)
                return
        out[...] = make()
        with self._lock, suppress(OSError):  # The disk is full after all.
            if self._size + out.nbytes <= self._room:
                room, self._room = self._room, 0
                self._file.seek(self._size)
                if self._file.write(content) == out.nbytes:
                    self._offsets[number], self._size, self._room = self._size, self._size + out.nbytes, room
