"""Batching of sequences of similar length, which minimizes padding."""

from collections.abc import Sequence

import numpy as np


def batch_by_length(lengths: Sequence[int], max_tokens: int, rng: np.random.Generator | None = None) -> list[list[int]]:
    """Return the indices of `lengths` in batches of at most `max_tokens` with padding, or of one longer sequence.

    With `rng`, sequences of equal length and the batches are shuffled.
    """
    order = np.arange(len(lengths)) if rng is None else rng.permutation(len(lengths))
    batches: list[list[int]] = []
    for index in order[np.argsort(np.asarray(lengths)[order], kind="stable")].tolist():
        if not batches or (len(batches[-1]) + 1) * lengths[index] > max_tokens:
            batches.append([])
        batches[-1].append(index)
    return batches if rng is None else [batches[index] for index in rng.permutation(len(batches))]
