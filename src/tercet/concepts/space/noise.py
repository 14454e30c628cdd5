"""Estimating the noise level of a concept from the concept alone, so that the decoder can weight it accordingly."""

import numpy as np

from tercet.concepts.backends import Array, Backend, convert_like
from tercet.concepts.backends.network import Network

_LEVEL_COUNT = 46
_MAX_ALPHA = 0.9  # below 1, since all vectors that were estimated as pure noise would decode to the same sentence
_MIN_VARIANCE = 1e-3


class NoiseEstimator(Network):
    """Concepts are anisotropic and noise is isotropic, so the variances along the principal axes show the mixture."""

    def __init__(self, xp: Backend, dimension: int) -> None:
        super().__init__()
        self.axes = xp.Buffer(xp.eye(dimension, dtype=xp.float32))
        self.variances = xp.Buffer(xp.ones(dimension, dtype=xp.float32))

    def fit_concepts(self, concepts: Array) -> None:  # [sentences, dimension]
        import torch

        # The smallest variances would be underestimated on the samples that determined the axes.
        axis_samples, variance_samples = concepts[::2], concepts[1::2]
        self.axes.copy_(torch.linalg.eigh((axis_samples.T @ axis_samples).cpu()).eigenvectors)
        self.variances.copy_((variance_samples @ self.axes).square().mean(0).clamp(min=_MIN_VARIANCE))

    def estimate_amplitudes(self, concepts: Array) -> Array:  # [n, dimension] to [n]
        """Return the maximum-likelihood √(1−α) for √(1−α)·z + √α·ε, regardless of its norm. Before fitting, it is 1."""
        xp, alphas = self.xp, convert_like(np.linspace(0, _MAX_ALPHA, _LEVEL_COUNT), concepts)[:, None]
        variances = self.variances + alphas * (1 - self.variances)
        squared_distances = (concepts @ self.axes) ** 2 @ (1 / variances).T
        # The last term breaks a tie in favour of less noise.
        costs = xp.log(squared_distances + 1e-12) + xp.log(variances).mean(1) + 1e-3 * alphas[:, 0]
        return xp.sqrt(1 - alphas[costs.argmin(1), 0])
