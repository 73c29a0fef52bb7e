"""Sharing a kernel's items among the calling thread and those of XLA's pool.

Each thread has a range of the items, so that it meets the same part of the data in layer after layer. Having finished,
it takes items from the other ranges. The caller therefore never waits for a thread to start, only for items under way.

Waking a thread takes longer than a small kernel does, so a helper that is done watches a mailbox for a moment, in which
the next call can leave it a job.
"""

import ctypes
import sys
from ctypes import c_int64
from functools import cache

from runner.lowering.cpu import ffi
from runner.lowering.cpu.code import Code
from runner.lowering.cpu.ffi import call, read, write
from runner.lowering.cpu.processor import Cpu
from runner.lowering.cpu.values import Index, Int

# One call of a kernel. A helper may start after the call has returned, so it is on the heap: the last holder frees it.
_Job = ffi.struct(**dict.fromkeys(("frame", "work", "items", "threads", "scratch", "done", "holders"), c_int64))
_Range = ffi.struct(taken=c_int64, job=c_int64, thread=c_int64)  # One for each thread follows the job.
_SPACING = 128  # Bytes between the structs and mailboxes, so that no two share a cache line.
_KEPT_SCRATCH = 2**21  # Bytes.
_SPINS = 2000  # About 40 microseconds. Then a helper goes back to the pool, and a waiting caller offers its core.
_KEY = c_int64()
_MAILBOXES, _CLOSED, _OPEN = 256, 0, 1  # Otherwise a mailbox holds the address of a range.


@cache
def system_symbols() -> dict[str, int]:
    """What the launcher needs from the operating system: functions, and a key for a pointer of each thread's own."""
    if sys.platform == "win32":
        c, system = ctypes.cdll.msvcrt, ctypes.windll.kernel32
        key = system.FlsAlloc(c.free)
        others = {"yield": system.SwitchToThread, "get": system.FlsGetValue, "set": system.FlsSetValue}
    else:
        c, made = ctypes.CDLL(None), ctypes.c_ulong()
        c.pthread_key_create(ctypes.byref(made), c.free)
        key, others = made.value, {"yield": c.sched_yield, "get": c.pthread_getspecific, "set": c.pthread_setspecific}
    functions = {"allocate": c.calloc, "free": c.free, **others}
    addresses = {name: ctypes.cast(function, ctypes.c_void_p).value or 0 for name, function in functions.items()}
    _KEY.value = key
    return {f"convrunner_{name}": value for name, value in (addresses | {"key": ctypes.addressof(_KEY)}).items()}


def functions(cpu: Cpu) -> dict[str, Code]:
    """`convrunner_launch(frame, work, items)` calls `work(frame, scratch, item, previous)` once for each item.

    `previous` is the item that the thread did last, or -1.
    """
    written = {"convrunner_launch": Code(cpu, 3), "convrunner_help": Code(cpu, 1)}
    _launch(*written["convrunner_launch"].arguments)
    _help(*written["convrunner_help"].arguments)
    return written


def _add(address: Int, amount: Index) -> Int:
    """Atomically. Returns the value before."""
    code = address.code
    return address.made_by(f"atomicrmw add {code.pointer(address, 'int64')}, {code.integer(amount)} acq_rel")


def _watch(address: Int) -> Int:
    """Read a value that another thread will change, after a pause that spares the core's other thread."""
    code = address.code
    is_x86 = code.cpu.processor.triple.startswith("x86")
    code.intrinsic(*(("x86.sse2.pause", "void") if is_x86 else ("aarch64.isb", "void", "i32 15")))
    return address.made_by(f"load atomic i64, {code.pointer(address, 'int64')} acquire, align {ffi.WORD}")


def _replace(address: Int, expected: Index, new: Index) -> Int:
    """Atomically, if the value is as expected. Returns the value before."""
    code = address.code
    operands = f"{code.pointer(address, 'int64')}, {code.integer(expected)}, {code.integer(new)}"
    return address.made_by(f"extractvalue {{i64, i1}} {code.assign(f'cmpxchg {operands} acq_rel acquire')}, 0")


def _mailbox(thread: Int) -> Int:
    size = _MAILBOXES * _SPACING
    thread.code.declarations["mailboxes"] = f"@mailboxes = internal global [{size} x i8] zeroinitializer, align 64"
    return ffi.address_of(thread.code, "mailboxes") + thread % _MAILBOXES * _SPACING


def _scratch(buffer: Int, thread: Index) -> Int:
    """`buffer` is the kernel's last result, with a row for each thread.

    XLA puts it wherever there is room, often in another core's cache. So each thread keeps some memory of its own.
    """
    code, size = buffer.code, buffer.code.pointer(read(buffer, ffi.Buffer.dims), "int64")[1]
    code.declarations["convrunner_key"] = "@convrunner_key = external global i64"
    key = code.pointer(ffi.address_of(code, "convrunner_key"), "int64")[0]
    own = code.variable(call(code, "convrunner_get", key))
    with code.when(own.value.equals(0)):
        own.value = call(code, "convrunner_allocate", 1, _KEPT_SCRATCH)
        call(code, "convrunner_set", key, own.value)
    return code.where(
        own.value.equals(0) | (size > _KEPT_SCRATCH), read(buffer, ffi.Buffer.data) + size * thread, own.value
    )


def _launch(frame: Int, work: Int, items: Int) -> None:
    code = frame.code
    is_call = read(frame, ffi.CallFrame.extension_start).equals(0)
    with code.when(~is_call):
        ffi.describe_handler(frame)
    with code.when(is_call):
        scratch = ffi.result(frame, read(frame + ffi.CallFrame.rets.offset, ffi.Rets.size) - 1)
        threads, job = code.pointer(read(scratch, ffi.Buffer.dims), "int64")[0], code.variable(0)
        with code.when(threads > 1):
            job.value = call(code, "convrunner_allocate", threads + 1, _SPACING)
        with code.when(job.value.equals(0)):
            own = _scratch(scratch, 0)
            with code.loop(items) as item:
                call(code, work, frame, own, item, item - 1)
        with code.when(~job.value.equals(0)):
            facts = {"frame": frame, "work": work, "items": items, "scratch": scratch}
            for field, value in (facts | {"threads": threads, "holders": threads}).items():
                write(job.value, getattr(_Job, field), value)
            _lead(job.value, frame, items, threads)


def _lead(job: Int, frame: Int, items: Int, threads: Int) -> None:
    code = job.code
    task = {"ctx": read(frame, ffi.CallFrame.ctx), "task": ffi.address_of(code, "convrunner_help")}
    with code.loop(1, threads) as thread:
        own = _range(job, thread)
        write(own, _Range.job, job)
        write(own, _Range.thread, thread)
        with code.when(~_replace(_mailbox(thread), _OPEN, own).equals(_OPEN)):
            error = ffi.call_api(frame, ffi.Api.ThreadPool_Schedule, ffi.ThreadPool_Schedule_Args, data=own, **task)
            with code.when(~error.equals(0)):  # There is no pool, so that range is left to the others.
                ffi.call_api(frame, ffi.Api.Error_Destroy, ffi.Error_Destroy_Args, error=error)
                _leave(job)
    _take_items(job, code.integer(0))
    spins = code.variable(0)
    with code.repeat() as again:
        again.value = _watch(job + _Job.done.offset) < items
        spins.value += 1
        with code.when(spins.value > _SPINS):
            call(code, "convrunner_yield")
    _leave(job)


def _help(first_range: Int) -> None:
    code, own, thread = first_range.code, first_range.code.variable(first_range), read(first_range, _Range.thread)
    with code.repeat() as has_job:
        job, mailbox, spins = read(own.value, _Range.job), _mailbox(thread), code.variable(0)
        _take_items(job, read(own.value, _Range.thread))
        _leave(job)
        with code.when(_replace(mailbox, _CLOSED, _OPEN).equals(_CLOSED)):
            with code.repeat() as again:
                spins.value += 1
                again.value = _watch(mailbox).equals(_OPEN) & (spins.value < _SPINS)
            own.value = _replace(mailbox, _OPEN, _CLOSED)
            has_job.value = ~own.value.equals(_OPEN)
            with code.when(has_job.value):
                _replace(mailbox, own.value, _CLOSED)


def _range(job: Int, thread: Int) -> Int:
    return job + (thread + 1) * _SPACING


def _take_items(job: Int, thread: Int) -> None:
    code = job.code
    frame, work, items, threads = (read(job, field) for field in (_Job.frame, _Job.work, _Job.items, _Job.threads))
    done, previous, scratch = code.variable(0), code.variable(-1), code.variable(0)
    with code.loop(threads) as turn, code.repeat() as again:
        owner = (thread + turn) % threads
        item = items * owner // threads + _add(_range(job, owner) + _Range.taken.offset, 1)
        again.value = item < items * (owner + 1) // threads
        with code.when(again.value):
            with code.when(done.value.equals(0)):  # Only with an item in hand is the call sure not to have returned.
                scratch.value = _scratch(read(job, _Job.scratch), thread)
            call(code, work, frame, scratch.value, item, previous.value)
            done.value, previous.value = done.value + 1, item
    _add(job + _Job.done.offset, done.value)


def _leave(job: Int) -> None:
    with job.code.when(_add(job + _Job.holders.offset, -1).equals(1)):
        call(job.code, "convrunner_free", job)
