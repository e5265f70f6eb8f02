"""Write vector instructions as Python arithmetic. Nothing here computes: it emits LLVM code.

LLVM maps a vector of any width onto the processor's own, so this one source serves AVX-512, AVX2
and NEON. No fast-math flag is set but fused multiply-add, so NaN and infinity keep their meaning.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from bptt.engines.cpu.target import VECTOR_BYTES

INT, INT32, POINTER = ir.IntType(64), ir.IntType(32), ir.IntType(8).as_pointer()


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    """Call the LLVM intrinsic of this name."""
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


class Vectors:
    """Makes, loads and stores vectors of floats of `itemsize` bytes."""

    def __init__(self, builder: Any, itemsize: int) -> None:
        self.builder, self.itemsize, self.lanes = builder, itemsize, VECTOR_BYTES // itemsize
        self.scalar = ir.FloatType() if itemsize == 4 else ir.DoubleType()
        self.type = ir.VectorType(self.scalar, self.lanes)
        self.suffix = f"v{self.lanes}f{8 * itemsize}"

    def __call__(self, value: "Vector | float") -> "Vector":
        """A number, in every lane."""
        if isinstance(value, Vector):
            return value
        return Vector(self, self.spread(self.scalar(float(value))))

    def spread(self, scalar: Any) -> Any:
        empty = ir.VectorType(scalar.type, self.lanes)(ir.Undefined)
        first = self.builder.insert_element(empty, scalar, INT32(0))
        return self.builder.shuffle_vector(first, empty, ir.VectorType(INT32, self.lanes)(None))

    def offset(self, pointer: Any, stride: Any, count: Any = 1) -> Any:
        """`pointer + stride * count`, in bytes."""
        stride, count = (INT(n) if isinstance(n, int) else n for n in (stride, count))
        start = self.builder.bitcast(pointer, POINTER)
        return self.builder.gep(start, [self.builder.mul(stride, count)])

    def first(self, count: Any) -> Any:
        """A mask of the first `count` lanes."""
        numbers = ir.VectorType(INT32, self.lanes)([INT32(i) for i in range(self.lanes)])
        return self.builder.icmp_signed("<", numbers, self.spread(self.builder.trunc(count, INT32)))

    def broadcast(self, pointer: Any) -> "Vector":
        scalar = self.builder.load(self.builder.bitcast(pointer, self.scalar.as_pointer()), align=1)
        return Vector(self, self.spread(scalar))

    def load(self, pointer: Any, mask: Any = None, fill: float = 0.0) -> "Vector":
        pointer = self.builder.bitcast(pointer, self.type.as_pointer())
        if mask is None:
            return Vector(self, self.builder.load(pointer, align=1))
        name, rest = f"llvm.masked.load.{self.suffix}.p0", self(fill).value
        return Vector(self, call(self.builder, name, self.type, pointer, INT32(1), mask, rest))

    def store(self, vector: "Vector", pointer: Any, mask: Any = None) -> None:
        pointer = self.builder.bitcast(pointer, self.type.as_pointer())
        if mask is None:
            self.builder.store(vector.value, pointer, align=1)
        else:
            name = f"llvm.masked.store.{self.suffix}.p0"
            call(self.builder, name, ir.VoidType(), vector.value, pointer, INT32(1), mask)

    def across(self, start: Any, stop: Any, body: Callable[[Any, Any], None]) -> None:
        """Emit `body(byte offset, mask)` for the whole vectors of a range, then for the rest."""
        b = self.builder
        rest = b.and_(b.sub(stop, start), INT(self.lanes - 1))
        end = b.sub(stop, rest)
        with cgutils.for_range_slice(b, start, end, INT(self.lanes)) as (index, _):
            body(b.mul(index, INT(self.itemsize)), None)
        with b.if_then(b.icmp_signed(">", rest, INT(0))):
            body(b.mul(end, INT(self.itemsize)), self.first(rest))

    def where(self, mask: Any, yes: "Vector | float", no: "Vector | float") -> "Vector":
        return Vector(self, self.builder.select(mask, self(yes).value, self(no).value))


def _arithmetic(instruction: str, reflected: bool = False) -> Callable[..., "Vector"]:
    def method(self: "Vector", other: "Vector | float") -> "Vector":
        operands = [self.value, self.vectors(other).value][:: -1 if reflected else 1]
        emit = getattr(self.vectors.builder, instruction)
        return Vector(self.vectors, emit(*operands, flags=["contract"]))

    return method


class Vector:
    def __init__(self, vectors: Vectors, value: Any) -> None:
        self.vectors, self.value = vectors, value

    __add__ = __radd__ = _arithmetic("fadd")
    __mul__ = __rmul__ = _arithmetic("fmul")
    __sub__, __rsub__ = _arithmetic("fsub"), _arithmetic("fsub", reflected=True)
    __truediv__ = _arithmetic("fdiv")

    def compare(self, relation: str, other: "Vector | float") -> Any:
        """A mask. As in NumPy, only != holds for NaN."""
        b = self.vectors.builder
        emit = b.fcmp_unordered if relation == "!=" else b.fcmp_ordered
        return emit(relation, self.value, self.vectors(other).value)

    def at_most(self, bound: "Vector | float") -> "Vector":
        """One instruction, which lets a NaN in `self` through."""
        return self.vectors.where(self.compare(">", bound), bound, self)

    def at_least(self, bound: "Vector | float") -> "Vector":
        return self.vectors.where(self.compare("<", bound), bound, self)

    def apply(self, name: str, *others: "Vector") -> "Vector":
        """An element-wise LLVM intrinsic, such as sqrt."""
        v, operands = self.vectors, [vector.value for vector in (self, *others)]
        return Vector(v, call(v.builder, f"llvm.{name}.{v.suffix}", v.type, *operands))

    def shuffle(self, other: "Vector", lanes: list[int]) -> "Vector":
        """The given lanes, numbered through `self` and on through `other`."""
        picks = ir.VectorType(INT32, len(lanes))([INT32(i) for i in lanes])
        b = self.vectors.builder
        return Vector(self.vectors, b.shuffle_vector(self.value, other.value, picks))

    def reduce(self, combine: Callable[["Vector", "Vector"], "Vector"]) -> "Vector":
        """All lanes combined, in every lane."""
        result, lanes = self, self.vectors.lanes
        for bit in range(lanes.bit_length() - 1):
            result = combine(result, result.shuffle(result, [i ^ (1 << bit) for i in range(lanes)]))
        return result

    def lane_zero(self) -> Any:
        return self.vectors.builder.extract_element(self.value, INT32(0))
