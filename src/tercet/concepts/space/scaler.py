"""The robust scaler: each dimension is centred on its median and divided by its interquartile range."""

import numpy as np

from tercet.concepts.backends import Array, Backend, convert_like
from tercet.concepts.backends.network import Network

_IQR_TO_SIGMA = 0.7413  # scales a Gaussian to a standard deviation of 1
_MAX_SAMPLE_COUNT = 20_000


class Scaler(Network):
    """Both directions accept complete vectors, or only their leading dimensions."""

    def __init__(self, xp: Backend, dimension: int) -> None:
        super().__init__()
        self.median = xp.Buffer(xp.zeros(dimension, dtype=xp.float32))
        self.scale = xp.Buffer(xp.ones(dimension, dtype=xp.float32))

    def fit_vectors(self, vectors: np.ndarray) -> None:  # [sentences, dimension]
        sample = vectors[:_MAX_SAMPLE_COUNT]
        lower_quartile, median, upper_quartile = np.percentile(sample, [25, 50, 75], axis=0)
        # If most sentences are identical, the interquartile range is almost zero.
        scale = np.maximum(_IQR_TO_SIGMA * (upper_quartile - lower_quartile), 0.25 * sample.std(0))
        self.median = convert_like(median, self.median)
        self.scale = convert_like(np.maximum(scale, max(0.1 * np.median(scale), 1e-6)), self.scale)

    def normalize_vectors(self, vectors: Array) -> Array:
        """Scale `vectors`, which may be a NumPy array on either backend."""
        dimension = vectors.shape[-1]
        return (convert_like(vectors, self.median) - self.median[:dimension]) / self.scale[:dimension]

    def denormalize_vectors(self, vectors: Array) -> Array:
        return vectors * self.scale[: vectors.shape[-1]] + self.median[: vectors.shape[-1]]
