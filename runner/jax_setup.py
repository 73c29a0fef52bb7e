"""Process-wide JAX settings. The command line and its workers apply them; library users may."""

import os
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Literal

from runner.allocator import keep_freed_memory
from runner.machine import THREADS, usable_cores


def setup_jax(cpu_devices: int | None = None) -> None:
    """Give JAX direct CPU calls and quiet logs. Call it before JAX first computes.

    One CPU device uses every core; `cpu_devices` makes more, for programs that want them.
    Settings already made in the environment are kept.
    """
    keep_freed_memory()
    share_gpu_memory()
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault(THREADS, str(usable_cores()))  # XLA does not look at a container's limit.
    import jax

    if "JAX_CPU_ENABLE_ASYNC_DISPATCH" not in os.environ:
        jax.config.update("jax_cpu_enable_async_dispatch", False)  # Handing a call to a thread outlasts a small stack.
    is_unset = jax.config.values["jax_num_cpu_devices"] < 0 and "device_count" not in os.environ.get("XLA_FLAGS", "")
    if cpu_devices and is_unset:
        jax.config.update("jax_num_cpu_devices", cpu_devices)


def share_gpu_memory() -> None:
    """Left to itself, JAX takes three quarters of every GPU as it starts, which a sweep's workers then lack."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def keep_to_cpu() -> None:
    """Asked for any device, JAX opens them all. For a process of our own that will need no accelerator."""
    import jax

    jax.config.update("jax_platforms", "cpu")


def host_device() -> Literal["cpu", "auto"]:
    """For small work on the side, such as a report's: the CPU, unless JAX_PLATFORMS leaves it out."""
    import jax

    platforms = jax.config.values["jax_platforms"]
    return "cpu" if not platforms or "cpu" in platforms.split(",") else "auto"


def on_host() -> AbstractContextManager[Any]:
    """Makes `host_device()` JAX's default."""
    import jax

    share_gpu_memory()
    return jax.default_device("cpu") if host_device() == "cpu" else nullcontext()
