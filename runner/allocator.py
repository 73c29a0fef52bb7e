"""Settings for the C library's memory allocator, from which XLA takes every CPU buffer."""

import ctypes
import platform

# Parameter numbers of mallopt(3).
_FAST_BIN_BYTES, _TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = 1, -1, -3, -8
_LARGEST_KEPT_BUFFER = 2**28  # glibc may hold several of each size, so larger ones are still returned.
_KEPT_BYTES = 2**30


def keep_freed_memory() -> None:
    """Make glibc reuse large buffers, for the whole process. Call it before other threads start.

    By default each buffer over 32 MB goes back to the system when freed, and faulting its pages in again on the
    next call takes several times longer than filtering them.
    """
    if platform.libc_ver()[0] != "glibc":
        return
    mallopt = ctypes.CDLL(None).mallopt
    if mallopt(_MMAP_THRESHOLD, _LARGEST_KEPT_BUFFER):  # Old versions refuse a threshold this high.
        mallopt(_ARENA_MAX, 1)  # The heaps of further arenas are limited to 64 MB.
        mallopt(_TRIM_THRESHOLD, _KEPT_BYTES)
        mallopt(_FAST_BIN_BYTES, 0)  # Scraps left there by aligning a buffer would keep it from being reused.
