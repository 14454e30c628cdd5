"""Products of quantized rows with packed weights. A job is a block of rows and a range of panels."""

from typing import Any

import numpy as np

from tercet.inference.int8.kernels.buffers import get_row, get_stride
from tercet.inference.int8.kernels.instructions import (
    compute_addresses,
    compute_exp,
    load_integer,
    reduce_max,
    reduce_sum,
)
from tercet.inference.int8.kernels.tiles import compute_tile, store_tile
from tercet.inference.int8.packing import PANEL_COLUMNS, TILE_ROWS
from tercet.inference.int8.records import MAX_BLOCK_ROWS, SOFTMAX_PART_COUNT, SOFTMAX_STEP_COLUMNS, Buffer
from tercet.native.target import VECTOR_BYTES
from tercet.simd import load_vector, native_function, select_maximum, splat_scalar, store_vector, view_array

# A tuple's length is a compile-time constant, so each of these templates selects one unrolled tile.
_FULL_TILE, _FOUR_ROWS, _TWO_ROWS, _ONE_ROW = ((0,) * row_count for row_count in (TILE_ROWS, 4, 2, 1))
_BLOCK_BYTES = 1 << 18  # of quantized rows, which stay in the CPU cache while they are multiplied with every panel
_TERM_BYTES = 12 * PANEL_COLUMNS  # of one panel's `column_terms`


@native_function
def count_row_blocks(call: Any, operation: Any) -> int:
    max_tiles = max(1, min(MAX_BLOCK_ROWS, _BLOCK_BYTES // operation.size) // TILE_ROWS)
    return (call.row_count - 1) // (max_tiles * TILE_ROWS) + 1


@native_function
def _locate_job(call: Any, operation: Any, job: int, part_count: int) -> tuple[int, int, int, int]:
    """Return the start and end of the rows of `job`, and the start and end of its panels."""
    block, part = job // part_count, job % part_count
    tile_count, block_count = (call.row_count - 1) // TILE_ROWS + 1, count_row_blocks(call, operation)
    return (
        tile_count * block // block_count * TILE_ROWS,
        min(tile_count * (block + 1) // block_count * TILE_ROWS, call.row_count),
        operation.panel_count * part // part_count,
        operation.panel_count * (part + 1) // part_count,
    )


@native_function
def run_product(call: Any, operation: Any, job: int, job_count: int) -> None:
    part_count = job_count // count_row_blocks(call, operation)
    row_start, row_end, panel_start, panel_end = _locate_job(call, operation, job, part_count)
    address = get_row(call, operation.target, row_start) + 4 * PANEL_COLUMNS * panel_start
    for plane in range(call.plane_count):
        output = address, get_stride(call, operation.target), operation.should_accumulate | plane
        _multiply_panels(call, operation, plane, (row_start, row_end, panel_start, panel_end), output)


@native_function
def _multiply_panels(call: Any, operation: Any, plane: int, bounds: Any, output: Any) -> None:
    """Multiply the rows and panels in `bounds`. Each tile of a panel prefetches a part of the next panel.

    `output` is the address of the first result, the bytes per row, and 1 to accumulate or 0 to overwrite.
    """
    row_start, row_end, panel_start, panel_end = bounds
    row_count, input_size = row_end - row_start, operation.size
    rows = (
        get_row(call, Buffer.QUANTIZED.value, plane * call.row_count + row_start),
        get_stride(call, Buffer.QUANTIZED.value),
        get_row(call, Buffer.ROW_SCALES.value, plane) + 4 * row_start,
    )
    prefetch_stride = 4 * PANEL_COLUMNS // ((row_count - 1) // TILE_ROWS + 1)
    for index in range(panel_start, panel_end):
        weights = operation.panels + index * PANEL_COLUMNS * input_size
        terms = operation.column_terms + (plane * operation.panel_count + index) * _TERM_BYTES
        panel_output = output[0] + 4 * PANEL_COLUMNS * (index - panel_start), output[1], output[2]
        prefetch_address = weights + (PANEL_COLUMNS * input_size if row_count > TILE_ROWS else 4096)
        start = 0
        while start < row_count:
            panel = weights, terms, input_size, prefetch_address, prefetch_stride
            if start + TILE_ROWS <= row_count:
                start += _multiply_tile(_FULL_TILE, rows, start, panel, panel_output)
            elif start + 4 <= row_count:
                start += _multiply_tile(_FOUR_ROWS, rows, start, panel, panel_output)
            elif start + 2 <= row_count:
                start += _multiply_tile(_TWO_ROWS, rows, start, panel, panel_output)
            else:
                start += _multiply_tile(_ONE_ROW, rows, start, panel, panel_output)
            prefetch_address += prefetch_stride * input_size // 4


@native_function
def _multiply_tile(template: Any, rows: Any, start: int, panel: Any, output: Any) -> int:
    """Multiply `len(template)` of `rows`, from index `start`, with one panel. Return that row count."""
    row_address, row_stride, scales = rows
    weights, column_terms, input_size, prefetch_address, prefetch_stride = panel
    output_address, output_stride, should_accumulate = output
    row_addresses = compute_addresses(template, row_address + start * row_stride, row_stride)
    tile = compute_tile(row_addresses, weights, input_size, prefetch_address, prefetch_stride)
    output_addresses = compute_addresses(template, output_address + start * output_stride, output_stride)
    store_tile(output_addresses, tile, scales + 4 * start, column_terms, should_accumulate)
    return len(template)


@native_function
def run_online_softmax(call: Any, operation: Any, job: int, scratch: int) -> None:
    """Write the maximum of each row's logits in one part of the vocabulary, and their sum of exponentials.

    A row of `scratch` holds each lane's running maximum, its sum relative to that maximum, and one step's logits.
    """
    row_start, row_end, panel_start, panel_end = _locate_job(call, operation, job, np.int64(SOFTMAX_PART_COUNT))
    stride, step_panels = 2 * VECTOR_BYTES + 4 * SOFTMAX_STEP_COLUMNS, SOFTMAX_STEP_COLUMNS // PANEL_COLUMNS
    for row in range(row_end - row_start):
        store_vector(scratch + row * stride, splat_scalar(-1e30))
        store_vector(scratch + row * stride + VECTOR_BYTES, splat_scalar(0.0))
    for start in range(panel_start, panel_end, step_panels):
        end = min(start + step_panels, panel_end)
        output = scratch + 2 * VECTOR_BYTES, stride, np.int64(0)
        _multiply_panels(call, operation, np.int64(0), (row_start, row_end, start, end), output)
        for row in range(row_start, row_end):
            state, column_count = scratch + (row - row_start) * stride, (end - start) * PANEL_COLUMNS
            logits = state + 2 * VECTOR_BYTES
            maximum = previous_maximum = load_vector(state)
            for offset in range(0, 4 * column_count, VECTOR_BYTES):
                maximum = select_maximum(maximum, load_vector(logits + offset))
            total = load_vector(state + VECTOR_BYTES) * compute_exp(previous_maximum - maximum)
            for offset in range(0, 4 * column_count, VECTOR_BYTES):
                total = total + compute_exp(load_vector(logits + offset) - maximum)
            store_vector(state, maximum)
            store_vector(state + VECTOR_BYTES, total)
            column = load_integer(get_row(call, Buffer.TARGETS.value, 0), row) - start * PANEL_COLUMNS
            if 0 <= column < column_count:
                results = view_array(get_row(call, operation.target, row), 2 * SOFTMAX_PART_COUNT + 1, np.float32)
                results[-1] = view_array(logits, column_count, np.float32)[column]
    for row in range(row_start, row_end):
        state = scratch + (row - row_start) * stride
        result = view_array(get_row(call, operation.target, row) + 8 * (job % SOFTMAX_PART_COUNT), 2, np.float32)
        result[0] = reduce_max(load_vector(state))
        lane_factors = compute_exp(load_vector(state) - splat_scalar(result[0]))
        result[1] = reduce_sum(load_vector(state + VECTOR_BYTES) * lane_factors)
