"""Loading and calling the object code of a kernel module. See `tercet.native.compiler` for what it exports."""

import ctypes
import os
import sys
import threading
from typing import Any

import llvmlite.binding as llvm
import numpy as np

from tercet.errors import TercetError
from tercet.native.object_cache import CachedObject
from tercet.native.target import CPU_FEATURES, CPU_NAME, create_target_machine
from tercet.progress import logger

_lock = threading.Lock()  # of loading, compiling and symbol lookup


def _reset_lock() -> None:
    global _lock
    _lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_lock)


class NativeLibrary:
    """The exported functions of the module `module_name`, which this process never imports."""

    def __init__(self, module_name: str) -> None:
        self.module_name = module_name
        self._engine: llvm.ExecutionEngine | None = None
        self._functions: dict[str, Any] = {}

    def call_function(self, name: str, *arguments: int | np.ndarray) -> int:
        """Call the function `name` without the GIL. An array, which must be contiguous, is passed as its address."""
        function = self.load_function(name, len(arguments))
        return function(*(get_address(value) if isinstance(value, np.ndarray) else value for value in arguments))

    def load_function(self, name: str, parameter_count: int) -> Any:
        """Return the ctypes function `name`."""
        if name not in self._functions:
            load_libraries([self])
            assert self._engine is not None
            with _lock:
                prototype = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * parameter_count)
                self._functions[name] = prototype(self._engine.get_function_address(name))
        return self._functions[name]


def get_address(array: np.ndarray) -> int:
    if not array.flags.c_contiguous:
        raise ValueError(f"Expected a C-contiguous array, but got shape {array.shape} and strides {array.strides}.")
    return array.ctypes.data


def load_libraries(libraries: list[NativeLibrary], compile_message: str | None = None) -> None:
    """Load `libraries`. Log `compile_message` once if any of them is not in the cache."""
    with _lock:
        for library in libraries:
            if library._engine is not None:
                continue
            cached_object = CachedObject(library.module_name)
            if (code := cached_object.read_code()) is None:
                if compile_message:
                    logger.info(compile_message)
                    compile_message = None
                code = _run_compiler(library.module_name)
                cached_object.write_code(code)
            engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), create_target_machine())
            engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            engine.finalize_object()
            library._engine = engine


def _run_compiler(module_name: str) -> bytes:
    """Compile in a child process, which returns Numba's memory on exit and ignores the user's Numba settings."""
    import subprocess

    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")} | {
        "PYTHONPATH": os.pathsep.join(map(str, sys.path)),
        "NUMBA_CPU_NAME": CPU_NAME,
        "NUMBA_CPU_FEATURES": CPU_FEATURES,
        "NUMBA_OPT": "0",  # the linked module is optimized once, instead of each function with all of its callees
    }
    command = [sys.executable, "-P", "-m", "tercet.native.compiler", module_name]
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, env=environment)
    if result.returncode != 0:
        raise TercetError(
            f"Compiling {module_name} failed with exit status {result.returncode}. Check that numba is installed, and "
            f"that 300 MB of memory is free.\n{result.stderr.decode(errors='replace')[-2000:]}".rstrip()
        )
    return result.stdout
