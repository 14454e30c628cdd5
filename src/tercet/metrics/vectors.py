"""Similarity of predicted vectors to their targets (LCM team, 2024, §2.4.1)."""

from collections.abc import Sequence

import numpy as np

_CANDIDATE_COUNT = 100


def compute_cosines(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the cosine similarities along the last axis, broadcasting over the others."""
    norm_products = np.linalg.norm(first, axis=-1) * np.linalg.norm(second, axis=-1)
    return (first * second).sum(-1) / np.maximum(norm_products, 1e-30)


def compute_mean_distance(predicted: np.ndarray, targets: np.ndarray) -> float:
    """Return ℓ2: the mean Euclidean distance, not squared."""
    return float(np.linalg.norm(predicted - targets, axis=1).mean())


def compute_contrastive_accuracy(predicted: np.ndarray, targets: np.ndarray, negative_mask: np.ndarray) -> float | None:
    """Return CA: the fraction of negatives that are farther from a prediction than its target. Chance level is 0.5.

    `negative_mask` [n, n] selects the targets that are negatives for each prediction.
    """
    distances = np.square(targets).sum(1) - 2 * predicted @ targets.T  # squared, minus a constant in each row
    return float((distances > distances.diagonal()[:, None])[negative_mask].mean()) if negative_mask.any() else None


def compute_paraphrasing_ratio(predicted: np.ndarray, targets: np.ndarray, contexts: Sequence[np.ndarray]) -> float:
    """Return PAR: a prediction's highest similarity to a sentence of its context, divided by that of its target.

    It is a ratio of means, since a cosine near zero would dominate a mean of ratios.
    """
    predicted_similarity, target_similarity = (
        sum(compute_cosines(context, vector).max() for context, vector in zip(contexts, vectors, strict=True))
        for vectors in (predicted, targets)
    )
    return float(predicted_similarity / target_similarity)


def compute_retrieval_accuracy(embeddings: np.ndarray, targets: np.ndarray) -> float:
    """Return the fraction of `embeddings` whose nearest neighbour among 100 consecutive `targets` is their own."""
    hits = []
    for index, embedding in enumerate(embeddings):
        start = max(0, min(index - index % _CANDIDATE_COUNT, len(targets) - _CANDIDATE_COUNT))
        hits.append(start + compute_cosines(targets[start : start + _CANDIDATE_COUNT], embedding).argmax() == index)
    return float(np.mean(hits))
