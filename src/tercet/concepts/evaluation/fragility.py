"""Fragility (LCM team, 2024, §2.5.2): how much of a sentence is lost when noise is added to its vector."""

import time
from collections.abc import Callable

import numpy as np
import torch
from torch import nn

from tercet.concepts.backends import convert_like, to_numpy
from tercet.concepts.networks.diffusion import add_noise
from tercet.concepts.space.model import ConceptSpace
from tercet.metrics.vectors import compute_cosines

NOISE_LEVELS = tuple(tenths / 10 for tenths in range(1, 10))

_CHUNK_ROWS = 96
_HIDDEN_SIZE = 64
_STEP_COUNT = 150


def add_scaled_noise(
    space: ConceptSpace, vectors: np.ndarray, alpha: float | np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return denormalize(√(1−α)·z + √α·ε) for the scaled `vectors` z. `alpha` is a scalar, or one value per row."""
    z = space.scaler.normalize_vectors(vectors)
    x = add_noise(z, 1 - convert_like(alpha, z), convert_like(rng.standard_normal(z.shape), z))
    return to_numpy(space.scaler.denormalize_vectors(x))


def fit_loss_weights(
    space: ConceptSpace, embeddings: np.ndarray, time_limit_seconds: float, seed: int
) -> Callable[[torch.Tensor], torch.Tensor]:
    """Return a function from concepts [..., dimension] to the loss weight σ(3.5 − 4·fragility).

    Fragility is the cosine distance of the decoded sentence, averaged over the noise levels. It is measured at one
    level each for as many `embeddings` as `time_limit_seconds` allows, and a three-layer network regresses it.
    """
    rng = np.random.default_rng(seed)
    deadline = time.monotonic() + time_limit_seconds
    alphas = rng.choice(NOISE_LEVELS, len(embeddings))
    distances: list[float] = []
    while len(distances) < len(embeddings) and (not distances or time.monotonic() < deadline):
        rows = slice(len(distances), len(distances) + _CHUNK_ROWS)
        sentences = space.decode(add_scaled_noise(space, embeddings[rows], alphas[rows], rng))
        cosines = compute_cosines(space.encoder.encode_sentences(sentences), embeddings[rows].astype(np.float32))
        distances += (1 - cosines).tolist()
    concepts = torch.as_tensor(space.scaler.normalize_vectors(embeddings[: len(distances)]))
    targets, levels = concepts.new_tensor(distances), concepts.new_tensor(alphas[: len(distances)])
    network = nn.Sequential(
        nn.Dropout(0.3),
        nn.Linear(concepts.shape[1], _HIDDEN_SIZE),
        nn.SiLU(),
        nn.Linear(_HIDDEN_SIZE, _HIDDEN_SIZE),
        nn.SiLU(),
        nn.Linear(_HIDDEN_SIZE, 2),  # the distance at α = 0.5, and its slope in α
    ).to(space.device)
    optimizer = torch.optim.AdamW(network.parameters(), 2e-3, weight_decay=1.0)
    for _ in range(_STEP_COUNT):
        mean, slope = network(concepts).T
        nn.functional.mse_loss(mean + slope * (levels - 0.5), targets).backward()
        optimizer.step()
        optimizer.zero_grad()
    network.eval().requires_grad_(False)
    return lambda concepts: (3.5 - 4 * network(concepts)[..., 0].float().clamp(0, 1)).sigmoid()
