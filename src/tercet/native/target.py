"""The CPU that kernels are compiled for. `NUMBA_CPU_NAME` and `NUMBA_CPU_FEATURES` override it, as in Numba."""

import os
from collections.abc import Callable
from contextlib import suppress

import llvmlite.binding as llvm
import numpy as np

TRIPLE = llvm.get_process_triple()
IS_X86, IS_ARM64 = TRIPLE.startswith("x86_64"), TRIPLE.startswith(("aarch64", "arm64"))


def _detect_features() -> str:
    if "NUMBA_CPU_FEATURES" in os.environ or os.environ.get("NUMBA_CPU_NAME") == "generic":
        return os.environ.get("NUMBA_CPU_FEATURES", "")
    features = {}
    with suppress(RuntimeError):  # LLVM cannot query every operating system
        features = llvm.get_host_cpu_features()
    if IS_ARM64:  # LLVM does not report this extension everywhere; NumPy reads it from the operating system
        extensions = np.show_config("dicts")["SIMD Extensions"]
        features["dotprod"] = "ASIMDDP" in (*extensions.get("baseline", ()), *extensions.get("found", ()))
    return ",".join(("+" if is_present else "-") + name for name, is_present in sorted(features.items()))


CPU_NAME = os.environ.get("NUMBA_CPU_NAME") or llvm.get_host_cpu_name()
CPU_FEATURES = _detect_features()


def has_feature(name: str) -> bool:
    return f"+{name}" in CPU_FEATURES.split(",")


LANES = 16 if has_feature("avx512f") else 8  # float32 values in a vector; a NEON vector is a pair of registers
VECTOR_BYTES = 4 * LANES
CACHE_LINE_BYTES = 64


def create_target_machine() -> llvm.TargetMachine:
    """Return a target machine with the relocation and code models that Numba uses for code that MCJIT loads."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    relocation_model = "static" if IS_X86 else "pic" if TRIPLE.startswith("powerpc") else "default"
    return llvm.Target.from_triple(TRIPLE).create_target_machine(
        CPU_NAME, CPU_FEATURES, opt=3, reloc=relocation_model, codemodel="jitdefault", jit=True
    )


def allocate_aligned_zeros(row_count: int, column_count: int) -> np.ndarray:
    """Return a float32 matrix whose rows start on a cache line and are padded to a multiple of one."""
    return _allocate_aligned(np.zeros, row_count, column_count)


def allocate_aligned_empty(row_count: int, column_count: int) -> np.ndarray:
    """Like `allocate_aligned_zeros`, but uninitialized."""
    return _allocate_aligned(np.empty, row_count, column_count)


def _allocate_aligned(allocate: Callable[..., np.ndarray], row_count: int, column_count: int) -> np.ndarray:
    line_size = CACHE_LINE_BYTES // 4
    padded_count = -(-column_count // line_size) * line_size
    buffer = allocate(row_count * padded_count + line_size, np.float32)
    start = -buffer.ctypes.data % CACHE_LINE_BYTES // 4
    return buffer[start : start + row_count * padded_count].reshape(row_count, padded_count)
