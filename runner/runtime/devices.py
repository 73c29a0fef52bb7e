"""Finding the devices that a stack runs on."""

from typing import Any

import jax

from runner.errors import ConfigError


def find_devices(device: str) -> list[Any]:
    """This machine's devices of one kind. A kind that is absent is an error, never a silent CPU run."""
    try:
        return list(jax.local_devices(backend=None if device == "auto" else device))
    except RuntimeError:
        extra = {"gpu": "cuda"}.get(device, device)
        raise ConfigError(
            f"device: JAX finds no {device} on this machine; if it has one, install convrunner's [{extra}] extra"
        ) from None
