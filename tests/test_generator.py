"""The kernel generator itself: XLA's interface, threads, the cache, and activations in registers."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

import jax
import numpy as np
import pytest
from guard_pages import compiling_for_neon, generating_for, guard_pages, guarded_array, run_last_item

from runner.layers import activation
from runner.layers.activation import Activation
from runner.lowering.cpu import ffi, kernel, loader
from runner.lowering.cpu.code import ceil_div
from runner.lowering.cpu.derivatives import with_gradient
from runner.lowering.cpu.epilogue import Epilogue, Nonlinearity
from runner.lowering.cpu.processor import find_cpu


@dataclass(frozen=True)
class Map(kernel.Kernel):
    """An epilogue over a flat array, by way of scratch."""

    length: int
    epilogue: Epilogue = Epilogue()  # noqa: RUF009
    chunk = 256

    @property
    def items(self):
        return ceil_div(self.length, self.chunk)

    @property
    def cost(self):
        return self.length

    @property
    def results(self):
        return self.array(self.length)

    def write(self, code, item, arguments, y):
        (x,), start, held = arguments, item * self.chunk, code.scratch(self.chunk)
        with code.loop(0, self.chunk, code.lanes) as at:
            held.store(self.epilogue([x.load(start + at, self.length - start - at)]), at)
        with code.loop(0, self.chunk, code.lanes) as at:
            y.store(held.load(at), start + at, self.length - start - at)


def activating(fn, length, dtype="float32", cache=True):
    return Map(find_cpu(dtype, cache), length, Epilogue((Nonlinearity.of(Activation(fn=fn, min=-1, max=2)),)))


def test_structs_are_those_of_the_header():
    header = re.sub(r"//.*", "", Path(jax.ffi.include_dir(), "xla/ffi/api/c_api.h").read_text())
    header = re.sub(r"_XLA_FFI_API_STRUCT_FIELD\(XLA_FFI_(\w+)\)", r"void* \1", header)
    renamed = {"InternalExtension": "Extension_Base", "Error_GetDetails": "Error_GetMessage", "Invoke": "Execution"}
    for new, old in renamed.items():  # In JAX 0.12.
        header = header.replace(new, old)
    structs = {name: value for name, value in vars(ffi).items() if hasattr(value, "_fields_")}
    sizes = {"size_t": 8, "int64_t": 8} | {f"XLA_FFI_{name}": ffi.ctypes.sizeof(s) for name, s in structs.items()}
    assert len(structs) > 10
    for name, struct in structs.items():
        declared = re.findall(r"(\w+)(\**) (\w+);", re.search(rf"struct XLA_FFI_{name} {{(.*?)}}", header, re.S)[1])
        expected = [(field, 8 if stars else sizes.get(kind, 4)) for kind, stars, field in declared]
        described = [(field, getattr(struct, field).size) for field, _ in struct._fields_]
        is_embedded = any(kind is struct for other in structs.values() for _, kind in other._fields_)
        assert described == (expected if is_embedded else expected[: len(described)])
    assert f"#define XLA_FFI_API_MAJOR {ffi.API_VERSION[0]}" in header


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("fn", get_args(activation.Function))
def test_activations_in_registers_match_numpy(fn, dtype):
    sizes = np.geomspace(1e-20, 1e20, 300)
    x = np.concatenate([np.linspace(-12, 12, 2001), sizes, -sizes, [0, np.nan, np.inf, -np.inf]]).astype(dtype)
    with jax.enable_x64(True), np.errstate(invalid="ignore"):
        found, expected = (
            activating(fn, len(x), dtype)(x),
            Activation(fn=fn, min=-1, max=2).reference(x.astype(float), {}),
        )
    eps = np.finfo(dtype).eps
    np.testing.assert_allclose(found, expected, rtol=8 * eps, atol=2 * eps * fn.startswith(("gelu", "hard")) + 1e-37)


@pytest.mark.parametrize("form", ["host", "avx2", "neon"])
def test_a_kernel_keeps_within_its_buffers(form):
    x = np.linspace(-1, 1, 301, dtype=np.float32)
    with generating_for(form), guard_pages():
        np.testing.assert_array_equal(activating("relu", len(x))(x), np.maximum(x, 0))


def test_a_kernel_compiles_for_arm():
    with compiling_for_neon() as objects:
        activating("gelu", 7)(np.ones(7, np.float32))
    assert [int.from_bytes(content[18:20], "little") for content in objects] == [183]  # ELF's number for AArch64


def test_offsets_may_pass_32_bits():
    x = guarded_array((2**32 + 5,), np.float32)
    x[-5:] = -2
    assert (run_last_item(activating("abs", len(x)), x)[-5:] == 2).all()


@pytest.mark.parametrize("cores", [1, 2, 7])
def test_every_item_is_done_whatever_the_threads(cores, monkeypatch):
    monkeypatch.setattr(kernel, "usable_cores", lambda: cores)
    x = np.random.default_rng(0).standard_normal(100_003, np.float32)
    function = jax.jit(lambda x: activating("abs", len(x))(x))
    for scale in range(1, 30):
        np.testing.assert_array_equal(function(x * scale), np.abs(x * scale))


def test_object_code_is_cached_unless_the_cache_is_off(tmp_path, monkeypatch):
    monkeypatch.setenv("CONVRUNNER_CACHE", str(tmp_path))
    x = np.ones(12345, np.float32)
    activating("tanh", len(x), cache=False)(x)
    assert not list(tmp_path.rglob("convrunner_*"))
    activating("elu", len(x))(x)
    (entry,) = tmp_path.rglob("convrunner_*")
    monkeypatch.setattr(loader, "_engines", {})
    monkeypatch.setattr(loader, "object_code", None)
    assert loader._load(entry.name, "", find_cpu("float32", True)).get_function_address("handler")


def test_a_kernel_with_a_gradient_has_every_derivative():
    used = []

    def stock(x, factor, absent):
        return jax.numpy.tanh(x) * factor

    def forward(x, factor, absent):
        curve = activating("tanh", len(x))(x)
        return curve * factor, curve

    def backward(arguments, curve, dy, wanted):
        used.append(list(wanted))
        return dy * arguments[1] * (1 - curve**2), dy * curve, None

    function = with_gradient(stock, lambda *arguments: forward(*arguments)[0], forward, backward)
    x, factor = np.random.default_rng(0).standard_normal((2, 5), np.float32)
    transforms = {
        "grad": lambda f: jax.grad(f)(x),
        "jvp": lambda f: jax.jvp(f, (x,), (factor,))[1],
        "hessian": lambda f: jax.hessian(f)(x),
        "grad of grad": lambda f: jax.grad(lambda x: (jax.grad(f)(x) ** 2).sum())(x),
        "grad of jvp": lambda f: jax.grad(lambda x: jax.jvp(f, (x,), (factor,))[1])(x),
        "grad of vmap": lambda f: jax.grad(lambda xs: jax.vmap(f)(xs).sum())(np.stack([x, factor])),
        "vmap of grad": lambda f: jax.vmap(jax.grad(f))(np.stack([x, factor])),
    }
    for name, transform in transforms.items():
        found, expected = (
            transform(jax.jit(lambda x, f=f: (f(x, factor, None) ** 2).sum())) for f in (function, stock)
        )
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-6, err_msg=name)
    assert used[0] == [True, False, False]
