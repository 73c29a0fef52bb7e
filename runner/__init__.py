"""Declare a CNN layer stack; get a compiled JAX function, its outputs, timings and a record that reproduces."""

import importlib
from typing import Any

__version__ = "0.1.0"

# Loaded on first use, so that each command imports only what it needs.
_HOMES = {
    "run": "runner.api.running",
    "build": "runner.api.stacks",
    "load": "runner.api.models",
    "import_model": "runner.formats.model_import",
    "load_results": "runner.record.results",
    "setup_jax": "runner.jax_setup",
    "Layer": "runner.layers.base",
    "Weight": "runner.layers.base",
    "ConfigError": "runner.errors",
    "ShapeError": "runner.errors",
    "RunError": "runner.errors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'runner' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
