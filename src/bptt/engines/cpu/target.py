"""The processor that the kernels are compiled for. NUMBA_CPU_NAME and _FEATURES override it."""

from llvmlite import binding
from numba import config
from numba.core.codegen import get_host_cpu_features

CPU = binding.get_host_cpu_name() if config.CPU_NAME is None else config.CPU_NAME
FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES

_present = FEATURES.split(",")
VECTOR_BYTES = 64 if "+avx512f" in _present else 32 if "+avx" in _present else 16

# A tile of sums must fit in the registers with room for its operands: AVX-512 and NEON have 32.
_registers = 32 if VECTOR_BYTES == 64 or not binding.get_process_triple().startswith("x86") else 16
TILE_ROWS = 6
TILE_VECTORS = _registers // 8

LINE_BYTES = 64
