"""What threads need and Numba lacks: atomic slots, calls by address, the floating-point mode."""

import platform
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from bptt.engines.cpu.vectors import INT, INT32, POINTER, call

VOID = ir.VoidType()
X86 = platform.machine().lower() in ("x86_64", "amd64")
ARM = platform.machine().lower() in ("aarch64", "arm64")
FLUSH_DENORMALS = 0x8040 if X86 else 1 << 24  # The bits of MXCSR, or of FPCR.


def _slot(context: Any, b: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, b, arguments[0])
    return b.gep(array.data, [arguments[1]])


@intrinsic
def peek(typing: Any, slots: Any, index: Any) -> Any:
    """slots[index], and with it all that was written before the matching `post`."""

    def emit(context: Any, b: Any, signature: Any, arguments: Any) -> Any:
        return b.load_atomic(_slot(context, b, signature, arguments), "acquire", 8)

    return types.int64(slots, types.int64), emit


@intrinsic
def post(typing: Any, slots: Any, index: Any, value: Any) -> Any:
    def emit(context: Any, b: Any, signature: Any, arguments: Any) -> None:
        b.store_atomic(arguments[2], _slot(context, b, signature, arguments), "release", 8)

    return types.void(slots, types.int64, types.int64), emit


@intrinsic
def swap(typing: Any, slots: Any, index: Any, old: Any, new: Any) -> Any:
    """Change slots[index] from `old` to `new`. Of threads that try at once, one gets True."""

    def emit(context: Any, b: Any, signature: Any, arguments: Any) -> Any:
        slot = _slot(context, b, signature, arguments)
        return b.extract_value(b.cmpxchg(slot, *arguments[2:], "acq_rel", "acquire"), 1)

    return types.boolean(slots, types.int64, types.int64, types.int64), emit


@intrinsic
def pause(typing: Any) -> Any:
    def emit(context: Any, b: Any, signature: Any, arguments: Any) -> None:
        if X86:
            call(b, "llvm.x86.sse2.pause", VOID)
        elif ARM:
            call(b, "llvm.aarch64.isb", VOID, INT32(15))

    return types.void(), emit


@intrinsic
def call_address(typing: Any, address: Any, integers: Any) -> Any:
    """Call a C function that takes a tuple's integers, or pointers, and returns nothing."""

    def emit(context: Any, b: Any, signature: Any, arguments: Any) -> None:
        values = cgutils.unpack_tuple(b, arguments[1], len(integers))
        function = ir.FunctionType(VOID, [INT] * len(values)).as_pointer()
        b.call(b.inttoptr(arguments[0], function), values)

    return types.void(types.int64, types.Tuple([types.int64] * len(integers))), emit


@intrinsic
def address_of(typing: Any, value: Any) -> Any:
    """The address of a copy of `value`, which lasts until the calling function returns."""

    def emit(context: Any, b: Any, signature: Any, arguments: Any) -> Any:
        data = context.data_model_manager[value].as_data(b, arguments[0])
        return b.ptrtoint(cgutils.alloca_once_value(b, data), INT)

    return types.int64(value), emit


@intrinsic
def float_mode(typing: Any) -> Any:
    def emit(context: Any, b: Any, signature: Any, arguments: Any) -> Any:
        if not X86:
            return call(b, "llvm.aarch64.get.fpcr", INT) if ARM else INT(0)
        mode = cgutils.alloca_once(b, INT32)
        call(b, "llvm.x86.sse.stmxcsr", VOID, b.bitcast(mode, POINTER))
        return b.zext(b.load(mode), INT)

    return types.int64(), emit


@intrinsic
def set_float_mode(typing: Any, mode: Any) -> Any:
    def emit(context: Any, b: Any, signature: Any, arguments: Any) -> None:
        if X86:
            place = cgutils.alloca_once_value(b, b.trunc(arguments[0], INT32))
            call(b, "llvm.x86.sse.ldmxcsr", VOID, b.bitcast(place, POINTER))
        elif ARM:
            call(b, "llvm.aarch64.set.fpcr", VOID, arguments[0])

    return types.void(types.int64), emit
