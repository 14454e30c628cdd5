"""Sentences to vectors: an encoder's semantic embedding, followed by an optional token code."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from tercet.concepts.space.token_code import TokenCode
from tercet.corpus.document_record import Document
from tercet.corpus.sentences import split_document
from tercet.corpus.settings import SplitSettings
from tercet.errors import InputError
from tercet.inference.encoder import SentenceEncoder, SentenceTooLongError

CHUNK_ROWS = 2048  # vectors that are processed at once

_MAX_MAGNITUDE = 1_000_000


class SentenceEmbedder:
    def __init__(self, encoder: SentenceEncoder, token_code: TokenCode | None = None) -> None:
        self.encoder, self.token_code = encoder, token_code
        self.dimension = encoder.dimension + (token_code.dimension if token_code else 0)

    def encode_sentences(self, sentences: Sequence[str]) -> np.ndarray:  # [sentences, dimension]
        vectors = np.empty((len(sentences), self.dimension), np.float32)
        vectors[:, : self.encoder.dimension] = self.encoder.encode_sentences(sentences)
        for start in range(0, len(sentences), CHUNK_ROWS):
            rows = slice(start, start + CHUNK_ROWS)
            vectors[rows, self.encoder.dimension :] = self.encode_token_codes(sentences[rows])
        return vectors

    def encode_token_codes(self, sentences: Sequence[str], is_strict: bool = True) -> np.ndarray:
        """Return the result of `TokenCode.encode_sentences`, or an array with no columns if there is no token code."""
        if self.token_code is None:
            return np.zeros((len(sentences), 0), np.float32)
        return self.token_code.encode_sentences(sentences, is_strict)

    def split_long_sentences(self, sentences: Iterable[str]) -> list[str]:
        """Return `sentences`, with each one that exceeds the token limit of a vector split into segments within it."""
        segments: list[str] = []
        # A token covers at least one byte, so only a longer sentence needs tokenizing.
        safe_byte_count = min(self.encoder.max_tokens, self.token_code.max_tokens if self.token_code else math.inf) - 3
        for sentence in sentences:
            try:
                if len(sentence.encode()) > safe_byte_count:
                    self.encoder.tokenize_sentences([sentence])
                    self.encode_token_codes([sentence])
                segments.append(sentence)
            except SentenceTooLongError:
                settings = SplitSettings(max_chars=2 * len(sentence) // 3)
                segments += self.split_long_sentences(split_document(Document(sentences=[sentence]), settings))
        return segments

    def restore_norm(self, embeddings: np.ndarray) -> np.ndarray:  # [..., semantic dimension]
        """Rescale predicted `embeddings` to the norm of the encoder's. Averaging reduces the norm."""
        return (
            embeddings / np.linalg.norm(embeddings, axis=-1, keepdims=True)
            if self.encoder.is_normalized
            else embeddings
        )

    def validate_vectors(
        self, vectors: np.ndarray, allows_semantic_only: bool = False, first_index: int = 0
    ) -> np.ndarray:
        """Return `vectors` as a float32 matrix, or raise `InputError`, which numbers the rows from `first_index`."""
        try:
            matrix = np.array(vectors, dtype=np.float32, ndmin=2, copy=None)
        except (TypeError, ValueError):
            raise InputError(f"The vectors must be rows of {self.dimension} numbers.") from None
        matrix = matrix.reshape(0, self.dimension) if matrix.shape == (1, 0) else matrix
        dimensions = {self.dimension, self.encoder.dimension} if allows_semantic_only else {self.dimension}
        if matrix.ndim != 2 or matrix.shape[1] not in dimensions:
            expected = " or, for semantic embeddings alone, ".join(map(str, sorted(dimensions, reverse=True)))
            raise InputError(f"The vectors have shape {matrix.shape}, but this space needs rows of {expected}.")
        is_valid = (matrix.max(1) < _MAX_MAGNITUDE) & (matrix.min(1) > -_MAX_MAGNITUDE)
        if not is_valid.all():
            raise InputError(
                f"Vector {first_index + is_valid.argmin()} contains NaN, infinity or too large a value. "
                f"Pass finite values of magnitude below {_MAX_MAGNITUDE:,}."
            )
        return matrix
