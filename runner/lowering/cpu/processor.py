"""The processor that kernels are generated for."""

from dataclasses import dataclass
from functools import cache

import numpy as np


@dataclass(frozen=True)
class Processor:
    triple: str  # LLVM's names for the system, the model and its instruction sets.
    model: str
    features: str
    vector_bytes: int
    registers: int


@dataclass(frozen=True)
class Cpu:
    """What a kernel is generated for, besides its shapes."""

    processor: Processor
    dtype: np.dtype  # float32 or float64
    cache: bool  # Whether object code is kept on disk.

    @property
    def lanes(self) -> int:
        """The values in one vector."""
        return self.processor.vector_bytes // self.dtype.itemsize

    @property
    def registers(self) -> int:
        return self.processor.registers


@cache
def host() -> Processor | None:
    """None where kernels cannot run: without AVX2 or NEON, or where a process may not make executable memory."""
    try:
        from llvmlite import binding as llvm

        llvm.check_jit_execution()
    except (ImportError, OSError):
        return None
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    triple, model = llvm.get_process_triple(), llvm.get_host_cpu_name()
    if triple.startswith(("aarch64", "arm64")):
        return Processor(triple, model, "+neon", vector_bytes=16, registers=32)
    if not triple.startswith("x86_64"):
        return None
    features = llvm.get_host_cpu_features()
    if features.get("avx512vl"):
        return Processor(triple, model, features.flatten(), vector_bytes=64, registers=32)
    if features.get("avx2") and features.get("fma"):
        return Processor(triple, model, features.flatten(), vector_bytes=32, registers=16)
    return None


def find_cpu(dtype: str, cache: bool) -> Cpu | None:
    processor = host()
    return Cpu(processor, np.dtype(dtype), cache) if processor else None
