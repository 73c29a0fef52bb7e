"""How much memory is free, and refusing work that needs more."""

import math
from collections.abc import Callable

from runner import control_groups, limits
from runner.errors import ShortageError


def in_units(size: float) -> str:
    """A number of bytes as people say it."""
    power = min(int(math.log10(max(size, 1))) // 3, 5)
    return f"{size / 1000**power:,.{1 if power else 0}f} {('bytes', 'kB', 'MB', 'GB', 'TB', 'PB')[power]}"


def free_memory() -> int:
    """What this process can still get, within any limit on it or on its container or job."""
    import psutil

    process = psutil.Process()
    used, room = process.memory_info(), [psutil.virtual_memory().available, *control_groups.memory_left()]
    if hasattr(process, "rlimit"):
        caps = ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data))
        room += [cap - taken for kind, taken in caps if (cap := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY]
    return max(int(min(room)), 0)


def require_memory(size: int, purpose: str, advice: str | Callable[[int], str]) -> None:
    """`advice` may be a function of the bytes that are free."""
    if size > limits.UNCHECKED_BYTES and size > (free := free_memory()):
        remedy = advice(free) if callable(advice) else advice
        raise ShortageError(f"{purpose} needs about {in_units(size)} of memory, and {in_units(free)} is free; {remedy}")


def is_out_of_memory(error: BaseException) -> bool:
    """XLA raises one type for everything, and tells this cause by its words."""
    if type(error).__name__ == "JaxRuntimeError":
        return "RESOURCE_EXHAUSTED" in str(error) or "Out of memory" in str(error)
    return isinstance(error, MemoryError)
