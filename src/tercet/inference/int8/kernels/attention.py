"""The attention kernels. A query is one head of one token; those of a KV head are numbered token by token.

Consecutive queries are processed as a tile over the cache slots that they share, and separately over the others. Both
ways perform the same arithmetic in the same order, so a query's result does not depend on the rest of its batch.
"""

from typing import Any

import numpy as np

from tercet.inference.int8.kernels.attention_tiles import (
    CACHE_VECTOR_BYTES,
    KEY_TILE_SIZE,
    add_key_products,
    add_weighted_value,
    create_zero_tile,
    load_tile,
    offset_addresses,
    prefetch_rows,
    store_cache_vector,
    store_rows,
    store_scores,
)
from tercet.inference.int8.kernels.buffers import get_row
from tercet.inference.int8.kernels.instructions import (
    compute_addresses,
    compute_exp,
    compute_inverse_sqrt,
    load_integer,
    reduce_max,
    reduce_sum,
)
from tercet.inference.int8.kernels.quantization import compute_moments
from tercet.inference.int8.packing import KV_DTYPE
from tercet.inference.int8.records import QUERY_TILE_SIZE
from tercet.native.target import CACHE_LINE_BYTES, LANES, VECTOR_BYTES
from tercet.simd import load_vector, native_function, select_maximum, splat_scalar, store_vector

_QUERY_TILE, _FOUR_VECTORS, _TWO_VECTORS = (0,) * QUERY_TILE_SIZE, (0,) * 4, (0,) * 2  # templates
_ITEM_BYTES = KV_DTYPE.itemsize


@native_function
def store_keys_and_values(call: Any, operation: Any, attention: Any, token: int, scratch: int) -> None:
    head_bytes, position = 4 * attention.head_size, load_integer(attention.positions, token)
    slot_offset = load_integer(get_slots(attention, token), position) * attention.head_size * _ITEM_BYTES
    gains = operation.affine + head_bytes if operation.affine else 0
    for kv_head in range(attention.kv_head_count):
        key = get_row(call, operation.source, token) + (attention.head_count + kv_head) * head_bytes
        value = key + attention.kv_head_count * head_bytes
        _prepare_head(attention, key, scratch, position, 1.0, gains, operation.epsilon)
        keys, values, _ = _locate_cache(operation, attention, kv_head)
        for index in range(attention.head_size // LANES):
            offset = slot_offset + index * CACHE_VECTOR_BYTES
            store_cache_vector(keys + offset, load_vector(scratch + index * VECTOR_BYTES))
            store_cache_vector(values + offset, load_vector(value + index * VECTOR_BYTES))


@native_function
def count_query_tiles(call: Any, attention: Any) -> int:
    return (call.row_count * attention.head_count // attention.kv_head_count - 1) // QUERY_TILE_SIZE + 1


@native_function
def run_attention(call: Any, operation: Any, attention: Any, job: int, job_count: int, scratch: int) -> None:
    """A job is a KV head and a range of its queries. Later tokens have more keys, so their jobs run first."""
    kv_head, part_count = job % attention.kv_head_count, job_count // attention.kv_head_count
    part, tile_count = part_count - 1 - job // attention.kv_head_count, count_query_tiles(call, attention)
    query_count = call.row_count * attention.head_count // attention.kv_head_count
    for tile in range(tile_count * part // part_count, tile_count * (part + 1) // part_count):
        first = tile * QUERY_TILE_SIZE
        _attend_tile(call, operation, attention, kv_head, first, min(QUERY_TILE_SIZE, query_count - first), scratch)


@native_function
def _attend_tile(call: Any, operation: Any, attention: Any, kv_head: int, first: int, count: int, scratch: int) -> None:
    """Process `count` queries from index `first`. A row of `scratch` holds a query (later its result) and scores."""
    head_bytes, group_size = 4 * attention.head_size, attention.head_count // attention.kv_head_count
    stride = head_bytes + (attention.max_length // LANES + 2) * VECTOR_BYTES
    cache, first_slots = _locate_cache(operation, attention, kv_head), get_slots(attention, first // group_size)
    shared_length = attention.max_length if count == QUERY_TILE_SIZE else 0
    for index in range(count):
        token, head = (first + index) // group_size, kv_head * group_size + (first + index) % group_size
        source = get_row(call, operation.source, token) + head * head_bytes
        position, scale = load_integer(attention.positions, token), compute_inverse_sqrt(head_bytes / 4)
        _prepare_head(attention, source, scratch + index * stride, position, scale, operation.affine, operation.epsilon)
        shared_length = min(shared_length, load_integer(attention.attention_lengths, token))
        shared_length = _count_common_slots(first_slots, get_slots(attention, token), shared_length)

    rows = compute_addresses(_QUERY_TILE, scratch, stride)
    _score_keys(rows, head_bytes, cache, first_slots, np.int64(0), shared_length)
    for index in range(count):
        token, row = (first + index) // group_size, scratch + index * stride
        length = load_integer(attention.attention_lengths, token)
        _score_keys((row,), head_bytes, cache, get_slots(attention, token), shared_length, length)
        _apply_softmax(row + head_bytes, length)
        for offset in range(0, head_bytes, VECTOR_BYTES):
            store_vector(row + offset, splat_scalar(0.0))
    _add_values(rows, head_bytes, cache, first_slots, np.int64(0), shared_length)
    for index in range(count):
        token, head = (first + index) // group_size, kv_head * group_size + (first + index) % group_size
        row, length = scratch + index * stride, load_integer(attention.attention_lengths, token)
        _add_values((row,), head_bytes, cache, get_slots(attention, token), shared_length, length)
        target = get_row(call, operation.target, token) + head * head_bytes
        for offset in range(0, head_bytes, VECTOR_BYTES):
            store_vector(target + offset, load_vector(row + offset))


@native_function
def get_slots(attention: Any, token: int) -> int:
    """Return the address of the slot table's row for the sequence of `token`."""
    return attention.slot_table + 8 * attention.max_length * load_integer(attention.sequence_indices, token)


@native_function
def _count_common_slots(first_slots: int, second_slots: int, max_count: int) -> int:
    if first_slots != second_slots:
        for index in range(max_count):
            if load_integer(first_slots, index) != load_integer(second_slots, index):
                return index
    return max_count


@native_function
def _locate_cache(operation: Any, attention: Any, kv_head: int) -> tuple[int, int, int]:
    """Return the address of the keys of `kv_head`, the address of its values, and the bytes per slot."""
    slot_bytes = attention.head_size * _ITEM_BYTES
    index = operation.layer_index % attention.layer_count * attention.kv_head_count + kv_head
    keys = attention.kv_cache + 2 * index * attention.slot_count * slot_bytes
    return keys, keys + attention.slot_count * slot_bytes, slot_bytes


@native_function
def _prepare_head(
    attention: Any, source: int, target: int, position: int, scale: float, gains: int, epsilon: float
) -> None:
    """Copy a head, times `scale`, with its RMS norm unless `gains` is 0, and with its rotary embedding, if any."""
    head_bytes = 4 * attention.head_size
    if gains:
        scale *= compute_moments(source, head_bytes, np.bool_(False), epsilon)[1]
    for offset in range(0, head_bytes, VECTOR_BYTES):
        x = load_vector(source + offset) * splat_scalar(scale)
        store_vector(target + offset, x * load_vector(gains + offset) if gains else x)
    half, table_row = head_bytes // 2, attention.rotary_table + position * head_bytes
    for offset in range(0, half if attention.rotary_table else 0, VECTOR_BYTES):
        first, second = load_vector(target + offset), load_vector(target + half + offset)
        cos, sin = load_vector(table_row + offset), load_vector(table_row + half + offset)
        store_vector(target + offset, first * cos - second * sin)
        store_vector(target + half + offset, second * cos + first * sin)


@native_function
def _score_keys(rows: Any, head_bytes: int, cache: Any, slots: int, start: int, end: int) -> None:
    """Write the scores of positions `start` to `end`, and at most three unused ones after them."""
    keys, values, slot_bytes = cache
    for position in range(start, end, KEY_TILE_SIZE):
        addresses = (
            keys + slot_bytes * load_integer(slots, position),
            keys + slot_bytes * load_integer(slots, min(position + 1, end - 1)),
            keys + slot_bytes * load_integer(slots, min(position + 2, end - 1)),
            keys + slot_bytes * load_integer(slots, min(position + 3, end - 1)),
        )
        for offset in range(0, slot_bytes, CACHE_LINE_BYTES):
            prefetch_rows(addresses, values - keys + offset)
        tile = create_zero_tile(rows, addresses)
        for index in range(head_bytes // VECTOR_BYTES):
            tile = add_key_products(tile, rows, addresses, index)
        store_scores(rows, head_bytes + 4 * position, tile)


@native_function
def _apply_softmax(scores: int, count: int) -> None:
    store_vector(scores + 4 * count, splat_scalar(-1e30))  # masks the unused lanes of the last vector
    maxima, sums = splat_scalar(-1e30), splat_scalar(0.0)
    for address in range(scores, scores + 4 * count, VECTOR_BYTES):
        maxima = select_maximum(maxima, load_vector(address))
    maximum = splat_scalar(reduce_max(maxima))
    for address in range(scores, scores + 4 * count, VECTOR_BYTES):
        # The floor keeps the weights and their products far from subnormal numbers, which are slow.
        weights = compute_exp(select_maximum(load_vector(address) - maximum, splat_scalar(-40.0)))
        store_vector(address, weights)
        sums = sums + weights
    factor = splat_scalar(1 / reduce_sum(sums))
    for address in range(scores, scores + 4 * count, VECTOR_BYTES):
        store_vector(address, load_vector(address) * factor)


@native_function
def _add_values(rows: Any, head_bytes: int, cache: Any, slots: int, start: int, end: int) -> None:
    """Add the weighted values of positions `start` to `end` to the result at the start of each of `rows`."""
    vector_count = head_bytes // VECTOR_BYTES if start < end else 0
    for index in range(0, vector_count - 3, 4):
        _add_value_columns(_FOUR_VECTORS, index, rows, head_bytes, cache, slots, start, end)
    if vector_count % 4:
        _add_value_columns(_TWO_VECTORS, vector_count - 2, rows, head_bytes, cache, slots, start, end)


@native_function
def _add_value_columns(
    template: Any, first_vector: int, rows: Any, head_bytes: int, cache: Any, slots: int, start: int, end: int
) -> None:
    values, slot_bytes = cache[1] + first_vector * CACHE_VECTOR_BYTES, cache[2]
    results, weights = offset_addresses(rows, first_vector * VECTOR_BYTES), offset_addresses(rows, head_bytes)
    tile = load_tile(results, template)
    for position in range(start, end):
        tile = add_weighted_value(tile, weights, 4 * position, values + slot_bytes * load_integer(slots, position))
    store_rows(results, tile)
