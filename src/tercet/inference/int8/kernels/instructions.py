"""The instructions that int8 inference needs beyond `tercet.simd`. Integer vectors are bitcast to `Vector`."""

import functools
import math
import os
from typing import Any

from llvmlite import ir
from numba import types

from tercet.native.target import IS_ARM64, IS_X86, LANES
from tercet.simd import (
    FLOAT_VECTOR,
    Emitter,
    addresses_instruction,
    define_instruction,
    vector_instruction,
    void_instruction,
)

INT32, _INT64 = ir.IntType(32), ir.IntType(64)
INT32_VECTOR = ir.VectorType(INT32, LANES)
_BUTTERFLY_STRIDES = [1 << power for power in range(LANES.bit_length() - 1)]

_integer_instruction = define_instruction(lambda *_: types.int64)


def _round_lanes(emitter: Emitter, x: Any) -> Any:
    """Round to even, for |x| < 2²². On some CPUs, `llvm.rint` would call the C library for each lane."""
    offset = FLOAT_VECTOR([1.5 * 2**23] * LANES)
    return emitter.fsub(emitter.fadd(x, offset), offset)


round_lanes = vector_instruction(_round_lanes)


@void_instruction
def store_bytes(emitter: Emitter, address: Any, x: Any) -> None:
    """Convert each lane to an integer, and store its low byte."""
    emitter.store_value(address, emitter.trunc(emitter.fptosi(x, INT32_VECTOR), ir.VectorType(ir.IntType(8), LANES)))


@vector_instruction
def apply_hadamard(emitter: Emitter, x: Any) -> Any:
    """Return the unnormalized Walsh-Hadamard transform of the lanes."""
    for stride in _BUTTERFLY_STRIDES:
        signs = FLOAT_VECTOR([-1.0 if lane & stride else 1.0 for lane in range(LANES)])
        x = emitter.multiply_add(x, signs, emitter.shuffle_lanes(x, x, [lane ^ stride for lane in range(LANES)]))
    return x


@vector_instruction
def compute_exp(emitter: Emitter, x: Any) -> Any:
    """Return eˣ = 2ⁿ·eʳ, with a Taylor series for eʳ. For x in [−87, 88], the relative error is a few 10⁻⁶."""
    x = emitter.clip_vector(x, FLOAT_VECTOR([-87.0] * LANES), FLOAT_VECTOR([88.0] * LANES))
    n = _round_lanes(emitter, emitter.fmul(x, FLOAT_VECTOR([1 / math.log(2)] * LANES)))
    r = emitter.multiply_add(n, FLOAT_VECTOR([-math.log(2)] * LANES), x)
    coefficients = (FLOAT_VECTOR([1 / math.factorial(power)] * LANES) for power in range(5, -1, -1))
    series = functools.reduce(lambda total, coefficient: emitter.multiply_add(total, r, coefficient), coefficients)
    exponent = emitter.add(emitter.fptosi(n, INT32_VECTOR), INT32_VECTOR([127] * LANES))
    return emitter.fmul(series, emitter.bitcast(emitter.shl(exponent, INT32_VECTOR([23] * LANES)), FLOAT_VECTOR))


@define_instruction(lambda *_: types.float64)
def compute_inverse_sqrt(emitter: Emitter, x: Any) -> Any:
    """Return 1/√x for a float64. `math.sqrt` would call the C library."""
    return emitter.fdiv(x.type(1.0), emitter.call_intrinsic("llvm.sqrt.f64", x.type, x))


@define_instruction(lambda *_: types.float32)
def reduce_sum(emitter: Emitter, x: Any) -> Any:
    return _reduce_lanes(emitter, emitter.fadd, x)


@define_instruction(lambda *_: types.float32)
def reduce_max(emitter: Emitter, x: Any) -> Any:
    return _reduce_lanes(emitter, emitter.select_maximum, x)


def _reduce_lanes(emitter: Emitter, combine: Any, x: Any) -> Any:
    for stride in _BUTTERFLY_STRIDES:
        x = combine(x, emitter.shuffle_lanes(x, x, [lane ^ stride for lane in range(LANES)]))
    return emitter.extract_element(x, INT32(0))


@addresses_instruction
def compute_addresses(emitter: Emitter, template: Any, start: Any, stride: Any) -> Any:
    """Return `len(template)` addresses from `start`, `stride` bytes apart."""
    return [emitter.add(start, emitter.mul(stride, stride.type(index))) for index in range(len(template))]


@_integer_instruction
def load_integer(emitter: Emitter, address: Any, index: Any) -> Any:
    """Return element `index` of the int64 array at `address`."""
    return emitter.load_value(emitter.add(address, emitter.mul(index, _INT64(8))), _INT64)


@_integer_instruction
def increment_counter(emitter: Emitter, address: Any) -> Any:
    """Atomically increment the int64 at `address`, with release ordering, and return its previous value."""
    return emitter.atomic_rmw("add", emitter.inttoptr(address, _INT64.as_pointer()), _INT64(1), "release")


@_integer_instruction
def load_counter(emitter: Emitter, address: Any) -> Any:
    """Atomically load the int64 at `address`, with acquire ordering."""
    return emitter.load_atomic(emitter.inttoptr(address, _INT64.as_pointer()), "acquire", 8, typ=_INT64)


@void_instruction
def pause_core(emitter: Emitter) -> None:
    """Delay a spin loop by some tens of cycles."""
    if IS_X86:
        emitter.call_intrinsic("llvm.x86.sse2.pause", ir.VoidType())
    elif IS_ARM64:
        emitter.call_intrinsic("llvm.aarch64.isb", ir.VoidType(), INT32(15))


@void_instruction
def sleep_thread(emitter: Emitter) -> None:
    """Release the core briefly, so that the operating system can run a preempted thread on it."""
    name, duration = ("Sleep", 0) if os.name == "nt" else ("usleep", 50)
    emitter.call_intrinsic(name, INT32, INT32(duration))
