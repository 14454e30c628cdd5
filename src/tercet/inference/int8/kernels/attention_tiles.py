"""The register tiles of attention. A tile is a tuple of vectors, with the same number of them for each query."""

from typing import Any

from llvmlite import ir
from numba import types

from tercet.inference.int8.packing import KV_DTYPE
from tercet.native.target import LANES, VECTOR_BYTES
from tercet.simd import FLOAT_VECTOR, Emitter, define_instruction, vector_type, void_instruction

KEY_TILE_SIZE = 4  # keys that are scored together
CACHE_VECTOR_BYTES = LANES * KV_DTYPE.itemsize

_IS_HALF = KV_DTYPE.itemsize == 2
_HALF_VECTOR = ir.VectorType(ir.HalfType(), LANES)
_MAX_HALF = 65504.0

_create_tile = define_instruction(lambda rows, columns, *_: types.UniTuple(vector_type, len(rows) * len(columns)))
_update_tile = define_instruction(lambda tile, *_: tile)


def _load_cache_vector(emitter: Emitter, address: Any) -> Any:
    if _IS_HALF:
        return emitter.fpext(emitter.load_value(address, _HALF_VECTOR), FLOAT_VECTOR)
    return emitter.load_value(address)


@void_instruction
def store_cache_vector(emitter: Emitter, address: Any, x: Any) -> None:
    if _IS_HALF:
        x = emitter.clip_vector(x, FLOAT_VECTOR([-_MAX_HALF] * LANES), FLOAT_VECTOR([_MAX_HALF] * LANES))
        x = emitter.fptrunc(x, _HALF_VECTOR)
    emitter.store_value(address, x)


@void_instruction
def prefetch_rows(emitter: Emitter, rows: Any, offset: Any) -> None:
    for row in rows:
        emitter.prefetch_line(emitter.add(row, offset), is_write=False, locality=2)


@_create_tile
def create_zero_tile(emitter: Emitter, rows: Any, columns: Any) -> Any:
    return [FLOAT_VECTOR(None)] * (len(rows) * len(columns))


@_create_tile
def load_tile(emitter: Emitter, rows: Any, template: Any) -> Any:
    """Load `len(template)` consecutive vectors from each of the addresses `rows`."""
    return [emitter.load_value(emitter.add_constant(r, i * VECTOR_BYTES)) for r in rows for i in range(len(template))]


@void_instruction
def store_rows(emitter: Emitter, rows: Any, tile: Any) -> None:
    """The inverse of `load_tile`."""
    for index, vector in enumerate(tile):
        row, column = divmod(index, len(tile) // len(rows))
        emitter.store_value(emitter.add_constant(rows[row], column * VECTOR_BYTES), vector)


@define_instruction(lambda rows, *_: types.UniTuple(types.int64, len(rows)))
def offset_addresses(emitter: Emitter, rows: Any, offset: Any) -> Any:
    return [emitter.add(row, offset) for row in rows]


@_update_tile
def add_key_products(emitter: Emitter, tile: Any, queries: Any, keys: Any, index: Any) -> Any:
    """Add queries[q]·keys[k], at vector `index` of each, to tile[q][k]. `keys` are addresses in the KV cache."""
    query_offset, key_offset = (emitter.mul(index, index.type(size)) for size in (VECTOR_BYTES, CACHE_VECTOR_BYTES))
    query_vectors = [emitter.load_value(emitter.add(query, query_offset)) for query in queries]
    for k, key in enumerate(keys):
        key_vector = _load_cache_vector(emitter, emitter.add(key, key_offset))
        for q, query_vector in enumerate(query_vectors):
            tile[q * len(keys) + k] = emitter.multiply_add(query_vector, key_vector, tile[q * len(keys) + k])
    return tile


@void_instruction
def store_scores(emitter: Emitter, rows: Any, offset: Any, tile: Any) -> None:
    """Store the horizontal sums of each query's `KEY_TILE_SIZE` vectors at `offset` from its address in `rows`."""

    def add_pairs(a: Any, b: Any) -> Any:  # within each 128 bits, where shuffles are cheapest
        lanes = [start + i for start in range(0, LANES, 4) for i in (0, 2, LANES, LANES + 2)]
        return emitter.fadd(*(emitter.shuffle_lanes(a, b, [lane + parity for lane in lanes]) for parity in (0, 1)))

    for index, row in enumerate(rows):
        a, b, c, d = tile[index * KEY_TILE_SIZE : (index + 1) * KEY_TILE_SIZE]
        sums = add_pairs(add_pairs(a, b), add_pairs(c, d))
        while (half := sums.type.count // 2) >= KEY_TILE_SIZE:
            sums = emitter.fadd(*(emitter.shuffle_lanes(sums, sums, range(s, s + half)) for s in (0, half)))
        emitter.store_value(emitter.add(row, offset), sums)


@_update_tile
def add_weighted_value(emitter: Emitter, tile: Any, weights: Any, offset: Any, value: Any) -> Any:
    """Add weights[q]·value to tile[q]. Each weight is at `offset` from its address, and `value` is in the KV cache."""
    width = len(tile) // len(weights)
    factors = [emitter.splat_element(emitter.add(address, offset), 0) for address in weights]
    for column in range(width):
        vector = _load_cache_vector(emitter, emitter.add_constant(value, column * CACHE_VECTOR_BYTES))
        for q, factor in enumerate(factors):
            tile[q * width + column] = emitter.multiply_add(factor, vector, tile[q * width + column])
    return tile
