"""Sharing a kernel's items among the calling thread and those of XLA's pool.

Each thread has a range of the items, so that it meets the same part of the data in layer after layer. Having finished,
it takes items from the other ranges. The caller therefore never waits for a thread to start, only for items under way.

Waking a thread takes longer than a small kernel does, so a helper that is done watches a mailbox for a moment, in which
the next call can leave it a job.
"""

import ctypes
from ctypes import c_int64

from runner.lowering.cpu import ffi
from runner.lowering.cpu.code import Code
from runner.lowering.cpu.ffi import call, read, write
from runner.lowering.cpu.processor import Cpu
from runner.lowering.cpu.values import Index, Int

# One call of a kernel. A helper may start after the call has returned, so it is on the heap: the last holder frees it.
_Job = ffi.struct(**dict.fromkeys(("frame", "work", "items", "threads", "joined", "done", "holders"), c_int64))
_COUNTER_BYTES = 128  # After the job comes a counter for each range, far enough apart not to share a cache line.
_SPINS = 2000  # About 40 microseconds. Then a helper goes back to the pool, and a waiting caller offers its core.
_MAILBOXES, _CLOSED, _OPEN = 256, 0, 1  # Otherwise a mailbox holds the address of a job.


def system_functions() -> dict[str, int]:
    """The addresses of what `launch` needs from the operating system."""
    windows = getattr(ctypes, "windll", None)
    library = ctypes.cdll.msvcrt if windows else ctypes.CDLL(None)
    give_way = windows.kernel32.SwitchToThread if windows else library.sched_yield
    functions = {"convrunner_allocate": library.calloc, "convrunner_free": library.free, "convrunner_yield": give_way}
    return {name: ctypes.cast(function, ctypes.c_void_p).value or 0 for name, function in functions.items()}


def functions(cpu: Cpu) -> dict[str, Code]:
    """`convrunner_launch(frame, work, items)` calls `work(frame, thread, item, previous)` once for each item.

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
    size = _MAILBOXES * _COUNTER_BYTES
    thread.code.declarations["mailboxes"] = f"@mailboxes = internal global [{size} x i8] zeroinitializer, align 64"
    return ffi.address_of(thread.code, "mailboxes") + thread % _MAILBOXES * _COUNTER_BYTES


def _launch(frame: Int, work: Int, items: Int) -> None:
    code = frame.code
    is_call = read(frame, ffi.CallFrame.extension_start).equals(0)
    with code.when(~is_call):
        ffi.describe_handler(frame)
    with code.when(is_call):
        # The last result is scratch memory, with a row for each thread.
        scratch = ffi.result(frame, read(frame + ffi.CallFrame.rets.offset, ffi.Rets.size) - 1)
        threads, job = code.pointer(read(scratch, ffi.Buffer.dims), "int64")[0], code.variable(0)
        with code.when(threads > 1):
            job.value = call(code, "convrunner_allocate", threads + 1, _COUNTER_BYTES)
        with code.when(job.value.equals(0)), code.loop(items) as item:
            call(code, work, frame, 0, item, item - 1)
        with code.when(~job.value.equals(0)):
            for field, value in {"frame": frame, "work": work, "items": items, "threads": threads}.items():
                write(job.value, getattr(_Job, field), value)
            _lead(job.value, frame, items, threads)


def _lead(job: Int, frame: Int, items: Int, threads: Int) -> None:
    code = job.code
    write(job, _Job.holders, threads)
    task = {"ctx": read(frame, ffi.CallFrame.ctx), "task": ffi.address_of(code, "convrunner_help"), "data": job}
    with code.loop(1, threads) as thread, code.when(~_replace(_mailbox(thread), _OPEN, job).equals(_OPEN)):
        error = ffi.call_api(frame, ffi.Api.ThreadPool_Schedule, ffi.ThreadPool_Schedule_Args, **task)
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


def _help(first_job: Int) -> None:
    code, job = first_job.code, first_job.code.variable(first_job)
    with code.repeat() as has_job:
        thread = _add(job.value + _Job.joined.offset, 1) + 1
        _take_items(job.value, thread)
        _leave(job.value)
        mailbox, spins = _mailbox(thread), code.variable(0)
        with code.when(_replace(mailbox, _CLOSED, _OPEN).equals(_CLOSED)):
            with code.repeat() as again:
                spins.value += 1
                again.value = _watch(mailbox).equals(_OPEN) & (spins.value < _SPINS)
            job.value = _replace(mailbox, _OPEN, _CLOSED)
            has_job.value = ~job.value.equals(_OPEN)
            with code.when(has_job.value):
                _replace(mailbox, job.value, _CLOSED)


def _take_items(job: Int, thread: Int) -> None:
    code = job.code
    frame, work, items, threads = (read(job, field) for field in (_Job.frame, _Job.work, _Job.items, _Job.threads))
    done, previous = code.variable(0), code.variable(-1)
    with code.loop(threads) as turn, code.repeat() as again:
        owner = (thread + turn) % threads
        item = items * owner // threads + _add(job + (owner + 1) * _COUNTER_BYTES, 1)
        again.value = item < items * (owner + 1) // threads
        with code.when(again.value):
            call(code, work, frame, thread, item, previous.value)
            done.value, previous.value = done.value + 1, item
    _add(job + _Job.done.offset, done.value)


def _leave(job: Int) -> None:
    with job.code.when(_add(job + _Job.holders.offset, -1).equals(1)):
        call(job.code, "convrunner_free", job)
