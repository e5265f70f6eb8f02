"""Every Numba option, and the disk cache.

Functions are compiled for exact types and called with no dispatch, so a new shape, stride or
read-only flag compiles nothing. The price is that nothing checks their arguments.
"""

import hashlib
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
from numba.core import event
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import register_jitable

from bptt.engines.cpu.target import CPU, FEATURES

# Without Numba's runtime a view of an array counts no references, and so costs nothing.
OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False}

helper = register_jitable(**OPTIONS)  # For functions that kernels call.
_compiled: list[Any] = []  # Machine code lives only as long as the object that made it.


@cache
def _source_digest() -> str:
    return "".join(
        hashlib.sha256(path.read_bytes()).hexdigest()
        for path in sorted(Path(__file__).parent.glob("*.py"))
    )


class _Announcer(event.Listener):
    done = False

    def on_start(self, _: Any) -> None:
        if not _Announcer.done:
            _Announcer.done = True
            print("bptt: compiling kernels for this processor, once.", file=sys.stderr, flush=True)

    def on_end(self, _: Any) -> None:
        pass


@global_compiler_lock
def _compile(decorator: Callable, function: Any, signature: Any, **options: Any) -> Any:
    # Numba names a cache file after the function and notices edits to that function's file alone.
    # A name that stands for all the sources, the types and the processor cannot go stale.
    key = hashlib.sha256(f"{_source_digest()}{signature}{CPU}{FEATURES}".encode()).hexdigest()
    named = FunctionType(function.__code__, function.__globals__)
    named.__qualname__ = f"{function.__name__}_{key[:16]}"
    with event.install_listener("numba:run_pass", _Announcer()):
        try:
            result = decorator(signature, cache=True, **OPTIONS, **options)(named)
        except (RuntimeError, OSError):  # No folder can be written to, or the disk is full.
            result = decorator(signature, **OPTIONS, **options)(named)
    _compiled.append(result)
    return result


@cache
def for_python(function: Callable, *arguments: Any, nogil: bool = True) -> Callable:
    """`function`, compiled for these types."""
    return _compile(numba.njit, function, arguments, nogil=nogil).get_overload(arguments)


@cache
def for_kernels(function: Callable, *arguments: Any) -> int:
    """The address of `function`, compiled for these types as a C function with no result."""
    return _compile(numba.cfunc, function, numba.void(*arguments)).address
