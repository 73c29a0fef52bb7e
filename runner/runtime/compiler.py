"""Compiling a function ahead of time, or loading it from the cache."""

import hashlib
import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import jax
import jaxlib
import numpy as np
from jax.experimental import serialize_executable

from runner import program_cache
from runner.config.compute import Compute
from runner.machine import cpu_facts, usable_cores

_CPU_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,  # A wish: processors without AVX-512 use what they have.
    # The usual order starts everything as early as it can, which holds a tenth more memory in training.
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
}
# With this, XLA also takes the first algorithm for each convolution, rather than timing them all.
_DETERMINISTIC_GPU_OPTIONS = {"xla_gpu_exclude_nondeterministic_ops": True}


@dataclass(frozen=True, eq=False)
class Compiled:
    call: jax.stages.Compiled
    compile_ms: float  # Tracing, lowering, and compiling or loading.
    cache_hit: bool

    @property
    def memory(self) -> int | None:
        """The bytes that it needs on each device at once: arguments, intermediates and results."""
        if (used := self.call.memory_analysis()) is None:
            return None
        results = used.output_size_in_bytes - used.alias_size_in_bytes
        return int(used.argument_size_in_bytes + used.temp_size_in_bytes + results)


def compile_function(function: Callable[..., Any], *arguments: Any, compute: Compute, **jit_options: Any) -> Compiled:
    """Compile `function` for arrays or ShapeDtypeStructs like `arguments`, at least one of which says its devices."""
    start = time.perf_counter()
    devices = _devices_of(arguments)
    options = _compiler_options(devices[0].platform, compute)
    # For products that name no precision, such as an optimizer's or those in a user's layer.
    with jax.default_matmul_precision(compute.matmul_precision):
        # Unused arguments are kept, so that the program's text alone says which argument is which.
        lowered = jax.jit(function, keep_unused=True, compiler_options=options, **jit_options).lower(*arguments)
    key = _cache_key(lowered, devices, options) if compute.cache else None
    loaded = _load(key, lowered, devices) if key else None
    call = loaded or lowered.compile()
    if key and not loaded:
        with suppress(ValueError, NotImplementedError, jax.errors.JaxRuntimeError):  # Not every program serialises.
            program_cache.store(key, serialize_executable.serialize(call)[0])
    return Compiled(call, (time.perf_counter() - start) * 1e3, loaded is not None)


def _compiler_options(platform: str, compute: Compute) -> dict[str, Any]:
    if platform == "gpu" and compute.deterministic:
        return _DETERMINISTIC_GPU_OPTIONS
    return _CPU_OPTIONS if platform == "cpu" else {}


def _devices_of(arguments: Any) -> list[Any]:
    shardings = filter(None, (getattr(leaf, "sharding", None) for leaf in jax.tree.leaves(arguments)))
    return sorted(max((sharding.device_set for sharding in shardings), key=len), key=lambda device: device.id)


def _cache_key(lowered: jax.stages.Lowered, devices: list[Any], options: Any) -> str | None:
    text = lowered.as_text()
    if "callback" in text:  # It points into this process.
        return None
    hardware = [(device.id, device.device_kind) for device in devices], cpu_facts(), usable_cores()
    software = jax.__version__, jaxlib.__version__, devices[0].client.platform_version, os.environ.get("XLA_FLAGS")
    digest = hashlib.sha256(repr((text, lowered.in_tree, lowered.out_tree, options, hardware, software)).encode())
    # JAX 0.12 leaves large constants, such as a kernel's values, out of the text, yet stores them with the program.
    for constant in lowered._lowering.const_args:
        digest.update(np.asarray(constant).tobytes())
    return digest.hexdigest()


def _load(key: str, lowered: jax.stages.Lowered, devices: list[Any]) -> jax.stages.Compiled | None:
    if (program := program_cache.load(key)) is None:
        return None
    try:
        return serialize_executable.deserialize_and_load(
            program, lowered.in_tree, lowered.out_tree, devices[0].client, devices
        )
    except Exception:  # Whatever is wrong with the entry, compiling replaces it.
        return None
