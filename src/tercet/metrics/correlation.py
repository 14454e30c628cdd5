"""Correlation coefficients. Each is `None` where it is undefined."""

import numpy as np


def compute_pearson(first: np.ndarray, second: np.ndarray) -> float | None:
    if len(first) < 2 or np.ptp(first) == 0 or np.ptp(second) == 0:
        return None
    return float(np.corrcoef(first, second)[0, 1])


def compute_spearman(first: np.ndarray, second: np.ndarray) -> float | None:
    return compute_pearson(_compute_ranks(first), _compute_ranks(second))


def _compute_ranks(values: np.ndarray) -> np.ndarray:
    """Return 1-based ranks. Tied values receive their mean rank."""
    _, group_indices, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - (counts - 1) / 2)[group_indices]
