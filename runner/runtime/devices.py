"""Finding the devices that a stack runs on."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax

from runner.errors import ConfigError
from runner.jax_setup import share_gpu_memory
from runner.machine import accelerator_limit

_EXTRAS = {"gpu": "[cuda] extra, or [cuda12] for a driver older than 580", "tpu": "[tpu] extra"}


def find_devices(device: str, dtype: str = "float32") -> list[Any]:
    """This machine's devices of one kind. A kind that is absent is an error, never a silent CPU run."""
    share_gpu_memory()
    _start_back_ends()
    try:
        devices = list(jax.local_devices(backend=None if device == "auto" else device))
    except RuntimeError as error:
        raise ConfigError(f"device: JAX finds no {device} ({_one_line(error)}); {_advice(device)}") from None
    if devices[0].platform == "tpu" and dtype == "float64":
        raise ConfigError("dtype: a TPU does not compute in float64; use float32, or device=cpu")
    return devices if devices[0].platform == "cpu" else devices[: accelerator_limit()]


class Memory(NamedTuple):
    limit: int  # The bytes that JAX may take.
    free: int


def device_memory(devices: Sequence[Any]) -> Memory | None:
    """The least that any of them has. None for devices that keep no count, such as a CPU."""
    counts = [device.memory_stats() or {} for device in devices]
    if not all(count.get("bytes_limit") for count in counts):
        return None
    limits = [count["bytes_limit"] for count in counts]
    return Memory(min(limits), min(count["bytes_limit"] - count["bytes_in_use"] for count in counts))


def _start_back_ends() -> None:
    try:
        jax.default_backend()
    except RuntimeError as error:
        raise ConfigError(f"device: {_one_line(error)}") from None
    except AssertionError:  # JAX passes over CUDA where it sees no GPU, and is then left with nothing.
        raise ConfigError(f"device: JAX_PLATFORMS is {_platforms()}, but JAX sees no NVIDIA GPU") from None


def _advice(device: str) -> str:
    if platforms := _platforms():
        return f"JAX_PLATFORMS is {platforms}"
    return f"if this machine has one, install convrunner's {_EXTRAS.get(device)}"


def _platforms() -> str:
    return str(jax.config.values["jax_platforms"] or "")


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())
