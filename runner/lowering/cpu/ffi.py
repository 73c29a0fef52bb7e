"""The parts of XLA's foreign function interface that kernels use, as in `xla/ffi/api/c_api.h`.

Each struct is described up to its last field of interest; later versions only append. Generated code reaches a field
through `read` and `write`.
"""

import ctypes
from collections.abc import Sequence
from ctypes import c_int, c_int64, c_size_t, c_void_p
from typing import Any

import numpy as np

from runner.lowering.cpu.code import Code
from runner.lowering.cpu.values import Index, Int

API_VERSION = 0, 3
WORD = 8  # The bytes of an address.


def struct(**fields: Any) -> Any:
    return type("Struct", (ctypes.Structure,), {"_fields_": list(fields.items())})


def _extensible(**fields: Any) -> Any:
    return struct(struct_size=c_size_t, extension_start=c_void_p, **fields)


Api_Version = _extensible(major_version=c_int, minor_version=c_int)
Extension_Base = struct(struct_size=c_size_t, type=c_int, next=c_void_p)
Metadata = struct(struct_size=c_size_t, api_version=Api_Version, traits=ctypes.c_uint32)
Metadata_Extension = struct(extension_base=Extension_Base, metadata=c_void_p)
Buffer = _extensible(dtype=c_int, data=c_void_p, rank=c_int64, dims=c_void_p)
Args = _extensible(size=c_int64, types=c_void_p, args=c_void_p)
Rets = _extensible(size=c_int64, types=c_void_p, rets=c_void_p)
CallFrame = _extensible(api=c_void_p, ctx=c_void_p, stage=c_int, args=Args, rets=Rets)
Error_Destroy_Args = _extensible(error=c_void_p)
ThreadPool_Schedule_Args = _extensible(ctx=c_void_p, task=c_void_p, data=c_void_p)
_FUNCTIONS = (
    *("Error_Create", "Error_GetMessage", "Error_Destroy", "Handler_Register", "Stream_Get", "Type_Register"),
    *("ExecutionContext_Get", "State_Set", "State_Get", "DeviceMemory_Allocate", "DeviceMemory_Free"),
    "ThreadPool_Schedule",
)
Api = _extensible(api_version=Api_Version, internal_api=c_void_p, **dict.fromkeys(_FUNCTIONS, c_void_p))


def read(address: Int, field: Any) -> Int:
    """A 64-bit field of the struct at `address`."""
    return address.code.pointer(address + field.offset, "int64")[0]


def write(address: Int, field: Any, value: Index) -> None:
    code, at = address.code, address.code.pointer(address + field.offset, "int64")
    code.emit(f"store i{8 * field.size} {code.integer(value).name}, {at}")


def call(code: Code, function: Int | str, *arguments: Index) -> Int:
    """Call a function by address, or by name. Its arguments and result are integers or addresses."""
    if isinstance(function, str):
        code.declarations[function] = f"declare i64 @{function}({', '.join('i64' for _ in arguments)})"
    callee = f"@{function}" if isinstance(function, str) else code.pointer(function, "int64").name
    return code.integer(0).made_by(f"call i64 {callee}({', '.join(str(code.integer(each)) for each in arguments)})")


def address_of(code: Code, function: str) -> Int:
    return code.integer(0).made_by(f"ptrtoint ptr @{function} to i64")


def call_api(frame: Int, function: Any, struct: Any, **fields: Index) -> Int:
    """Call one of XLA's functions, which all take a struct. The result is the address of an error, or 0."""
    code, size = frame.code, ctypes.sizeof(struct)
    slot = code.assign(f"alloca [{size} x i8], align {WORD}", at_entry=True)
    arguments = frame.made_by(f"ptrtoint ptr {slot} to i64")
    for name, value in {"struct_size": size, "extension_start": 0, **fields}.items():
        write(arguments, getattr(struct, name), value)
    return call(code, read(read(frame, CallFrame.api), function), arguments)


def argument(frame: Int, place: Index) -> Int:
    """The address of an argument's Buffer."""
    return frame.code.pointer(read(frame + CallFrame.args.offset, Args.args), "int64")[place]


def result(frame: Int, place: Index) -> Int:
    return frame.code.pointer(read(frame + CallFrame.rets.offset, Rets.rets), "int64")[place]


def describe_handler(frame: Int) -> None:
    """Answer the call that XLA makes on registration, to ask which interface a handler speaks."""
    metadata = read(read(frame, CallFrame.extension_start), Metadata_Extension.metadata)
    write(metadata + Metadata.api_version.offset, Api_Version.major_version, API_VERSION[0])
    write(metadata + Metadata.api_version.offset, Api_Version.minor_version, API_VERSION[1])
    write(metadata, Metadata.traits, 0)


def call_with_arrays(function: int, arguments: Sequence[np.ndarray], results: Sequence[np.ndarray], *more: int) -> None:
    """Call the function at an address as XLA would, with a frame that describes NumPy arrays."""
    arrays = [*arguments, *results]
    shapes = [np.array(array.shape, np.int64) for array in arrays]
    buffers = [Buffer(data=a.ctypes.data, dims=shape.ctypes.data) for a, shape in zip(arrays, shapes, strict=True)]
    addresses = np.array([ctypes.addressof(buffer) for buffer in buffers], np.uint64)
    frame = CallFrame(
        args=Args(size=len(arguments), args=addresses.ctypes.data),
        rets=Rets(size=len(results), rets=addresses[len(arguments) :].ctypes.data),
    )
    ctypes.CFUNCTYPE(c_int64, *[c_int64] * (1 + len(more)))(function)(ctypes.addressof(frame), *more)
