"""The limits that Docker, Slurm and systemd put on a process, through either version of Linux's control groups."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_MEMBERSHIP, _ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# Memory that the system cannot take back, as versions 2 and 1 call it. Cached files give way.
_HELD = ("anon", "shmem"), ("total_rss", "total_shmem")


def _groups(controller: str) -> Iterator[Path]:
    """This process's group and those above it, any of which may set a limit. A container sees only the top one."""
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(name.lstrip("/"))
            yield from (_ROOT / controllers / each for each in (group, *group.parents))


def _numbers(*files: Path) -> list[int]:
    """None if there is no limit: a file is missing, or says max or -1."""
    with suppress(OSError, ValueError):
        numbers = [int(word) for file in files for word in file.read_text().split()]
        return numbers if min(numbers) > 0 else []
    return []


def core_limits() -> Iterator[int]:
    for group in _groups("cpu"):
        if quota := _numbers(group / "cpu.max") or _numbers(group / "cpu.cfs_quota_us", group / "cpu.cfs_period_us"):
            yield math.ceil(quota[0] / quota[1])


def memory_left() -> Iterator[int]:
    """Under each limit, after what all the processes that share it hold."""
    for group in _groups("memory"):
        names = ("memory.max", "memory.high", "memory.limit_in_bytes")
        if limits := [limit for name in names for limit in _numbers(group / name)]:
            words = (group / "memory.stat").read_text().split() if (group / "memory.stat").exists() else []
            used = dict(zip(words[::2], map(int, words[1::2]), strict=True))
            yield min(limits) - max(sum(used.get(key, 0) for key in keys) for keys in _HELD)
