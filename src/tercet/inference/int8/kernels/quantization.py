"""Row-wise kernels: norms, activations, and the quantization of a linear layer's weights and inputs."""

from typing import Any

import numpy as np

from tercet.inference.int8.kernels.buffers import get_row
from tercet.inference.int8.kernels.instructions import (
    apply_hadamard,
    compute_exp,
    compute_inverse_sqrt,
    reduce_max,
    reduce_sum,
    round_lanes,
    store_bytes,
)
from tercet.inference.int8.packing import ACTIVATION_LIMIT, GROUP_STEPS, PANEL_COLUMNS, ZERO_POINT, InputTransform
from tercet.inference.int8.records import Buffer
from tercet.native.target import VECTOR_BYTES
from tercet.simd import (
    load_vector,
    multiply_add,
    native_function,
    select_maximum,
    splat_scalar,
    store_vector,
    view_array,
)

_MAX_HADAMARD_SIZE = 256  # channels that are rotated together


@native_function
def quantize_row(call: Any, operation: Any, row: int, scratch: int) -> None:
    factor = _transform_row(get_row(call, operation.source, row), operation, scratch)
    for plane in range(call.plane_count):
        output = get_row(call, Buffer.QUANTIZED.value, plane * call.row_count + row)
        scales = view_array(get_row(call, Buffer.ROW_SCALES.value, plane), call.row_count, np.float32)
        scales[row] = factor * _round_row(scratch, 4 * operation.size, output, ZERO_POINT, float(ACTIVATION_LIMIT))


@native_function
def normalize_row(call: Any, operation: Any, row: int) -> None:
    values, row_bytes, gains = get_row(call, operation.target, row), 4 * operation.size, operation.affine
    mean, inverse_std = compute_moments(values, row_bytes, np.bool_(True), operation.epsilon)
    for offset in range(0, row_bytes, VECTOR_BYTES):
        x = (load_vector(values + offset) - splat_scalar(mean)) * splat_scalar(inverse_std)
        biases = load_vector(gains + row_bytes + offset)
        store_vector(values + offset, multiply_add(x, load_vector(gains + offset), biases))


@native_function
def add_offsets(call: Any, operation: Any, row: int) -> None:
    source = get_row(call, operation.source, operation.layer_index * call.row_count + row)
    target = get_row(call, operation.target, row)
    for offset in range(0, 4 * operation.size, VECTOR_BYTES):
        store_vector(target + offset, load_vector(target + offset) + load_vector(source + offset))


@native_function
def pack_panel(call: Any, operation: Any, panel_index: int, scratch: int) -> None:
    """Quantize one panel's weights. Set its corrections and scales, and add weight·(mean input) to its biases."""
    size, input_mean = operation.size, get_row(call, operation.target, 0)
    panel = view_array(operation.panels + panel_index * PANEL_COLUMNS * size, PANEL_COLUMNS * size // 4, np.int32)
    terms_address, quantized = operation.column_terms + panel_index * 12 * PANEL_COLUMNS, scratch + 4 * size
    corrections = view_array(terms_address, PANEL_COLUMNS, np.int32)
    terms = view_array(terms_address, 3 * PANEL_COLUMNS, np.float32)
    for column in range(min(PANEL_COLUMNS, call.row_count - panel_index * PANEL_COLUMNS)):
        row = get_row(call, operation.source, panel_index * PANEL_COLUMNS + column)
        factor = _transform_row(row, operation, scratch)
        limit = _compute_weight_limit(view_array(scratch, size, np.float32))
        terms[PANEL_COLUMNS + column] = factor * _round_row(scratch, 4 * size, quantized, 0, limit)
        sums = splat_scalar(0.0)
        for offset in range(0, 4 * size, VECTOR_BYTES):
            sums = multiply_add(load_vector(row + offset), load_vector(input_mean + offset), sums)
        terms[2 * PANEL_COLUMNS + column] += reduce_sum(sums)
        for weight in view_array(quantized, size, np.int8):
            corrections[column] += ZERO_POINT * weight
        for index, four_weights in enumerate(view_array(quantized, size // 4, np.int32)):
            panel[index * PANEL_COLUMNS + column] = four_weights


@native_function
def compute_moments(row: int, row_bytes: int, is_centered: bool, epsilon: float) -> tuple[float, float]:
    """Return the mean (0 unless `is_centered`) and the inverse standard deviation of the floats at address `row`."""
    sums = square_sums = splat_scalar(0.0)
    for offset in range(0, row_bytes if is_centered else 0, VECTOR_BYTES):
        sums = sums + load_vector(row + offset)
    mean = reduce_sum(sums) * 4 / row_bytes
    for offset in range(0, row_bytes, VECTOR_BYTES):
        deviation = load_vector(row + offset) - splat_scalar(mean)
        square_sums = multiply_add(deviation, deviation, square_sums)
    return mean, compute_inverse_sqrt(reduce_sum(square_sums) * 4 / row_bytes + epsilon)


@native_function
def _apply_sigmoid_gate(x: Any, gate: Any) -> Any:
    return x / (splat_scalar(1.0) + compute_exp(splat_scalar(0.0) - gate))


@native_function
def _transform_row(row: int, operation: Any, buffer: int) -> float:
    """Apply the `transform` and the `affine` of `operation`, and a Hadamard rotation, to the floats at address `row`.

    Write the result to the address `buffer`, and return the factor that makes the rotation orthonormal.
    """
    row_bytes, scales = 4 * operation.size, operation.affine
    transform, epsilon = operation.transform, operation.epsilon
    mean, inverse_std = 0.0, 1.0
    if (transform == InputTransform.LAYER_NORM.value) | (transform == InputTransform.RMS_NORM.value):
        mean, inverse_std = compute_moments(row, row_bytes, transform == InputTransform.LAYER_NORM.value, epsilon)
    for offset in range(0, row_bytes, VECTOR_BYTES):
        x = load_vector(row + offset)
        if transform == InputTransform.GELU.value:  # the tanh approximation, as x·σ(2·√(2/π)·(x + 0.044715x³))
            x = _apply_sigmoid_gate(x, x * multiply_add(x * x, splat_scalar(0.0713548163), splat_scalar(1.5957691216)))
        elif transform == InputTransform.SWIGLU.value:
            x = _apply_sigmoid_gate(x, x) * load_vector(row + row_bytes + offset)
        else:
            x = (x - splat_scalar(mean)) * splat_scalar(inverse_std)
        x = multiply_add(x, load_vector(scales + offset), load_vector(scales + row_bytes + offset))
        store_vector(buffer + offset, apply_hadamard(x))
    # The remaining butterfly stages combine vectors, in blocks of the largest power of two that divides the row.
    block_bytes, stride = min(row_bytes & -row_bytes, 4 * _MAX_HADAMARD_SIZE), VECTOR_BYTES
    while stride < block_bytes:
        for offset in range(0, row_bytes // 2, VECTOR_BYTES):
            address = buffer + offset + (offset & -stride)
            a, b = load_vector(address), load_vector(address + stride)
            store_vector(address, a + b)
            store_vector(address + stride, a - b)
        stride *= 2
    return compute_inverse_sqrt(block_bytes / 4)


@native_function
def _round_row(row: int, row_bytes: int, output: int, zero_point: int, limit: float) -> float:
    """Quantize the floats at address `row` to bytes within `limit` of `zero_point`, and return the scale.

    The bytes are written to the address `output`, and `row` is overwritten with the rounding errors.
    """
    maxima = splat_scalar(1e-20)
    for offset in range(0, row_bytes, VECTOR_BYTES):
        x = load_vector(row + offset)
        maxima = select_maximum(maxima, select_maximum(x, splat_scalar(0.0) - x))
    scale = reduce_max(maxima) / limit
    for offset in range(0, row_bytes, VECTOR_BYTES):
        levels = round_lanes(load_vector(row + offset) * splat_scalar(1 / scale))
        store_bytes(output + offset // 4, levels + splat_scalar(float(zero_point)))
        store_vector(row + offset, multiply_add(levels, splat_scalar(-scale), load_vector(row + offset)))
    return scale


@native_function
def _compute_weight_limit(weights: np.ndarray) -> float:
    """Return the integer range for a column's `weights` under which no 16-bit sum in `compute_tile` overflows."""
    if GROUP_STEPS == 1:
        return 127.0
    max_weight = max_sum = 1e-20
    for start in range(0, len(weights), 4 * GROUP_STEPS):
        for pair in range(start, start + 4, 2):  # bytes 0 and 1 of each step enter one sum, and bytes 2 and 3 another
            total = magnitude = 0.0
            for index in range(pair, pair + 4 * GROUP_STEPS, 4):
                first, second = weights[index], weights[index + 1]
                total, magnitude = total + first + second, magnitude + abs(first) + abs(second)
                max_weight = max(max_weight, max(abs(first), abs(second)))
            max_sum = max(max_sum, (magnitude + abs(total)) / 2)  # of the weights of one sign
    return min(127.0, (32767 // 127 - GROUP_STEPS) * max_weight / max_sum)  # rounding adds up to 0.5 to each weight
