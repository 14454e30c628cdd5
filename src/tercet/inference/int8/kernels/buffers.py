"""Access to the matrices of a `records.CALL`, by `records.Buffer` index."""

from typing import Any

from tercet.inference.int8.kernels.instructions import load_integer
from tercet.simd import native_function


@native_function
def get_row(call: Any, buffer: int, row: int) -> int:
    """Return the address of a row."""
    return load_integer(call.buffers, 2 * buffer) + row * load_integer(call.buffers, 2 * buffer + 1)


@native_function
def get_stride(call: Any, buffer: int) -> int:
    return load_integer(call.buffers, 2 * buffer + 1)
