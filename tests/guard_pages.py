"""Ways to run generated kernels that show their faults: between forbidden pages, and for other processors."""

import ctypes
import math
import mmap
from contextlib import contextmanager
from dataclasses import replace
from unittest import mock

import jax
import numpy as np
import pytest
from llvmlite import binding as llvm

from runner.lowering.cpu import ffi, kernel, loader, processor

HOST = processor.host()
NEON = processor.Processor("aarch64-unknown-linux-gnu", "generic", "+neon", vector_bytes=16, registers=32)
_NO_ACCESS, _NO_RESERVE = 0, 0x4000


@contextmanager
def generating_for(form):
    """Stacks built inside get kernels for `host`, `avx2`, or `neon`: NEON's vectors, in this machine's instructions."""
    if form == "avx2" and not HOST.triple.startswith("x86_64"):
        pytest.skip("AVX2 needs an x86 processor")
    forms = {
        "host": HOST,
        "avx2": replace(HOST, model="haswell", features="", vector_bytes=32, registers=16),
        "neon": replace(HOST, vector_bytes=NEON.vector_bytes, registers=NEON.registers),
    }
    with mock.patch.object(processor, "host", lambda: forms[form]):
        yield


@contextmanager
def compiling_for_neon():
    """Kernels run with NEON's vectors, and each is compiled for ARM too. Yields the list of their object files."""
    objects, register = [], loader.register
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()

    def both(text, cpu):
        objects.append(loader.object_code(text, NEON))
        return register(text, cpu)

    kernel._registered.cache_clear()
    with generating_for("neon"), mock.patch.object(loader, "register", both):
        yield objects


def guarded_array(shape, dtype, at_end=True):
    """Zeros that end, or start, at a page whose touch kills the process. Untouched pages take no memory."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    inner = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = mmap.mmap(-1, inner + 2 * mmap.PAGESIZE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NO_RESERVE)
    start = np.frombuffer(memory, np.uint8).ctypes.data
    for page in (start, start + mmap.PAGESIZE + inner):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(page), mmap.PAGESIZE, _NO_ACCESS) == 0
    return np.frombuffer(memory, dtype, math.prod(shape), mmap.PAGESIZE + (inner - size) * at_end).reshape(shape)


def _spoilt(shape, dtype, at_end=True):
    """Full of NaN, so that reading what was never written shows."""
    array = guarded_array(shape, dtype, at_end)
    array.reshape(-1).view(np.uint8)[:] = 0xFF
    return array


def _invoke_guarded(name, results, scratch, arrays):
    def run(*values):
        outcomes = []
        for at_end in (False, True):
            inputs = [guarded_array(value.shape, value.dtype, at_end) for value in values]
            for copy, value in zip(inputs, values, strict=True):
                copy[...] = value
            outputs = [_spoilt(result.shape, result.dtype, at_end) for result in results]
            # It claims to be larger than the scratch that a thread keeps, which would be used instead.
            own_scratch = np.lib.stride_tricks.as_strided(_spoilt(scratch[1:], np.uint8, at_end), (1, 2**40), (0, 0))
            ffi.call_with_arrays(loader.address(name, "handler"), inputs, [*outputs, own_scratch])
            outcomes = [np.array(output) for output in outputs]
        return outcomes

    if all(isinstance(array, np.ndarray) for array in arrays):
        return run(*arrays)

    # As bytes, since a callback's thread may not be in 64-bit mode.
    def on_bytes(*raw):
        values = [np.asarray(r).view(a.dtype).reshape(a.shape) for r, a in zip(raw, arrays, strict=True)]
        return [out.reshape(-1).view(np.uint8).reshape(-1, out.dtype.itemsize) for out in run(*values)]

    cast = jax.lax.bitcast_convert_type
    shapes = [jax.ShapeDtypeStruct((r.size, r.dtype.itemsize), np.uint8) for r in results]
    raw = jax.pure_callback(on_bytes, shapes, *(cast(jax.numpy.ravel(a), np.uint8).ravel() for a in arrays))
    return [cast(each, r.dtype).reshape(r.shape) for each, r in zip(raw, results, strict=True)]


@contextmanager
def guard_pages():
    """Kernels traced inside run with every buffer against a forbidden page, on each side in turn.

    Their results start as NaN, so a cell that is never written shows too.
    """
    with mock.patch.object(kernel, "invoke", _invoke_guarded):
        yield


def run_last_item(subject, *arguments):
    """The results of a kernel's last item alone. For `guarded_array`s too large to fill, whose offsets pass 2^31."""
    arrays, structure = jax.tree.flatten(arguments)
    name, scratch_bytes = kernel._registered(subject, structure, tuple(array.dtype for array in arrays))
    results = jax.tree.map(lambda result: guarded_array(result.shape, result.dtype), subject.results)
    scratch, outputs = _spoilt((scratch_bytes,), np.uint8), jax.tree.leaves(results)
    ffi.call_with_arrays(loader.address(name, "work"), arrays, outputs, scratch.ctypes.data, subject.items - 1, -1)
    return results
