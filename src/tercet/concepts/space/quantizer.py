"""Residual quantization: a vector is approximated by a sum of centroids, one from each codebook, coarse to fine."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tercet.concepts.backends import Array, convert_like, get_backend, to_numpy
from tercet.concepts.space.codebooks import train_codebooks
from tercet.errors import InputError


def find_nearest_centroids(residuals: Array, codebook: Array) -> Array:
    """Return indices [n] into `codebook` [size, dimension] for `residuals` [n, dimension]."""
    return get_backend(residuals).multiply_add((codebook**2).sum(1), residuals, codebook.T, -2).argmin(1)


def quantize_vectors(vectors: Array, codebooks: Array) -> Array:
    """Return codes [n, depth] for `vectors` [n, dimension] under `codebooks` [depth, size, dimension]."""
    xp = get_backend(vectors)
    residuals, codes = xp.copy_array(vectors), []
    for codebook in codebooks:
        codes.append(find_nearest_centroids(residuals, codebook))
        residuals -= codebook[codes[-1]]
    return xp.stack(codes, 1)


def dequantize_codes(codes: Array, codebooks: Array) -> Array:  # [n, depth] to [n, dimension]
    return sum(codebooks[level][codes[:, level]] for level in range(codes.shape[1]))


@dataclass(frozen=True)
class Quantizer:
    """Quantizes complete, scaled vectors. The semantic embedding and the token code have separate codebooks."""

    codebooks: Array  # [depth, size, dimension]; those of both parts are concatenated on the last axis
    semantic_dimension: int

    @classmethod
    def from_samples(cls, vectors: Array, semantic_dimension: int, seed: int) -> Self:
        parts = [np.ascontiguousarray(to_numpy(part)) for part in _split_parts(vectors, semantic_dimension)]
        return cls(convert_like(train_codebooks(parts, seed), vectors), semantic_dimension)

    def encode_vectors(self, vectors: Array) -> np.ndarray:  # [n, dimension] to [n, parts, depth]
        part_codebooks = _split_parts(self.codebooks, self.semantic_dimension)
        codes = map(quantize_vectors, _split_parts(vectors, self.semantic_dimension), part_codebooks)
        return np.stack(list(map(to_numpy, codes)), 1).astype(np.uint16)

    def decode_codes(self, codes: np.ndarray) -> Array:  # [n, parts, depth] to [n, dimension]
        part_codebooks = _split_parts(self.codebooks, self.semantic_dimension)
        depth, size, _ = self.codebooks.shape
        is_shape_valid = codes.ndim == 3 and codes.shape[1] == len(part_codebooks) and 0 < codes.shape[2] <= depth
        if not is_shape_valid or codes.dtype.kind not in "iu" or ((codes < 0) | (codes >= size)).any():
            raise InputError(
                f"codes must be integers from 0 to {size - 1}, in shape (n, {len(part_codebooks)}, up to {depth})."
            )
        xp = get_backend(self.codebooks)
        part_codes = xp.asarray(codes.astype(np.int64).swapaxes(0, 1), device=self.codebooks.device)
        return xp.concat(list(map(dequantize_codes, part_codes, part_codebooks)), 1)


def _split_parts(tensor: Array, semantic_dimension: int) -> list[Array]:
    return [part for part in (tensor[..., :semantic_dimension], tensor[..., semantic_dimension:]) if part.shape[-1]]
