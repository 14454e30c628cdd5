"""Sentence vectors: the mean of unit word vectors, or smooth inverse frequency (Arora et al., 2017)."""

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np

from tercet.errors import InputError, SettingError
from tercet.words.frames import is_missing
from tercet.words.lookup import WordLookup
from tercet.words.search import normalize_rows
from tercet.words.settings import WEIGHTINGS

SIF_SMOOTHING = 1e-3  # a, in the weight a / (a + p(w))
_MAX_CACHED_TOKENS = 1 << 17


class SentenceEmbedder:
    def __init__(self, lookup: WordLookup) -> None:
        self.lookup, self.record = lookup, lookup.record

    @functools.cached_property
    def _probabilities(self) -> np.ndarray:
        """p(w) from the counts, or from the rank by Zipf's law if they are unknown."""
        counts = self.record.counts if self.record.counts.all() else 1 / np.arange(1, len(self.record.words) + 1)
        return (counts / counts.sum()).astype(np.float32)

    @functools.cached_property
    def _sif_weights(self) -> np.ndarray:
        return SIF_SMOOTHING / (SIF_SMOOTHING + self._probabilities)

    @functools.cached_property
    def _common_component(self) -> np.ndarray:
        """The direction of the corpus's expected sentence vector, so that no result depends on its batch."""
        return normalize_rows((self._probabilities * self._sif_weights) @ self.record.vectors)

    def embed_texts(self, texts: Iterable[Any], weighting: str) -> np.ndarray:
        if weighting not in WEIGHTINGS:
            raise SettingError(f"--weighting must be one of {', '.join(WEIGHTINGS)}, not {weighting!r}.", "weighting")
        means = self.average_words(texts, weighting)
        return remove_component(means, self._common_component) if weighting == "sif" else means

    def average_words(self, texts: Iterable[Any], weighting: str) -> np.ndarray:
        """Return each text's weighted mean, with its common component. It is zero if no word is known."""
        find_token, find_word = map(
            functools.lru_cache(_MAX_CACHED_TOKENS), (self.lookup.find_token, self.lookup.find_word)
        )
        means, dim = [], self.record.settings.dim
        for number, text in enumerate(texts, 1):
            if isinstance(text, str):
                matches = list(filter(None, map(find_token, self.lookup.tokenize_text(text))))
            else:
                matches = list(filter(None, map(find_word, _list_tokens(text, number))))
            vectors = np.array([match.vector for match in matches])
            if not matches:
                means.append(np.zeros(dim, np.float32))
            elif weighting == "sif":  # a word that has only n-grams has p(w) = 0
                weights = np.array([self._sif_weights[match.rows[0]] if match.rows else 1 for match in matches], "f4")
                means.append(weights @ vectors / len(matches))
            else:
                means.append(normalize_rows(vectors).mean(0))
        return np.array(means, np.float32).reshape(-1, dim)


def compute_first_component(vectors: np.ndarray) -> np.ndarray:
    """Return the first right singular vector of `vectors`, which are not centred."""
    return np.linalg.eigh((vectors.T @ vectors).astype(np.float64)).eigenvectors[:, -1].astype(np.float32)


def remove_component(vectors: np.ndarray, component: np.ndarray) -> np.ndarray:
    return vectors - np.outer(np.einsum("ij,j->i", vectors, component), component)


def _list_tokens(text: Any, number: int) -> list[str]:
    if is_missing(text):
        return []
    if isinstance(text, Iterable) and not isinstance(text, bytes | dict):
        tokens = list(text)
        if all(isinstance(token, str) for token in tokens):
            return tokens
    raise InputError(f"Text {number} is {repr(text)[:60]}. Pass a string, or a list of strings as tokens.")
