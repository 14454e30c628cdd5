"""Neighbours for thousands of queries: a matrix product whose scores are filtered without being stored."""

import numpy as np

from tercet import simd
from tercet.native.target import LANES, VECTOR_BYTES, allocate_aligned_zeros
from tercet.parallel import get_worker_count, iter_parallel_results
from tercet.simd import get_address, inlined, kernel, load_vector

_TILE = (0,) * (12 if LANES == 16 else 6)  # rows, whose sums for two vectors of queries fill most of the registers
_GROUP_SIZE = 2 * LANES  # queries
_CACHED_BYTES = 1 << 18  # of rows, which are scored against every group before the next are loaded


def find_nearest_tiled(
    vectors: np.ndarray, inverse_norms: np.ndarray, queries: np.ndarray, top: int
) -> tuple[np.ndarray, np.ndarray]:
    """See `search.find_nearest`."""
    group_count, dim = -(-len(queries) // _GROUP_SIZE), queries.shape[1]
    groups = allocate_aligned_zeros(group_count * dim, _GROUP_SIZE).reshape(group_count, dim, _GROUP_SIZE)
    groups[:] = np.resize(queries, (group_count, _GROUP_SIZE, dim)).transpose(0, 2, 1)
    rows, cosines = (
        np.zeros((group_count, _GROUP_SIZE, top), np.int64),
        np.full((group_count, _GROUP_SIZE, top), -np.inf, np.float32),
    )
    table, thread_count = np.asarray(vectors).view(), min(get_worker_count(), group_count)
    table.flags.writeable = False  # as a mapped file is, so that both use one compiled kernel

    def search_partition(thread: int) -> None:
        part = slice(group_count * thread // thread_count, group_count * (thread + 1) // thread_count)
        _search_groups(table, inverse_norms, groups[part], rows[part], cosines[part], _TILE)

    list(iter_parallel_results(search_partition, range(thread_count), thread_count))
    return rows.reshape(-1, top)[: len(queries)], cosines.reshape(-1, top)[: len(queries)]


@kernel
def _search_groups(
    vectors: np.ndarray,
    inverse_norms: np.ndarray,
    groups: np.ndarray,  # [groups, dim, _GROUP_SIZE]
    rows: np.ndarray,  # [groups, _GROUP_SIZE, top]
    cosines: np.ndarray,  # [groups, _GROUP_SIZE, top]
    tile: tuple[int, ...],
) -> None:
    size, dim = len(tile), vectors.shape[1]
    panels = np.zeros((1 + _CACHED_BYTES // (4 * size * dim), dim, size), np.float32)
    thresholds = np.full((len(groups), _GROUP_SIZE), -np.inf, np.float32)  # each query's lowest retained cosine
    scores = np.empty((2, size, LANES), np.float32)
    for start in range(0, len(vectors), len(panels) * size):
        row_count = min(len(panels) * size, len(vectors) - start)
        for row in range(row_count):
            for d in range(dim):
                panels[row // size, d, row % size] = vectors[start + row, d] * inverse_norms[start + row]
        for group in range(len(groups)):
            for first in range(0, row_count, size):
                _score_tile(
                    get_address(panels) + 4 * dim * first, get_address(groups[group]), dim, get_address(scores), tile
                )
                for half in range(2):
                    threshold = load_vector(get_address(thresholds) + (2 * group + half) * VECTOR_BYTES)
                    for row in range(min(size, row_count - first)):
                        if simd.has_lane_above(
                            load_vector(get_address(scores) + (half * size + row) * VECTOR_BYTES), threshold
                        ):
                            for lane in range(LANES):
                                query, score = half * LANES + lane, scores[half, row, lane]
                                if score > thresholds[group, query]:
                                    _insert_neighbour(
                                        rows[group, query], cosines[group, query], start + first + row, score
                                    )
                                    thresholds[group, query] = cosines[group, query, -1]
    simd.keep_alive(panels, thresholds, scores)


@inlined
def _score_tile(panel: int, group: int, dim: int, scores: int, tile: tuple[int, ...]) -> None:
    low = high = simd.create_zero_block(tile)
    for d in range(dim):
        weights, queries = panel + 4 * len(tile) * d, group + 2 * VECTOR_BYTES * d
        low = simd.add_multiples(low, weights, load_vector(queries))
        high = simd.add_multiples(high, weights, load_vector(queries + VECTOR_BYTES))
    simd.store_block(scores, low + high)


@inlined
def _insert_neighbour(rows: np.ndarray, cosines: np.ndarray, row: int, cosine: float) -> None:
    index = len(rows) - 1
    while index and cosines[index - 1] < cosine:
        rows[index], cosines[index] = rows[index - 1], cosines[index - 1]
        index -= 1
    rows[index], cosines[index] = row, cosine
