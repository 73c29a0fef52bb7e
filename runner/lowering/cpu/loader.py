"""From LLVM code to machine code in this process, by way of the compile cache."""

import ctypes
import hashlib
import threading
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import jax
import numpy as np

from runner import program_cache
from runner.lowering.cpu import threads
from runner.lowering.cpu.code import Code
from runner.lowering.cpu.processor import Cpu, Processor

_lock = threading.Lock()
_engines: dict[str, Any] = {}  # By name. Each owns machine code that XLA may call until the process ends.


def module_text(functions: Mapping[str, Code]) -> str:
    declarations = {name: text for code in functions.values() for name, text in code.declarations.items()}
    external = [text for name, text in declarations.items() if name not in functions]
    return "\n".join([*external, *(code.definition(name) for name, code in functions.items())])


def register(text: str, cpu: Cpu) -> str:
    """Make a module's `handler` callable from JAX, and return the name to call it by.

    The name is a hash of the code, so equal kernels share it, and a compiled program says exactly what it calls.
    """
    from llvmlite import binding as llvm

    name = _name(text, cpu.processor)
    with _lock:
        if not _engines:
            for symbol, location in threads.system_symbols().items():
                llvm.add_symbol(symbol, location)
            launcher = module_text(threads.functions(replace(cpu, dtype=np.dtype("float32"))))
            engine = _load(_name(launcher, cpu.processor), launcher, cpu)
            llvm.add_symbol("convrunner_launch", engine.get_function_address("convrunner_launch"))
        if name not in _engines:
            _load(name, text, cpu)
            handler = jax.ffi.pycapsule(ctypes.c_void_p(address(name, "handler")))
            jax.ffi.register_ffi_target(name, handler, platform="cpu")
    return name


def address(name: str, function: str) -> int:
    return int(_engines[name].get_function_address(function))


def object_code(text: str, processor: Processor) -> bytes:
    from llvmlite import binding as llvm

    machine, module = _machine(processor), llvm.parse_assembly(text)
    module.triple, module.data_layout = processor.triple, str(machine.target_data)
    # The loops are already as they should be, so the one pass needed is the one that puts variables in registers.
    passes = llvm.create_new_module_pass_manager()
    passes.add_verifier()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return bytes(machine.emit_object(module))


def _name(text: str, processor: Processor) -> str:
    from llvmlite import __version__ as version

    return "convrunner_" + hashlib.sha256(repr((text, processor, version)).encode()).hexdigest()[:32]


def _new_machine(processor: Processor) -> Any:
    from llvmlite import binding as llvm

    target = llvm.Target.from_triple(processor.triple)
    return target.create_target_machine(processor.model, processor.features, opt=2, jit=True)


_machine = cache(_new_machine)


def _load(name: str, text: str, cpu: Cpu) -> Any:
    from llvmlite import binding as llvm

    content = program_cache.load(name) if cpu.cache else None
    if content is None:
        content = object_code(text, cpu.processor)
        if cpu.cache:
            program_cache.store(name, content, evict=False)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _new_machine(cpu.processor))
    engine.add_object_file(llvm.ObjectFileRef.from_data(content))
    engine.finalize_object()
    _engines[name] = engine
    return engine
