"""Process-wide JAX settings. The command line and its workers apply them; library users may."""

import os

from runner.allocator import keep_freed_memory


def setup_jax(cpu_devices: int | None = None) -> None:
    """Give JAX direct CPU calls and quiet logs. Call it before JAX first computes.

    One CPU device uses every core; `cpu_devices` makes more, for programs that want them.
    Settings already made in the environment are kept.
    """
    keep_freed_memory()
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax

    if "JAX_CPU_ENABLE_ASYNC_DISPATCH" not in os.environ:
        jax.config.update("jax_cpu_enable_async_dispatch", False)  # Handing a call to a thread outlasts a small stack.
    is_unset = jax.config.values["jax_num_cpu_devices"] < 0 and "device_count" not in os.environ.get("XLA_FLAGS", "")
    if cpu_devices and is_unset:
        jax.config.update("jax_num_cpu_devices", cpu_devices)
