"""Compiled programs and kernels on disk.

JAX's own cache is a process-wide setting, which a library must leave alone, and it never replaces a damaged entry.
"""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from runner.atomic import write_atomic
from runner.machine import cache_folder

MAX_BYTES = 512 * 2**20
_DIGEST_BYTES = 32


def _private_folder() -> Path:
    """Loading a program runs its code, so a folder that somebody else can write is not used."""
    folder = cache_folder("programs")
    status = folder.stat()
    if hasattr(os, "getuid") and (status.st_uid != os.getuid() or status.st_mode & 0o022):
        raise PermissionError(folder)
    return folder


def load(key: str) -> bytes | None:
    """None if the entry is absent or damaged."""
    try:
        path = _private_folder() / key
        content = path.read_bytes()
        os.utime(path)  # Marks it as recently used.
    except OSError:
        return None
    digest, program = content[:_DIGEST_BYTES], content[_DIGEST_BYTES:]
    return program if hashlib.sha256(program).digest() == digest else None


def store(key: str, program: bytes, *, evict: bool = True) -> None:
    """With `evict`, the least recently used entries make room, which takes a look at every entry."""
    # A cache that cannot be written costs time, not the run.
    with suppress(OSError):
        folder = _private_folder()
        write_atomic(folder / key, hashlib.sha256(program).digest() + program)
        if not evict:
            return
        entries = [(entry.stat().st_mtime_ns, entry.stat().st_size, entry.name) for entry in os.scandir(folder)]
        excess = sum(size for _, size, _ in entries) - MAX_BYTES
        for _, size, name in sorted(entries):
            if excess <= 0:
                break
            (folder / name).unlink(missing_ok=True)
            excess -= size
