"""Where and how a stack is computed."""

from typing import Annotated, Literal

from runner.config.spec import Spec, one_of

Device = Literal["auto", "cpu", "gpu", "tpu"]
Dtype = Literal["float32", "float64", "bfloat16", "float16"]
Precision = Literal["highest", "fast"]
Lowering = Literal["auto", "plain"]


class Compute(Spec):
    device: Annotated[Device, one_of(Device, cuda="gpu")] = "auto"
    dtype: Annotated[Dtype, one_of(Dtype, fp32="float32", fp64="float64", bf16="bfloat16", fp16="float16")] = "float32"
    precision: Annotated[Precision, one_of(Precision)] = "highest"
    lowering: Annotated[Lowering, one_of(Lowering)] = "auto"
    deterministic: bool = False  # On a GPU. Other devices always are.
    cache: bool = True

    @property
    def matmul_precision(self) -> str:
        """As JAX names it."""
        return "highest" if self.precision == "highest" else "default"

    @property
    def storage_dtype(self) -> str:
        """Of parameters, optimizer state and saved arrays."""
        return "float64" if self.dtype == "float64" else "float32"
