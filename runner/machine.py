"""What this machine offers. Nothing here imports JAX."""

import io
import itertools
import os
import platform
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import platformdirs

from runner import control_groups

THREADS = "PJRT_NPROC"  # The environment variable by which XLA sizes its thread pool. We follow it too.
_most_accelerators: list[int] = []


def core_ids() -> list[int]:
    """The cores that this process may run on, though perhaps not all at once."""
    return sorted(os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1))


def keep_to_cores(cores: list[int]) -> None:
    """For this thread and those that it starts later. Systems that cannot pin threads keep to as many."""
    if cores:
        os.environ[THREADS] = str(min(len(cores), usable_cores()))
        if hasattr(os, "sched_setaffinity"):
            os.sched_setaffinity(0, cores)


def usable_cores() -> int:
    """How many this process can keep busy: under `docker --cpus=2` that is 2, however many it may run on."""
    most, asked = min([len(core_ids()), *_core_limits()]), os.environ.get(THREADS, "")
    return min(most, int(asked) or most) if asked.isdecimal() else most


@cache
def _core_limits() -> tuple[int, ...]:
    return tuple(control_groups.core_limits())


def keep_to_accelerators(count: int) -> None:
    """From now on this process uses no more than `count` of them."""
    _most_accelerators.append(count)


def accelerator_limit() -> int | None:
    return min(_most_accelerators, default=None)


def may_have_accelerator() -> bool:
    """Without a plugin JAX has none, which can be told without importing it."""
    return any(map(find_spec, ("jax_plugins", "libtpu")))


def user_path(text: str | os.PathLike[str]) -> Path:
    """With ~ as the home folder. Unlike Path.expanduser, it takes a name such as ~draft.csv as it is."""
    return Path(os.path.expanduser(text))  # noqa: PTH111


def cache_folder(purpose: str) -> Path:
    """A folder that only this user can reach: whoever can write compiled programs can run code."""
    root = Path(os.environ.get("CONVRUNNER_CACHE") or platformdirs.user_cache_dir("convrunner"))
    (root / purpose).mkdir(mode=0o700, parents=True, exist_ok=True)
    return root / purpose


@cache
def cpu_facts() -> dict[str, str]:
    """The processor's `model`, and its `features`, which decide what compiled code it can run."""
    info = Path("/proc/cpuinfo")
    with info.open() if info.exists() else io.StringIO() as lines:
        pairs = (line.partition(":") for line in itertools.takewhile(str.strip, lines))
        fields = {key.strip(): value.strip() for key, _, value in pairs}
    return {
        "model": fields.get("model name") or platform.processor() or platform.machine(),
        "features": fields.get("flags") or fields.get("Features", ""),
    }
