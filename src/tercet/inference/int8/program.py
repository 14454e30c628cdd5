"""A program is a list of operations that one native call executes, on several threads."""

import functools
from collections.abc import Mapping, Sequence

import numpy as np

from tercet.inference.int8.records import CALL, OPERATION, ROW_PADDING_BYTES, Buffer, Opcode
from tercet.inference.top_tokens import TOP_TOKEN_KERNELS
from tercet.native.library import NativeLibrary, get_address, load_libraries
from tercet.native.target import CACHE_LINE_BYTES
from tercet.native.threads import get_thread_count, run_on_threads
from tercet.text.word_hashing import HASHING_KERNELS

Operation = Mapping[str, int | float | np.ndarray]  # fields of `records.OPERATION`; an absent one is 0

_INT8_KERNELS = NativeLibrary("tercet.inference.int8.kernels.executor")
_MIN_PRODUCTS_PER_THREAD = 1 << 20  # with less work, a call is complete before a worker wakes


@functools.cache
def load_kernels() -> NativeLibrary:
    """Load every kernel that inference needs. Those that are not cached are compiled first, with one message."""
    libraries = [_INT8_KERNELS, HASHING_KERNELS, TOP_TOKEN_KERNELS]
    load_libraries(libraries, "Compiling the int8 kernels for this CPU. This happens only once.")
    return _INT8_KERNELS


class Program:
    def __init__(self, operations: Sequence[Operation]) -> None:
        self.operations = operations  # keeps the arrays alive whose addresses are in `records`
        self.records = np.zeros(len(operations), OPERATION)
        for record, operation in zip(self.records, operations, strict=True):
            for name, value in operation.items():
                record[name] = get_address(value) if isinstance(value, np.ndarray) else value
        self.address = get_address(self.records)
        self.input_size = int(self.records["size"].max())
        self.weight_count = sum(np.asarray(o["panels"]).nbytes for o in operations if "panels" in o)
        self.has_quantization = bool((self.records["opcode"] == Opcode.QUANTIZE).any())

    def __reduce__(self) -> tuple[type, tuple[Sequence[Operation]]]:
        """A copy recomputes `records`, since its arrays have other addresses."""
        return Program, (self.operations,)

    def run_operations(
        self,
        row_count: int,
        buffers: Mapping[Buffer, np.ndarray],
        plane_count: int = 1,
        scratch_size: int = 0,  # float32 values per thread
        attention: np.ndarray | None = None,  # a `records.ATTENTION`
    ) -> None:
        """Execute the operations. The kernels check no bounds, so the caller must check `buffers`."""
        if row_count == 0:
            return
        if plane_count not in (1, 2):
            raise ValueError(f"plane_count must be 1 or 2, but is {plane_count}.")
        kernels, thread_count = load_kernels(), get_thread_count()
        if self.weight_count:
            thread_count = min(thread_count, 1 + row_count * self.weight_count // _MIN_PRODUCTS_PER_THREAD)
        table = [(0, 0)] * len(Buffer)
        for index, matrix in buffers.items():
            table[index] = matrix.ctypes.data, matrix.strides[0]
        # The temporary buffers share one allocation, since the NumPy calls would take a few percent of a decoding step.
        shapes = {  # rows, and bytes per row
            Buffer.COUNTERS: (len(self.records), CACHE_LINE_BYTES),
            Buffer.SCRATCH: (thread_count, _align_size(4 * max(scratch_size, 2 * self.input_size))),
            Buffer.QUANTIZED: (plane_count * row_count * self.has_quantization, self.input_size + ROW_PADDING_BYTES),
            Buffer.ROW_SCALES: (plane_count, _align_size(4 * row_count)),
        }
        workspace = np.empty(CACHE_LINE_BYTES + sum(count * stride for count, stride in shapes.values()), np.uint8)
        workspace[: (len(self.records) + 1) * CACHE_LINE_BYTES] = 0  # the counters
        address = _align_size(workspace.ctypes.data)
        for index, (count, stride) in shapes.items():
            table[index] = address, stride
            address += count * stride
        table_array = np.array(table, np.int64)
        addresses = get_address(table_array), 0 if attention is None else get_address(attention)
        call = np.array((0, self.address, len(self.records), *addresses, row_count, plane_count, thread_count), CALL)
        references = self, call, table_array, buffers, workspace, attention  # a worker may start after this returns
        run_on_threads(kernels.load_function("run_program", 1), get_address(call), thread_count, references)


def _align_size(size: int) -> int:
    return size + -size % CACHE_LINE_BYTES


def check_matrix(name: str, matrix: np.ndarray, row_count: int, column_count: int, is_output: bool = False) -> None:
    """Raise `ValueError` unless a kernel can access `row_count` rows of `column_count` floats in `matrix`."""
    is_valid = matrix.dtype == np.float32 and matrix.ndim == 2 and (matrix.strides[1] == 4 or matrix.size == 0)
    if not is_valid or len(matrix) != row_count or matrix.shape[1] < column_count:
        raise ValueError(
            f"{name} must be float32 with {row_count} contiguous rows of at least {column_count} columns, "
            f"but is {matrix.dtype} with shape {matrix.shape} and strides {matrix.strides}."
        )
    if is_output and not matrix.flags.writeable:
        raise ValueError(f"{name} must be writable.")


def check_array(name: str, array: np.ndarray, dtype: type | np.dtype, shape: tuple[int, ...]) -> None:
    if array.dtype != dtype or array.shape != shape:
        raise ValueError(
            f"{name} must be {np.dtype(dtype)} with shape {shape}, but is {array.dtype} with shape {array.shape}."
        )
