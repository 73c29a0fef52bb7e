"""A kernel: generated code that JAX calls like any other operation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import jax
import numpy as np

from runner.layers.base import Array
from runner.lowering.cpu import ffi, loader
from runner.lowering.cpu.code import CACHE_LINE, Code, ceil_div
from runner.lowering.cpu.processor import Cpu
from runner.lowering.cpu.values import Int
from runner.machine import usable_cores

THREAD_COST = 20_000  # Less work than this takes no longer than moving its data to another core.


@dataclass(frozen=True)
class Kernel:
    """A subclass's fields say all that its code depends on, and are hashable: equal kernels are written once.

    Its work is cut into items that write to separate places. They must not depend on the number of cores, so that
    results do not either.
    """

    cpu: Cpu

    @property
    def items(self) -> int:
        raise NotImplementedError

    @property
    def cost(self) -> float:
        """The work of all items, in multiply-adds of vectors or the like. It decides how many threads take part."""
        raise NotImplementedError

    @property
    def results(self) -> Any:
        """A tree of `self.array(...)`."""
        raise NotImplementedError

    def write(self, code: Code, item: Int, arguments: Any, results: Any) -> None:
        """Write the code for one item. `arguments` and `results` are trees of pointers to row-major arrays."""
        raise NotImplementedError

    def array(self, *shape: int, dtype: Any = None) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(shape, self.cpu.dtype if dtype is None else dtype)

    def __call__(self, *arguments: Any) -> Any:
        """Takes arrays, or trees of them in which None stands for an absent one. It has no derivative."""
        arrays, structure = jax.tree.flatten(arguments)
        dtypes = tuple(np.dtype(array.dtype) for array in arrays)
        if any(dtype.kind not in "iu" and dtype != self.cpu.dtype for dtype in dtypes):
            raise TypeError(f"{type(self).__name__} is made for {self.cpu.dtype}, but got {dtypes}")
        name, scratch_bytes = _registered(self, structure, dtypes)
        threads = max(1, min(usable_cores(), self.items, int(self.cost // THREAD_COST)))
        results, result_structure = jax.tree.flatten(self.results)
        return jax.tree.unflatten(result_structure, invoke(name, results, (threads, scratch_bytes), arrays))

    def module(self, structure: Any, dtypes: Sequence[np.dtype]) -> tuple[str, int]:
        """The LLVM code, and the bytes of scratch that each thread needs."""
        work, handler = Code(self.cpu, 4), Code(self.cpu, 1)
        frame, scratch, item, work.previous_item = work.arguments
        results, result_structure = jax.tree.flatten(self.results)

        def data(buffer: Int, dtype: Any) -> Any:
            return work.pointer(ffi.read(buffer, ffi.Buffer.data), dtype)

        work.scratch_start = ceil_div(scratch, CACHE_LINE) * CACHE_LINE
        inputs = [data(ffi.argument(frame, place), dtype) for place, dtype in enumerate(dtypes)]
        outputs = [data(ffi.result(frame, place), result.dtype) for place, result in enumerate(results)]
        self.write(work, item, structure.unflatten(inputs), jax.tree.unflatten(result_structure, outputs))
        ffi.call(handler, "convrunner_launch", *handler.arguments, ffi.address_of(handler, "work"), self.items)
        return loader.module_text({"work": work, "handler": handler}), work.scratch_bytes + CACHE_LINE


@lru_cache(maxsize=4096)
def _registered(kernel: Kernel, structure: Any, dtypes: tuple[np.dtype, ...]) -> tuple[str, int]:
    text, scratch_bytes = kernel.module(structure, dtypes)
    return loader.register(text, kernel.cpu), scratch_bytes


def invoke(name: str, results: Sequence[Any], scratch: tuple[int, int], arrays: Sequence[Array]) -> Sequence[Array]:
    """Scratch memory is one more result, of [threads, bytes]. NumPy arrays bypass XLA, so nothing more is compiled."""
    if all(isinstance(array, np.ndarray) for array in arrays):
        outputs = [_aligned(result.shape, result.dtype) for result in results]
        inputs = [np.ascontiguousarray(array) for array in arrays]
        ffi.call_with_arrays(loader.address(name, "handler"), inputs, [*outputs, np.empty((1, scratch[1]), np.uint8)])
        return outputs
    shapes = [*results, jax.ShapeDtypeStruct(scratch, np.uint8)]
    return jax.ffi.ffi_call(name, shapes, vmap_method="sequential")(*arrays)[:-1]


def _aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """JAX takes such an array without copying it."""
    memory = np.empty(math.prod(shape) * dtype.itemsize + CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % CACHE_LINE)
