"""What a plan is made for: hardware, number format and batch."""

from dataclasses import dataclass
from typing import Any

from jax import lax

from runner.lowering.cpu.processor import Cpu


@dataclass(frozen=True)
class Target:
    platform: str  # "cpu", "gpu" or "tpu"
    dtype: Any
    precision: lax.Precision
    batch: int  # The examples on one device.
    tuned: bool  # False for `lowering: plain`.
    cpu: Cpu | None = None  # What kernels are generated for. None where layers keep stock JAX.
    train: bool = False  # Batch statistics and dropout are on.
    gradient: bool = False  # The plan must be differentiable.
    # The input's gradient may be asked for. Unlike the weights', it shows which of two equal windows won a max pool.
    input_gradient: bool = False

    @property
    def exact_cpu(self) -> Cpu | None:
        """`cpu`, if its kernels work in the stack's own type. Learned layers in 16 bits keep stock JAX."""
        return self.cpu if self.cpu and self.cpu.dtype == self.dtype else None
