"""The native kernel of `top_tokens`."""

import numpy as np

from tercet.inference.int8.kernels.instructions import compute_exp, reduce_max, reduce_sum
from tercet.native.target import LANES
from tercet.simd import has_lane_above, load_vector, select_maximum, splat_scalar, view_array

__all__ = ["scan_logits"]


def scan_logits(
    logits_address: int,
    logit_count: int,
    banned_address: int,
    banned_count: int,
    tokens_address: int,  # [k]: receives the top tokens that are not banned, the first of equal ones first
    values_address: int,  # [k + 2], filled with −∞: receives their logits, the maximum, and Σ exp(logit − maximum)
    k: int,
) -> int:
    logits, banned = (
        view_array(logits_address, logit_count, np.float32),
        view_array(banned_address, banned_count, np.int64),
    )
    tokens, values = view_array(tokens_address, k, np.int64), view_array(values_address, k + 2, np.float32)
    vectors_end, maxima = logit_count // LANES * LANES, splat_scalar(logits[0])
    for start in range(0, logit_count, LANES):
        if start < vectors_end:
            vector = load_vector(logits_address + 4 * start)
            maxima = select_maximum(maxima, vector)
            if not has_lane_above(vector, splat_scalar(values[k - 1])):
                continue
        for token in range(start, min(start + LANES, logit_count)):
            maxima = select_maximum(maxima, splat_scalar(logits[token]))
            is_selected = logits[token] > values[k - 1]
            for index in range(banned_count if is_selected else 0):
                is_selected &= banned[index] != token
            if is_selected:
                rank = k - 1
                while rank > 0 and values[rank - 1] < logits[token]:
                    tokens[rank], values[rank] = tokens[rank - 1], values[rank - 1]
                    rank -= 1
                tokens[rank], values[rank] = token, logits[token]
    maximum, sums = reduce_max(maxima), splat_scalar(0.0)
    for start in range(0, vectors_end, LANES):
        sums = sums + compute_exp(load_vector(logits_address + 4 * start) - splat_scalar(maximum))
    total = reduce_sum(sums)
    for token in range(vectors_end, logit_count):
        total += reduce_max(compute_exp(splat_scalar(logits[token] - maximum)))
    values[k], values[k + 1] = maximum, total
    return 0
