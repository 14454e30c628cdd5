"""Explicit SIMD vectors for Numba, emitted as portable LLVM instructions.

Memory is accessed by integer address. A *block* is a tuple of vectors, one for each row in a tuple of addresses. A
tuple's length is part of its type, so loops over a block are unrolled and its vectors stay in registers.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from tercet.native.jit_cache import compile_cached
from tercet.native.target import LANES, VECTOR_BYTES

# A cached kernel contains the code of its callees, but Numba invalidates it only when its own file changes. After
# editing a callee in another file, edit the caller's file too, or delete the caller's `__pycache__`.
kernel: Any = functools.partial(compile_cached, nogil=True, error_model="numpy")
inlined: Any = njit(nogil=True, error_model="numpy", forceinline=True, _nrt=False)
# A function that only the exports of a `tercet.native` library call.
native_function: Any = njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False)

_FLOAT, _INT32, _INT64 = ir.FloatType(), ir.IntType(32), ir.IntType(64)
FLOAT_VECTOR = ir.VectorType(_FLOAT, LANES)


class Vector(types.Type):
    """The Numba type of `LANES` float32 values in one register."""


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, FLOAT_VECTOR)


vector_type = Vector("Vector")


@inlined
def get_address(array: np.ndarray) -> Any:
    """Numba frees an array after its last use by name, so pass one that a kernel allocates to `keep_alive`."""
    return np.int64(array.ctypes.data)


class Emitter:
    """An llvmlite `IRBuilder`, extended with the operations that several instructions use."""

    def __init__(self, builder: Any) -> None:
        self.builder = builder

    def __getattr__(self, name: str) -> Any:
        return getattr(self.builder, name)

    def call_intrinsic(self, name: str, return_type: Any, *arguments: Any) -> Any:
        function_type = ir.FunctionType(return_type, [argument.type for argument in arguments])
        return self.call(cgutils.get_or_insert_function(self.module, function_type, name), arguments)

    def add_constant(self, value: Any, constant: int) -> Any:
        return self.add(value, value.type(constant))

    def load_value(self, address: Any, value_type: Any = FLOAT_VECTOR) -> Any:
        return self.load(self.inttoptr(address, value_type.as_pointer()), typ=value_type, align=1)

    def store_value(self, address: Any, value: Any) -> None:
        self.store(value, self.inttoptr(address, value.type.as_pointer()), align=1)

    def prefetch_line(self, address: Any, is_write: bool, locality: int) -> None:
        pointer = self.inttoptr(address, cgutils.voidptr_t)
        hints = _INT32(int(is_write)), _INT32(locality), _INT32(1)  # 1 selects the data cache
        self.call_intrinsic("llvm.prefetch.p0", ir.VoidType(), pointer, *hints)

    def shuffle_lanes(self, first: Any, second: Any, lanes: Sequence[int]) -> Any:
        return self.shuffle_vector(first, second, ir.VectorType(_INT32, len(lanes))(list(lanes)))

    def splat_scalar(self, scalar: Any, lane_count: int = LANES) -> Any:
        vector = self.insert_element(ir.VectorType(scalar.type, lane_count)(None), scalar, _INT32(0))
        return self.shuffle_lanes(vector, vector, [0] * lane_count)

    def splat_element(self, address: Any, index: int) -> Any:
        """Broadcast element `index` of the float32 array at `address`."""
        return self.splat_scalar(self.load_value(self.add_constant(address, 4 * index), _FLOAT))

    def multiply_add(self, a: Any, b: Any, c: Any) -> Any:
        return self.call_intrinsic(f"llvm.fmuladd.v{LANES}f32", FLOAT_VECTOR, a, b, c)

    def select_maximum(self, a: Any, b: Any) -> Any:
        return self.select(self.fcmp_ordered(">", a, b), a, b)

    def clip_vector(self, x: Any, minimum: Any, maximum: Any) -> Any:
        x = self.select_maximum(x, minimum)
        return self.select(self.fcmp_ordered("<", x, maximum), x, maximum)


def define_instruction(get_return_type: Callable[..., Any]) -> Callable[[Callable[..., Any]], Any]:
    """Return a decorator that makes a Numba intrinsic of a function that emits LLVM code.

    That function receives and returns tuples as lists. `get_return_type` receives the Numba types of the arguments.
    """

    def create_intrinsic(emit_code: Callable[..., Any]) -> Any:
        def generate_code(context: Any, builder: Any, signature: Any, packed_arguments: Any) -> Any:
            values = cgutils.unpack_tuple(builder, packed_arguments[0])
            arguments = [
                cgutils.unpack_tuple(builder, value) if isinstance(numba_type, types.BaseTuple) else value
                for numba_type, value in zip(signature.args[0], values, strict=True)
            ]
            result = emit_code(Emitter(builder), *arguments)
            if isinstance(result, list):
                return context.make_tuple(builder, signature.return_type, result)
            return context.get_dummy_value() if result is None else result

        def resolve_signature(typing_context: Any, *numba_types: Any) -> Any:
            return get_return_type(*numba_types)(types.StarArgTuple.from_types(numba_types)), generate_code

        resolve_signature.__name__, resolve_signature.__doc__ = emit_code.__name__, emit_code.__doc__
        return intrinsic(resolve_signature)

    return create_intrinsic


vector_instruction = define_instruction(lambda *_: vector_type)
block_instruction = define_instruction(lambda rows, *_: types.UniTuple(vector_type, len(rows)))
addresses_instruction = define_instruction(lambda template, *_: types.UniTuple(types.int64, len(template)))
void_instruction = define_instruction(lambda *_: types.void)

load_vector = vector_instruction(Emitter.load_value)
store_vector = void_instruction(Emitter.store_value)
multiply_add = vector_instruction(Emitter.multiply_add)
select_maximum = vector_instruction(Emitter.select_maximum)
clip_vector = vector_instruction(Emitter.clip_vector)


def _overload_operator(python_operator: Any, opcode: str) -> None:
    instruction = vector_instruction(lambda emitter, a, b: getattr(emitter, opcode)(a, b))
    overload(python_operator)(lambda a, b: (lambda a, b: instruction(a, b)) if a == b == vector_type else None)


for _name, _opcode in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _overload_operator(getattr(operator, _name), _opcode)


@intrinsic
def view_array(typing_context: Any, address: Any, length: Any, dtype: Any) -> Any:
    """Return the `length` elements of `dtype` at `address` as an array. `numba.carray` requires Numba's runtime."""
    array_type = types.Array(dtype.dtype, 1, "C")

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(array_type)(context, builder)
        item_size = _INT64(context.get_abi_sizeof(context.get_data_type(array_type.dtype)))
        data = builder.inttoptr(arguments[0], array.data.type)
        context.populate_array(
            array, data=data, shape=[arguments[1]], strides=[item_size], itemsize=item_size, meminfo=None
        )
        return array._getvalue()

    return array_type(types.int64, types.int64, dtype), generate_code


@void_instruction
def keep_alive(emitter: Emitter, *arrays: Any) -> None:
    """Emit no code, but count as a use of `arrays` that were accessed by address."""


@vector_instruction
def splat_scalar(emitter: Emitter, scalar: Any) -> Any:
    """Return a vector with the float `scalar` in every lane."""
    return emitter.splat_scalar(scalar if scalar.type == _FLOAT else emitter.fptrunc(scalar, _FLOAT))


@define_instruction(lambda *_: types.boolean)
def has_lane_above(emitter: Emitter, x: Any, threshold: Any) -> Any:
    mask = emitter.bitcast(emitter.fcmp_ordered(">", x, threshold), ir.IntType(LANES))
    return emitter.icmp_unsigned("!=", mask, mask.type(0))


@void_instruction
def prefetch_for_write(emitter: Emitter, address: Any) -> None:
    emitter.prefetch_line(address, is_write=True, locality=3)


@define_instruction(lambda *_: types.uint64)
def load_uint64(emitter: Emitter, address: Any) -> Any:
    """Load eight bytes from `address`, which need not be aligned."""
    return emitter.load_value(address, _INT64)


@define_instruction(lambda *_: types.uint64)
def mask_bytes_below(emitter: Emitter, address: Any, limit: Any) -> Any:
    """Return a bit for each of the 64 bytes at `address`, set if that byte is below `limit`."""
    limits = emitter.splat_scalar(emitter.trunc(limit, ir.IntType(8)), 64)
    return emitter.bitcast(emitter.icmp_unsigned("<", emitter.load_value(address, limits.type), limits), _INT64)


@addresses_instruction
def read_addresses(emitter: Emitter, template: Any, address: Any) -> Any:
    """Load `len(template)` consecutive int64 values from `address`."""
    return [emitter.load_value(emitter.add_constant(address, 8 * index), _INT64) for index in range(len(template))]


@define_instruction(lambda *_: types.boolean)
def is_first_repeated(emitter: Emitter, rows: Any) -> Any:
    return functools.reduce(emitter.or_, (emitter.icmp_unsigned("==", rows[0], row) for row in rows[1:]))


@block_instruction
def create_zero_block(emitter: Emitter, rows: Any) -> Any:
    return [FLOAT_VECTOR(None)] * len(rows)


@block_instruction
def load_block(emitter: Emitter, rows: Any, offset: Any) -> Any:
    return [emitter.load_value(emitter.add(row, offset)) for row in rows]


@void_instruction
def store_block(emitter: Emitter, address: Any, block: Any) -> None:
    for index, vector in enumerate(block):
        emitter.store_value(emitter.add_constant(address, index * VECTOR_BYTES), vector)


@void_instruction
def add_block(emitter: Emitter, rows: Any, offset: Any, block: Any) -> None:
    """Add `block` to memory one row at a time, so that a row which occurs twice in `rows` receives both updates."""
    for row, update in zip(rows, block, strict=True):
        address = emitter.add(row, offset)
        emitter.store_value(address, emitter.fadd(emitter.load_value(address), update))


@block_instruction
def add_products(emitter: Emitter, sums: Any, block: Any, x: Any) -> Any:
    """Return sums[k] + block[k]·x for each k."""
    return [emitter.multiply_add(vector, x, total) for total, vector in zip(sums, block, strict=True)]


@block_instruction
def add_multiples(emitter: Emitter, sums: Any, weights: Any, x: Any) -> Any:
    """Return sums[k] + weights[k]·x for each k. `weights` is the address of a float32 array."""
    return [emitter.multiply_add(emitter.splat_element(weights, k), x, total) for k, total in enumerate(sums)]


@vector_instruction
def add_combination(emitter: Emitter, x: Any, weights: Any, block: Any) -> Any:
    """Return x + Σ weights[k]·block[k]. `weights` is the address of a float32 array."""
    for k, vector in enumerate(block):
        x = emitter.multiply_add(emitter.splat_element(weights, k), vector, x)
    return x


@void_instruction
def store_sums(emitter: Emitter, address: Any, block: Any) -> None:
    """Store the horizontal sum of each vector of `block`, padded with zeros to a multiple of `LANES`."""
    for start in range(0, len(block), LANES):
        vectors = block[start : start + LANES]
        for _ in range(LANES.bit_length() - 1):  # each pass adds adjacent lanes, and packs two vectors into one
            vectors = [
                emitter.fadd(*(emitter.shuffle_lanes(a, b, range(parity, 2 * LANES, 2)) for parity in (0, 1)))
                for a, b in zip(vectors[::2], [*vectors[1::2], FLOAT_VECTOR(None)], strict=False)
            ]
        emitter.store_value(emitter.add_constant(address, 4 * start), vectors[0])
