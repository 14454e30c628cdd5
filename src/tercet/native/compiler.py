"""The compiler process: `python -m tercet.native.compiler MODULE` writes MODULE's object code to standard output.

Each function in the module's `__all__` is exported with the C calling convention. Its parameters and its result are
int64. A kernel can neither allocate nor raise, since that requires Numba's runtime.
"""

import importlib
import inspect
import sys
from typing import Any

import llvmlite.binding as llvm
from numba import cfunc, types

from tercet.native.target import create_target_machine

_C_LIBRARY_FUNCTIONS = {"memcpy", "memmove", "memset", "usleep", "Sleep"}


def compile_module(module_name: str) -> bytes:
    source_module = importlib.import_module(module_name)
    module, *other_modules = (_compile_function(getattr(source_module, name)) for name in source_module.__all__)
    for other_module in other_modules:
        module.link_in(other_module)
    for symbol in (*module.functions, *module.global_variables):
        if not symbol.is_declaration and symbol.name not in source_module.__all__:
            symbol.linkage = llvm.Linkage.internal
    machine = create_target_machine()
    pass_builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=3))
    pass_builder.getModulePassManager().run(module, pass_builder)
    imports = {symbol.name for symbol in (*module.functions, *module.global_variables) if symbol.is_declaration}
    if unresolved := sorted(name for name in imports - _C_LIBRARY_FUNCTIONS if not name.startswith("llvm.")):
        raise RuntimeError(f"A kernel in {module_name} allocates or raises, and so requires {', '.join(unresolved)}.")
    return machine.emit_object(module)


def _compile_function(function: Any) -> llvm.ModuleRef:
    signature = types.int64(*[types.int64] * len(inspect.signature(function).parameters))
    compiled = cfunc(signature, error_model="numpy", _nrt=False)(function)
    module = llvm.parse_assembly(compiled.inspect_llvm())
    module.get_function(compiled.native_name).name = function.__name__
    return module


if __name__ == "__main__":
    sys.stdout.buffer.write(compile_module(sys.argv[1]))
