"""The part of a vector that encodes a sentence's exact tokens. The code is fixed, so it needs no training.

    [ header | body ]

Every token has a random row in a table. The body's dimensions are assigned round-robin to the n tokens of a sentence,
and each token fills its dimensions from its row. The header is another row of the table, which encodes n. Under noise,
the body gives only a likelihood for each token, which the decoder combines with its prior by Bayes' rule.
"""

import functools
import zlib
from collections.abc import Callable, Sequence

import numpy as np

from tercet.concepts.backends import Array, Backend, get_backend, to_numpy
from tercet.concepts.space.prompts import PromptBuilder
from tercet.inference.encoder import SentenceTooLongError

MAX_VECTOR_DIMENSION = 1024  # of the semantic embedding and the token code together
MIN_CODE_DIMENSION = 192

_HEADER_DIMENSION = 96
_TOKEN_DIMENSION = 64  # columns of a token's row that the body uses; in a short sentence they repeat
_MAX_LENGTH = 256  # tokens
_HEADERS_PER_LENGTH = 64  # a hash of the tokens selects one, so that a mixture of two sentences is detectable
_CODE_SCALE = 0.01  # of each value; the complete code then changes a cosine by a few hundredths
_MIN_COSINE_MARGIN = 0.15  # of the best header over the second best
_MIN_RELATIVE_VARIANCE = 1e-6

# [positions, 2·token dimension]. The product with `token_features` is each token's log-likelihood at each position.
type TokenLikelihoods = Array


def build_code_table(xp: Backend, vocabulary_size: int) -> Array:
    row_count = max(vocabulary_size, _MAX_LENGTH * _HEADERS_PER_LENGTH)
    rows = np.random.default_rng(0).standard_normal((row_count, _HEADER_DIMENSION), np.float32)
    return xp.normalize_rows(xp.asarray(rows)) * _HEADER_DIMENSION**0.5


class TokenCode:
    def __init__(self, table: Array, semantic_dimension: int, get_prompt_builder: Callable[[], PromptBuilder]) -> None:
        """`get_prompt_builder` is called on first use, since it may load the decoder's tokenizer."""
        self.table, self._get_prompt_builder = table, get_prompt_builder
        self.dimension = MAX_VECTOR_DIMENSION - semantic_dimension
        self.body_dimension = self.dimension - _HEADER_DIMENSION
        self.max_tokens = min(_MAX_LENGTH, self.body_dimension // 2)

    @functools.cached_property
    def token_features(self) -> Array:  # [table rows, 2·token dimension]
        rows = self.table[:, :_TOKEN_DIMENSION]
        return get_backend(rows).concat([rows, rows**2], 1)

    def encode_sentences(self, sentences: Sequence[str], is_strict: bool) -> np.ndarray:  # [sentences, dimension]
        """Return the codes. A sentence with too many tokens is an error if `is_strict`, and otherwise gets zeros."""
        prompt_builder = self._get_prompt_builder()
        token_lists = prompt_builder.tokenize_sentences(sentences)
        lengths = np.array([len(tokens) for tokens in token_lists])
        max_tokens = min(self.max_tokens, prompt_builder.model.context_length - 3)
        if is_strict and (lengths > max_tokens).any():
            index = int((lengths > max_tokens).argmax())
            raise SentenceTooLongError(sentences[index], lengths[index], max_tokens)
        table, columns = to_numpy(self.table), np.arange(self.body_dimension)
        codes = np.zeros((len(sentences), self.dimension), np.float32)
        for length in np.unique(lengths[lengths <= max_tokens]).tolist():
            rows = np.flatnonzero(lengths == length)
            tokens = np.array([token_lists[row] for row in rows.tolist()], "<i4")
            headers = [(length - 1) * _HEADERS_PER_LENGTH + zlib.crc32(row) % _HEADERS_PER_LENGTH for row in tokens]
            codes[rows, :_HEADER_DIMENSION] = table[headers]
            codes[rows, _HEADER_DIMENSION:] = table[tokens[:, columns % length], columns // length % _TOKEN_DIMENSION]
        return _CODE_SCALE * codes

    def compute_likelihoods(self, codes: Array) -> dict[int, TokenLikelihoods]:  # [n, dimension]
        """Return the likelihoods by row index. Omit a row with an ambiguous header: a mixture, prediction or noise."""
        xp, codes = get_backend(codes), codes / _CODE_SCALE
        headers, bodies = codes[:, :_HEADER_DIMENSION], codes[:, _HEADER_DIMENSION:]
        valid_headers = self.table[: self.max_tokens * _HEADERS_PER_LENGTH]
        cosines, indices = xp.select_top_k(xp.normalize_rows(headers) @ valid_headers.T / _HEADER_DIMENSION**0.5, 2)
        best_headers = valid_headers[indices[:, 0]]
        amplitudes = (headers * best_headers).mean(1)
        residuals = headers - amplitudes[:, None] * best_headers
        variances = (residuals**2).mean(1) + _MIN_RELATIVE_VARIANCE * amplitudes**2
        lengths = (indices[:, 0] // _HEADERS_PER_LENGTH + 1).tolist()
        return {
            row: _compute_gaussian_likelihoods(bodies[row], lengths[row], amplitudes[row], variances[row])
            for row, is_readable in enumerate((cosines[:, 0] - cosines[:, 1] > _MIN_COSINE_MARGIN).tolist())
            if is_readable
        }


def _compute_gaussian_likelihoods(body: Array, length: int, amplitude: Array, variance: Array) -> TokenLikelihoods:
    """Return the coefficients of c and c² in log p(y | c) = (a·y·c − a²·c²/2) / variance, for y = a·c + noise."""
    xp, size = get_backend(body), length * _TOKEN_DIMENSION
    y, mask = (
        xp.pad_axis(values[:size], 0, 0, max(0, size - len(values))).reshape(_TOKEN_DIMENSION, length).T
        for values in (body, xp.ones_like(body))
    )
    return xp.concat([amplitude * y, -0.5 * amplitude**2 * mask], 1) / variance
