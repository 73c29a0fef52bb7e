"""What a plan is made for: devices, number format and batch."""

from dataclasses import dataclass
from typing import Any

from jax import lax

from runner.lowering.cpu.processor import Cpu


@dataclass(frozen=True)
class Target:
    platform: str  # "cpu", "gpu" or "tpu"
    devices: int  # How many share the batch.
    dtype: Any
    precision: lax.Precision
    batch: int  # The examples that one device holds at a time.
    tuned: bool  # False for `lowering: plain`.
    train: bool = False  # Batch statistics and dropout are on.
    gradient: bool = False  # The plan is chosen to be differentiated. Every plan can be.
    threads: int = 1  # The cores that each CPU device has to itself.
    direct: bool = False  # Equal windows must give equal sums, which rules out Winograd's tiles.
    cpu: Cpu | None = None  # What kernels are generated for. None where layers keep stock JAX.

    @property
    def is_wide_cpu(self) -> bool:
        """float32 or float64 on a CPU, which the lowerings of learned layers are made for."""
        return self.platform == "cpu" and self.dtype.itemsize >= 4
