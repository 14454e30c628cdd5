"""Exact nearest neighbours by cosine, for one query or thousands."""

import numpy as np

_MAX_BLOCK_SCORES = 1 << 24
_MIN_KERNEL_SCORES = 1 << 27  # with fewer, importing Numba takes longer than the kernel saves
_MIN_KERNEL_QUERIES, _MAX_KERNEL_TOP = 64, 256


def normalize_rows(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), np.float32(1e-30))


def find_nearest(
    vectors: np.ndarray, norms: np.ndarray, queries: np.ndarray, top: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the `top` nearest rows to each query and their cosines, both [queries, top], nearest first."""
    top, inverse_norms = min(top, len(vectors)), 1 / np.maximum(norms, np.float32(1e-30))
    queries = normalize_rows(queries.astype(np.float32))
    if (
        len(queries) * len(vectors) >= _MIN_KERNEL_SCORES
        and len(queries) >= _MIN_KERNEL_QUERIES
        and top <= _MAX_KERNEL_TOP
    ):
        from tercet.words.search_kernel import find_nearest_tiled

        return find_nearest_tiled(vectors, inverse_norms, queries, top)
    rows, cosines = np.empty((len(queries), top), np.int64), np.empty((len(queries), top), np.float32)
    block_size = max(1, _MAX_BLOCK_SCORES // len(vectors))
    for start in range(0, len(queries), block_size):
        for query, scores in enumerate(queries[start : start + block_size] @ vectors.T * inverse_norms, start):
            threshold = np.partition(scores, -top)[-top]
            candidate_rows = np.flatnonzero(scores >= threshold)
            rows[query] = candidate_rows[np.argsort(-scores[candidate_rows], kind="stable")[:top]]
            cosines[query] = scores[rows[query]]
    return rows, cosines
