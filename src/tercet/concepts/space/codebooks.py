"""Residual k-means, by FAISS."""

import numpy as np

from tercet.concepts.settings import MAX_CODEBOOKS

_SAMPLES_PER_CENTROID = 64
_ITERATION_COUNT = 5

MAX_SAMPLE_COUNT = 512 * _SAMPLES_PER_CENTROID


def train_codebooks(parts: list[np.ndarray], seed: int) -> np.ndarray:
    """Train codebooks [depth, size, dimension] for each of `parts` [samples, dimension], joined on the last axis.

    The size grows with the sample count.
    """
    import loky

    # FAISS and torch each bundle an OpenMP runtime, and on some systems loading both aborts the process.
    with loky.ProcessPoolExecutor(1) as executor:
        return np.concatenate(list(executor.map(_train_part_codebooks, parts, [seed] * len(parts))), 2)


def _train_part_codebooks(vectors: np.ndarray, seed: int) -> np.ndarray:
    import faiss

    bit_count = max(3, (len(vectors) // _SAMPLES_PER_CENTROID).bit_length() - 1)
    quantizer = faiss.ResidualQuantizer(vectors.shape[1], MAX_CODEBOOKS, bit_count)
    quantizer.train_type = faiss.ResidualQuantizer.Train_default | faiss.ResidualQuantizer.Skip_codebook_tables
    quantizer.max_beam_size = 1
    quantizer.cp.niter = _ITERATION_COUNT
    quantizer.cp.seed = seed % 2**31
    quantizer.cp.min_points_per_centroid = 1
    quantizer.train(np.resize(vectors, (max(len(vectors), 2**bit_count), vectors.shape[1])))
    return faiss.vector_to_array(quantizer.codebooks).reshape(MAX_CODEBOOKS, 2**bit_count, -1)
