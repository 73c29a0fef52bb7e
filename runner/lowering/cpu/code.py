"""Writing one function of LLVM code: constants, variables, loops, branches and scratch memory."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np

from runner.lowering.cpu.processor import Cpu
from runner.lowering.cpu.values import Bool, Index, Int, Pointer, Value, Vector, float_literal, llvm_type

CACHE_LINE = 64  # Bytes.


def ceil_div(total: Any, part: Any) -> Any:
    return (total + (part - 1)) // part


class Variable:
    """A value that loops and branches may change. LLVM keeps it in a register."""

    def __init__(self, initial: Value) -> None:
        self._code, self._like = initial.code, initial
        self._slot = self._code.assign(f"alloca {initial.type}", at_entry=True)
        self.value = initial

    @property
    def value(self) -> Any:
        return self._like.made_by(f"load {self._like.type}, ptr {self._slot}")

    @value.setter
    def value(self, value: Value) -> None:
        self._code.emit(f"store {value}, ptr {self._slot}")


class Code:
    """A function that takes and returns 64-bit integers, which may be addresses."""

    def __init__(self, cpu: Cpu, arguments: int) -> None:
        self._compute_on(cpu)
        self.arguments = [Int(self, "i64", f"%argument{place}") for place in range(arguments)]
        self.declarations: dict[str, str] = {}
        self.scratch_start = self.integer(0)  # Its address, set by whoever provides the memory.
        self.previous_item = self.integer(-1)  # The one that last used this scratch, in the same call of the kernel.
        self.scratch_bytes = 0
        self._numbers = count()
        self._entry: list[str] = []
        self._body: list[str] = []

    def _compute_on(self, cpu: Cpu) -> None:
        self.cpu, self.lanes = cpu, cpu.lanes
        self.vector_type = f"<{cpu.lanes} x {llvm_type(cpu.dtype)}>"
        self.vector_suffix = f"v{cpu.lanes}f{8 * cpu.dtype.itemsize}"

    def in_float64(self) -> "Code":
        """Writes to the same function, with vectors of float64. Scratch memory still comes from the original."""
        twin = copy(self)
        twin._compute_on(replace(self.cpu, dtype=np.dtype("float64")))
        return twin

    def definition(self, name: str) -> str:
        # Without a least width, LLVM splits 512-bit vectors in two on processors that it thinks prefer that.
        header = f'define i64 @{name}({", ".join(map(str, self.arguments))}) nounwind "min-legal-vector-width"="512" {{'
        return "\n".join([header, *self._entry, *self._body, "ret i64 0", "}"])

    def emit(self, instruction: str) -> None:
        self._body.append(instruction)

    def assign(self, instruction: str, *, at_entry: bool = False) -> str:
        """Write an instruction, and return the name of its result."""
        name = f"%v{next(self._numbers)}"
        (self._entry if at_entry else self._body).append(f"{name} = {instruction}")
        return name

    def intrinsic(self, name: str, returns: str, *operands: Value | str) -> str:
        types = ", ".join(each.type if isinstance(each, Value) else each.rpartition(" ")[0] for each in operands)
        self.declarations[f"llvm.{name}"] = f"declare {returns} @llvm.{name}({types})"
        call = f"call {returns} @llvm.{name}({', '.join(map(str, operands))})"
        if returns != "void":
            return self.assign(call)
        self.emit(call)
        return ""

    def integer(self, value: Index) -> Int:
        return value if isinstance(value, Int) else Int(self, "i64", str(int(value)))

    def vector(self, value: Vector | float) -> Vector:
        if isinstance(value, Vector):
            return value
        element = f"{llvm_type(self.cpu.dtype)} {float_literal(value, self.cpu.dtype)}"
        return Vector(self, self.vector_type, f"splat ({element})")

    def pointer(self, address: Int, dtype: Any) -> Pointer:
        return Pointer(self, "ptr", self.assign(f"inttoptr {address} to ptr"), np.dtype(dtype))

    def splat(self, scalar: Value) -> Vector:
        """A float or an Int in every lane."""
        if isinstance(scalar, Int):
            element = llvm_type(self.cpu.dtype)
            scalar = Value(self, element, self.assign(f"sitofp {scalar} to {element}"))
        first = self.vector(0).made_by(f"insertelement {self.vector_type} poison, {scalar}, i32 0")
        return first.shuffle(first, [0] * self.lanes)

    def lane_numbers(self, lanes: Sequence[int]) -> str:
        return f"<{len(lanes)} x i32> <{', '.join(f'i32 {lane}' for lane in lanes)}>"

    def first_lanes(self, lanes: "Index | None") -> Bool | None:
        """True in the first `lanes` lanes, which may be more than there are or fewer than none. None stands for all."""
        if lanes is None or (not isinstance(lanes, Int) and lanes >= self.lanes):
            return None
        words, bound = f"<{self.lanes} x i32>", self.integer(self.maximum(self.minimum(lanes, self.lanes), 0))
        first = self.assign(f"insertelement {words} poison, i32 {self.assign(f'trunc {bound} to i32')}, i32 0")
        bounds = self.assign(f"shufflevector {words} {first}, {words} poison, {words} zeroinitializer")
        mask = self.assign(f"icmp slt {self.lane_numbers(range(self.lanes))}, {bounds}")
        return Bool(self, f"<{self.lanes} x i1>", mask)

    def where(self, condition: Bool | bool, yes: Any, no: Any) -> Any:
        """Chooses between two integers, pointers or vectors, with no branch."""
        if not isinstance(condition, Bool):
            return yes if condition else no
        if condition.type != "i1" or isinstance(yes, Vector) or isinstance(no, Vector):
            yes, no = self.vector(yes), self.vector(no)
        elif not isinstance(yes, Pointer):
            yes, no = self.integer(yes), self.integer(no)
        return yes.made_by(f"select {condition}, {yes}, {no}")

    def minimum(self, a: Index, b: Index) -> Any:
        return self.where(a < b, a, b)

    def maximum(self, a: Index, b: Index) -> Any:
        return self.where(a < b, b, a)

    def variable(self, initial: Value | float) -> Variable:
        """A Python float starts a vector, and an int an integer."""
        if isinstance(initial, Value):
            return Variable(initial)
        return Variable(self.vector(initial) if isinstance(initial, float) else self.integer(initial))

    def scratch(self, length: int, dtype: Any = None) -> Pointer:
        """Memory of this thread's own, aligned to a cache line. It holds what `previous_item` left, or anything."""
        dtype = np.dtype(self.cpu.dtype if dtype is None else dtype)
        start = self.scratch_bytes
        self.scratch_bytes += ceil_div(length * dtype.itemsize, CACHE_LINE) * CACHE_LINE
        return self.pointer(self.scratch_start + start, dtype)

    def constants(self, array: np.ndarray) -> Pointer:
        """A table that is part of the code. Floats take the kernel's type, and integers become int64."""
        array = array.astype(self.cpu.dtype if array.dtype.kind == "f" else np.int64)
        name, content = f"table{len(self.declarations)}", array.tobytes()
        data = 'c"\\' + content.hex("\\") + '"' if any(content) else "zeroinitializer"
        self.declarations[name] = f"@{name} = private constant [{len(content)} x i8] {data}, align {CACHE_LINE}"
        return Pointer(self, "ptr", f"@{name}", array.dtype)

    @contextmanager
    def when(self, condition: Bool | bool) -> Iterator[None]:
        """What is written inside runs only if `condition` holds. Results come out through variables or memory."""
        inside, after = self._label(), self._label()
        test = condition if isinstance(condition, Bool) else f"i1 {str(condition).lower()}"
        self.emit(f"br {test}, label %{inside}, label %{after}\n{inside}:")
        yield
        self.emit(f"br label %{after}\n{after}:")

    @contextmanager
    def repeat(self) -> Iterator[Variable]:
        """Runs what is written inside once, and again for as long as it sets the yielded variable to true."""
        start, after = self._label(), self._label()
        self.emit(f"br label %{start}\n{start}:")
        again = Variable(Bool(self, "i1", "false"))
        yield again
        self.emit(f"br {again.value}, label %{start}, label %{after}\n{after}:")

    @contextmanager
    def loop(self, start: Index, stop: "Index | None" = None, step: int = 1) -> Iterator[Any]:
        """Like `for index in range(...)`. A loop that is known to run once yields a Python int."""
        start, stop = (0, start) if stop is None else (start, stop)
        if not (isinstance(start, Int) or isinstance(stop, Int)) and 0 < stop - start <= step:
            yield start
            return
        index = Variable(self.integer(start))
        with self.when(start < stop), self.repeat() as again:
            current = index.value
            yield current
            index.value = following = current + step
            again.value = following < stop

    def _label(self) -> str:
        return f"block{next(self._numbers)}"
