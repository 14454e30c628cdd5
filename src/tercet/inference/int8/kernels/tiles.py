"""The int8 matrix product of one register tile, for each instruction set.

Each `_add_*_products` function adds to each int32 lane of `sums` the dot product of the lane's four activation bytes
and four weight bytes, for each pair of vectors in `steps`.
"""

import functools
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from tercet.inference.int8.kernels.instructions import INT32, INT32_VECTOR
from tercet.inference.int8.packing import COLUMN_VECTORS, DOT_PRODUCT, GROUP_STEPS, PANEL_COLUMNS
from tercet.native.target import LANES, VECTOR_BYTES
from tercet.simd import FLOAT_VECTOR, Emitter, define_instruction, vector_type, void_instruction

_INT8_VECTOR, _INT16_VECTOR = ir.VectorType(ir.IntType(8), 4 * LANES), ir.VectorType(ir.IntType(16), 2 * LANES)


def _add_vnni_products(emitter: Emitter, sums: Any, steps: list[tuple[Any, Any]]) -> Any:
    # Newer LLVM versions declare byte vectors as the operands, and upgrade this int32 signature.
    return emitter.call_intrinsic(f"llvm.x86.avx512.vpdpbusd.{32 * LANES}", INT32_VECTOR, sums, *steps[0])


def _add_pmaddubsw_products(emitter: Emitter, sums: Any, steps: list[tuple[Any, Any]]) -> Any:
    multiply_name, widen_name = (
        ("avx512.pmaddubs.w.512", "avx512.pmaddw.d.512") if LANES == 16 else ("avx2.pmadd.ub.sw", "avx2.pmadd.wd")
    )
    operands = ([emitter.bitcast(operand, _INT8_VECTOR) for operand in step] for step in steps)
    products = (emitter.call_intrinsic(f"llvm.x86.{multiply_name}", _INT16_VECTOR, *pair) for pair in operands)
    widened = emitter.call_intrinsic(
        f"llvm.x86.{widen_name}", INT32_VECTOR, functools.reduce(emitter.add, products), _INT16_VECTOR([1] * 2 * LANES)
    )
    return emitter.add(sums, widened)


def _add_sdot_products(emitter: Emitter, sums: Any, steps: list[tuple[Any, Any]]) -> Any:
    halves = []
    for lanes in (range(4), range(4, 8)):  # a NEON register holds half of a vector
        total, *operands = (emitter.shuffle_lanes(vector, vector, lanes) for vector in (sums, *steps[0]))
        activations, weights = (emitter.bitcast(operand, ir.VectorType(ir.IntType(8), 16)) for operand in operands)
        halves.append(
            emitter.call_intrinsic("llvm.aarch64.neon.sdot.v4i32.v16i8", total.type, total, weights, activations)
        )
    return emitter.shuffle_lanes(halves[0], halves[1], range(LANES))


def _add_portable_products(emitter: Emitter, sums: Any, steps: list[tuple[Any, Any]]) -> Any:
    """Use only shifts, additions and 16-bit products. Two products sum to at most 2·127², which fits in 16 bits."""

    def split_lanes(x: Any) -> tuple[Any, Any]:
        """Return the low half and the high half of each lane, sign-extended."""
        shift = x.type([x.type.element.width // 2] * x.type.count)
        return emitter.ashr(emitter.shl(x, shift), shift), emitter.ashr(x, shift)

    activations, weights = (split_lanes(emitter.bitcast(operand, _INT16_VECTOR)) for operand in steps[0])
    pair_sums = emitter.add(*map(emitter.mul, activations, weights))
    return emitter.add(sums, emitter.add(*split_lanes(emitter.bitcast(pair_sums, INT32_VECTOR))))


_DOT_PRODUCTS = {
    "vnni": _add_vnni_products,
    "pmaddubsw": _add_pmaddubsw_products,
    "sdot": _add_sdot_products,
    "portable": _add_portable_products,
}


@define_instruction(lambda rows, *_: types.UniTuple(vector_type, len(rows) * COLUMN_VECTORS))
def compute_tile(
    emitter: Emitter, rows: Any, panel: Any, input_size: Any, prefetch_address: Any, prefetch_stride: Any
) -> Any:
    """Return the int32 sums Σₖ rows[r][k]·panel[k][column], in row-major order.

    Each of `rows` is the address of `input_size` bytes. `panel` is the address of signed bytes, laid out as
    [input_size / 4, columns, 4]. Each step also prefetches the next `prefetch_stride` bytes from `prefetch_address`.
    """
    sums = [cgutils.alloca_once_value(emitter.builder, INT32_VECTOR(None)) for _ in range(len(rows) * COLUMN_VECTORS)]
    constant = input_size.type
    with cgutils.for_range(emitter.builder, emitter.udiv(input_size, constant(4 * GROUP_STEPS))) as groups:
        steps = [emitter.add_constant(emitter.mul(groups.index, constant(GROUP_STEPS)), i) for i in range(GROUP_STEPS)]
        addresses = [emitter.add(panel, emitter.mul(step, constant(4 * PANEL_COLUMNS))) for step in steps]
        columns = [
            [emitter.load_value(emitter.add_constant(address, offset), INT32_VECTOR) for address in addresses]
            for offset in range(0, 4 * PANEL_COLUMNS, VECTOR_BYTES)
        ]
        for start in (emitter.add(prefetch_address, emitter.mul(step, prefetch_stride)) for step in steps):
            for address in (start, emitter.add(start, emitter.lshr(prefetch_stride, constant(1))))[: LANES // 8]:
                emitter.prefetch_line(address, is_write=False, locality=2)
        for row_index, row in enumerate(rows):
            inputs = [
                emitter.splat_scalar(emitter.load_value(emitter.add(row, emitter.shl(step, constant(2))), INT32))
                for step in steps
            ]
            for total, weights in zip(sums[row_index * COLUMN_VECTORS :], columns, strict=False):
                operands = list(zip(inputs, weights, strict=True))
                emitter.store(_DOT_PRODUCTS[DOT_PRODUCT](emitter, emitter.load(total), operands), total)
    return [emitter.bitcast(emitter.load(total), FLOAT_VECTOR) for total in sums]


@void_instruction
def store_tile(
    emitter: Emitter, outputs: Any, tile: Any, row_scales: Any, column_terms: Any, should_accumulate: Any
) -> None:
    """Dequantize: outputs[r][c] = (tile[r][c] − correction[c])·row_scales[r]·scale[c] + bias[c].

    If `should_accumulate` is 1, add to `outputs` instead. `column_terms` is the address of a panel's zero-point
    corrections (int32), followed by its scales and its biases.
    """
    for is_accumulating in (0, 1):
        with emitter.if_then(emitter.icmp_unsigned("==", should_accumulate, should_accumulate.type(is_accumulating))):
            for column in range(COLUMN_VECTORS):
                correction, scale, bias = (
                    emitter.load_value(emitter.add_constant(column_terms, index * VECTOR_BYTES))
                    for index in range(column, 3 * COLUMN_VECTORS, COLUMN_VECTORS)
                )
                for row, output in enumerate(outputs):
                    address = emitter.add_constant(output, column * VECTOR_BYTES)
                    sums = emitter.sub(
                        emitter.bitcast(tile[row * COLUMN_VECTORS + column], INT32_VECTOR),
                        emitter.bitcast(correction, INT32_VECTOR),
                    )
                    addend = emitter.fadd(bias, emitter.load_value(address)) if is_accumulating else bias
                    scales = emitter.fmul(scale, emitter.splat_element(row_scales, row))
                    emitter.store_value(
                        address, emitter.multiply_add(emitter.sitofp(sums, FLOAT_VECTOR), scales, addend)
                    )
