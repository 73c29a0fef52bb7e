"""Values in generated code. Each Python operator on one writes an LLVM instruction."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import numpy as np

if TYPE_CHECKING:
    from runner.lowering.cpu.code import Code

Index: TypeAlias = "Int | int"  # Known when the kernel runs, or already when it is written.


def llvm_type(dtype: np.dtype) -> str:
    return {4: "float", 8: "double"}[dtype.itemsize] if dtype.kind == "f" else f"i{8 * dtype.itemsize}"


def float_literal(number: float, dtype: np.dtype) -> str:
    """LLVM spells every float as the bits of a double."""
    with np.errstate(over="ignore"):
        return "0x" + struct.pack(">d", dtype.type(number)).hex()


@dataclass(frozen=True, eq=False)
class Value:
    code: "Code"
    type: str
    name: str

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("a generated value is not known yet; use code.when or code.where")

    def made_by(self, instruction: str) -> Self:
        """The result of an instruction that gives this type."""
        return replace(self, name=self.code.assign(instruction))


class Bool(Value):
    """One truth value, or one for each lane."""

    def __and__(self, other: "Bool | bool") -> "Bool":
        return self.made_by(f"and {self}, {other.name if isinstance(other, Bool) else str(other).lower()}")

    def __or__(self, other: "Bool") -> "Bool":
        return self.made_by(f"or {self}, {other.name}")

    def __invert__(self) -> "Bool":
        return self.made_by(f"icmp eq {self}, zeroinitializer")

    def any(self) -> "Bool":
        """Whether any lane is true."""
        return Bool(self.code, "i1", self.code.intrinsic(f"vector.reduce.or.v{self.code.lanes}i1", "i1", self))

    __rand__ = __and__


class Int(Value):
    """A 64-bit integer. `//` and `%` are for values that are not negative."""

    def _with(self, operation: str, other: Index, neutral: int | None = None) -> "Int":
        if not isinstance(other, Int) and other == neutral:
            return self
        return self.made_by(f"{operation} {self}, {self.code.integer(other).name}")

    def _compare(self, predicate: str, other: Index) -> Bool:
        return Bool(self.code, "i1", self._with(f"icmp {predicate}", other).name)

    def __add__(self, other: Index) -> "Int":
        return self._with("add", other, 0)

    def __sub__(self, other: Index) -> "Int":
        return self._with("sub", other, 0)

    def __rsub__(self, other: int) -> "Int":
        return self.code.integer(other) - self

    def __mul__(self, other: Index) -> "Int":
        return self._with("mul", other, 1)

    def __floordiv__(self, other: Index) -> "Int":
        return self._with("udiv", other, 1)

    def __mod__(self, other: Index) -> "Int":
        return self._with("urem", other)

    def __lt__(self, other: Index) -> Bool:
        return self._compare("slt", other)

    def __ge__(self, other: Index) -> Bool:
        return self._compare("sge", other)

    def __gt__(self, other: Index) -> Bool:
        return self._compare("sgt", other)

    def equals(self, other: Index) -> Bool:
        return self._compare("eq", other)

    def within(self, length: Index) -> Bool:
        """0 <= self < length."""
        return self._compare("ult", length)

    __radd__, __rmul__ = __add__, __mul__


class Vector(Value):
    """A register of floats. Nothing is reordered or contracted, so results repeat. Comparing with NaN gives false."""

    def _with(self, operation: str, other: "Vector | float") -> "Vector":
        return self.made_by(f"{operation} {self}, {self.code.vector(other).name}")

    def _compare(self, predicate: str, other: "Vector | float") -> Bool:
        return Bool(self.code, f"<{self.code.lanes} x i1>", self._with(f"fcmp {predicate}", other).name)

    def _intrinsic(self, name: str, *others: Any) -> "Vector":
        operands = (self, *map(self.code.vector, others))
        return replace(self, name=self.code.intrinsic(f"{name}.{self.code.vector_suffix}", self.type, *operands))

    def __add__(self, other: "Vector | float") -> "Vector":
        return self._with("fadd", other)

    def __sub__(self, other: "Vector | float") -> "Vector":
        return self._with("fsub", other)

    def __rsub__(self, other: float) -> "Vector":
        return self.code.vector(other) - self

    def __mul__(self, other: "Vector | float") -> "Vector":
        return self._with("fmul", other)

    def __truediv__(self, other: "Vector | float") -> "Vector":
        return self._with("fdiv", other)

    def __rtruediv__(self, other: float) -> "Vector":
        return self.code.vector(other) / self

    def __neg__(self) -> "Vector":
        return self.made_by(f"fneg {self}")

    def __abs__(self) -> "Vector":
        return self._intrinsic("fabs")

    def __lt__(self, other: "Vector | float") -> Bool:
        return self._compare("olt", other)

    def __le__(self, other: "Vector | float") -> Bool:
        return self._compare("ole", other)

    def __gt__(self, other: "Vector | float") -> Bool:
        return self._compare("ogt", other)

    def __ge__(self, other: "Vector | float") -> Bool:
        return self._compare("oge", other)

    __radd__, __rmul__ = __add__, __mul__

    def equals(self, other: "Vector | float") -> Bool:
        return self._compare("oeq", other)

    def is_nan(self) -> Bool:
        return self._compare("uno", self)

    def fma(self, factor: "Vector | float", addend: "Vector | float") -> "Vector":
        """self * factor + addend, rounded once."""
        return self._intrinsic("fma", factor, addend)

    def sqrt(self) -> "Vector":
        return self._intrinsic("sqrt")

    def at_least(self, bound: "Vector | float") -> "Vector":
        """The larger of the two, in one instruction. It keeps a NaN of its own, but not one in `bound`."""
        return self.code.where(self < bound, bound, self)

    def at_most(self, bound: "Vector | float") -> "Vector":
        return self.code.where(self > bound, bound, self)

    def maximum(self, other: "Vector") -> "Vector":
        """The larger of the two, or NaN if either is."""
        return self.code.where(other.is_nan(), other, self.at_least(other))

    def largest_lane(self) -> "Vector":
        """The largest of the lanes, or NaN if one is, in every lane."""
        largest, lanes = self, self.code.lanes
        for level in range(lanes.bit_length() - 1):
            largest = largest.maximum(largest.shuffle(largest, [lane ^ (1 << level) for lane in range(lanes)]))
        return largest

    def shuffle(self, other: "Vector", lanes: Sequence[int]) -> "Vector":
        """The given lanes of this vector followed by `other`."""
        return self.made_by(f"shufflevector {self}, {other}, {self.code.lane_numbers(lanes)}")


@dataclass(frozen=True, eq=False)
class Pointer(Value):
    """Offsets count elements. Where `lanes` is given, only the first so many are touched, and the rest load as 0.

    Vectors are converted to and from elements that are unsigned integers or narrower floats.
    """

    dtype: np.dtype

    def __add__(self, offset: Index) -> "Pointer":
        if not isinstance(offset, Int) and offset == 0:
            return self
        return self.made_by(f"getelementptr {llvm_type(self.dtype)}, {self}, {self.code.integer(offset)}")

    def __getitem__(self, offset: Index) -> Int:
        """An element of an array of int64, or of unsigned integers."""
        element = llvm_type(self.dtype)
        name = self.code.assign(f"load {element}, {self + offset}")
        return Int(self.code, "i64", name if element == "i64" else self.code.assign(f"zext {element} {name} to i64"))

    def __setitem__(self, offset: Index, value: Index) -> None:
        self.code.emit(f"store {self.code.integer(value)}, {self + offset}")

    def broadcast(self, offset: Index = 0, count: int = 1) -> Vector:
        """One element in every lane, or `count` elements over and over."""
        code, element = self.code, llvm_type(self.dtype)
        if count == 1:
            return code.splat(Value(code, element, code.assign(f"load {element}, {self + offset}")))
        short = f"<{count} x {element}>"
        loaded, lanes = code.assign(f"load {short}, {self + offset}, align 1"), [n % count for n in range(code.lanes)]
        return code.vector(0).made_by(f"shufflevector {short} {loaded}, {short} poison, {code.lane_numbers(lanes)}")

    def load(self, offset: Index = 0, lanes: "Index | None" = None) -> Vector:
        code, at, (stored, suffix) = self.code, self + offset, self._vector_type()
        if (mask := code.first_lanes(lanes)) is None:
            name = code.assign(f"load {stored}, {at}, align 1")
        else:
            name = code.intrinsic(f"masked.load.{suffix}.p0", stored, at, "i32 1", mask, f"{stored} zeroinitializer")
        if self.dtype != code.cpu.dtype:
            widen = "fpext" if self.dtype.kind == "f" else "uitofp"
            name = code.assign(f"{widen} {stored} {name} to {code.vector_type}")
        return Vector(code, code.vector_type, name)

    def store(self, value: Vector, offset: Index = 0, lanes: "Index | None" = None) -> None:
        code, at, (stored, suffix) = self.code, self + offset, self._vector_type()
        narrow = "fptrunc" if self.dtype.kind == "f" else "fptoui"
        name = value.name if self.dtype == code.cpu.dtype else code.assign(f"{narrow} {value} to {stored}")
        if isinstance(lanes, int) and lanes == 1:  # With a mask of one lane, LLVM 22 stores four bytes for one.
            code.emit(f"store {llvm_type(self.dtype)} {code.assign(f'extractelement {stored} {name}, i32 0')}, {at}")
        elif (mask := code.first_lanes(lanes)) is None:
            code.emit(f"store {stored} {name}, {at}, align 1")
        else:
            code.intrinsic(f"masked.store.{suffix}.p0", "void", f"{stored} {name}", at, "i32 1", mask)

    def prefetch(self, offset: Index, *, to_write: bool = False) -> None:
        """A hint, which may point anywhere."""
        self.code.intrinsic("prefetch.p0", "void", self + offset, f"i32 {int(to_write)}", "i32 3", "i32 1")

    def _vector_type(self) -> tuple[str, str]:
        lanes, kind = self.code.lanes, "f" if self.dtype.kind == "f" else "i"
        return f"<{lanes} x {llvm_type(self.dtype)}>", f"v{lanes}{kind}{8 * self.dtype.itemsize}"
