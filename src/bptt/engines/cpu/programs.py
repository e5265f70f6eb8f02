"""Render a recorded NumPy function as a vector loop, in a few milliseconds.

Kernels call the loop by its address, so they are compiled once and serve every cell.

    program(rows, start, stop, width, operands)

runs over columns start..stop of each row. `operands` holds an address and a row stride for each
argument of the function, then for each of its results. The values of one lie side by side in a
row, `width` columns each. Loads come before stores, so a result may replace an argument.
"""

import operator
from collections.abc import Callable
from functools import cache
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import intrinsic

from bptt.cells import Record
from bptt.engines.cpu import functions
from bptt.engines.cpu.target import CPU, FEATURES
from bptt.engines.cpu.vectors import INT, POINTER, Vector, Vectors

SIGNATURE = ir.FunctionType(ir.VoidType(), [INT, INT, INT, INT, INT.as_pointer()])
RELATIONS = {"less": "<", "less_equal": "<=", "equal": "==", "not_equal": "!="}
OPERATIONS: dict[str, Callable[..., Vector]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negative": lambda x: x * -1.0,
    "absolute": lambda x: x.apply("fabs"),
    "maximum": lambda x, y: x.vectors.where(y.compare("!=", y), y, x.at_least(y)),
    "minimum": lambda x, y: x.vectors.where(y.compare("!=", y), y, x.at_most(y)),
    "tanh": functions.tanh,
    "exp": functions.exp,
    "log": lambda x: x.apply("log"),
    "sqrt": lambda x: x.apply("sqrt"),
    "where": lambda test, yes, no: test.vectors.where(test.compare("!=", 0.0), yes, no),
}

_compiled: list[Any] = []  # Machine code lives only as long as the object that made it.


def render(record: Record, arguments: int, itemsize: int, numbers: int | None = None) -> Any:
    """The LLVM module. Argument `numbers`, if any, holds single numbers in place of columns."""
    module = ir.Module()
    function = ir.Function(module, SIGNATURE, "program")
    b = ir.IRBuilder(function.append_basic_block())
    v = Vectors(b, itemsize)
    rows, start, stop, width, operands = function.args
    count = arguments + len(record.results)
    table = [b.load(b.gep(operands, [INT(i)])) for i in range(2 * count)]
    block = b.mul(width, INT(itemsize))

    def body(column: Any, mask: Any) -> None:
        def place(operand: int, index: int) -> Any:
            return v.offset(v.offset(row_starts[operand], block, index), column)

        values: list[Vector] = []
        for name, *given in record.steps:
            if name == "constant":
                value = v(given[0])
            elif name == "load" and given[0] == numbers:
                value = v.broadcast(v.offset(row_starts[given[0]], itemsize, given[1]))
            elif name == "load":
                value = v.load(place(*given), mask)
            elif name in RELATIONS:
                value = v.where(values[given[0]].compare(RELATIONS[name], values[given[1]]), 1, 0)
            else:
                value = OPERATIONS[name](*(values[i] for i in given))
            values.append(value)
        for operand, result in enumerate(record.results, arguments):
            for index, step in enumerate(result):
                v.store(values[step], place(operand, index), mask)

    with cgutils.for_range(b, rows) as row:
        row_starts = [
            v.offset(b.inttoptr(address, POINTER), stride, row.index)
            for address, stride in zip(table[::2], table[1::2], strict=True)
        ]
        v.across(start, stop, body)
    b.ret_void()
    return module


@cache
@global_compiler_lock
def compile_program(
    record: Record, arguments: int, itemsize: int, numbers: int | None = None
) -> int:
    """The address of the machine code."""
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    target = binding.Target.from_triple(binding.get_process_triple())
    machine = target.create_target_machine(cpu=CPU, features=FEATURES, opt=2, jit=True)
    module = binding.parse_assembly(str(render(record, arguments, itemsize, numbers)))
    module.triple = binding.get_process_triple()
    compiler = binding.create_mcjit_compiler(module, machine)
    compiler.finalize_object()
    _compiled.append(compiler)
    return compiler.get_function_address("program")


@intrinsic
def run_columns(typing: Any, program: Any, start: Any, stop: Any, operands: Any) -> Any:
    """Run a program on one row of each operand. `operands` is the table, as an int64 array."""

    def emit(context: Any, b: Any, signature: Any, arguments: Any) -> None:
        address, first, last, table = arguments
        data = context.make_array(operands)(context, b, table).data
        b.call(b.inttoptr(address, SIGNATURE.as_pointer()), [INT(1), first, last, last, data])

    return types.void(types.int64, types.int64, types.int64, operands), emit


@intrinsic
def run_rows(typing: Any, program: Any, rows: Any, width: Any, matrices: Any) -> Any:
    """Run a program on the first `rows` rows of a tuple of matrices."""

    def emit(context: Any, b: Any, signature: Any, arguments: Any) -> None:
        address, count, columns, operands = arguments
        table = cgutils.alloca_once(b, INT, size=2 * len(matrices))
        for i, value in enumerate(cgutils.unpack_tuple(b, operands)):
            matrix = context.make_array(matrices[i])(context, b, value)
            b.store(b.ptrtoint(matrix.data, INT), b.gep(table, [INT(2 * i)]))
            b.store(b.extract_value(matrix.strides, 0), b.gep(table, [INT(2 * i + 1)]))
        b.call(
            b.inttoptr(address, SIGNATURE.as_pointer()), [count, INT(0), columns, columns, table]
        )

    return types.void(types.int64, types.int64, types.int64, matrices), emit
