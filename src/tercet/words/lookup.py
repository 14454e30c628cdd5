"""From a word, a token or a query to its vector."""

import difflib
import functools
import itertools
import unicodedata
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from tercet.errors import InputError, TercetError
from tercet.storage.migrations import migrate_word_token
from tercet.words.frames import is_missing
from tercet.words.record import WordRecord
from tercet.words.search import normalize_rows
from tercet.words.subwords import extract_ngrams
from tercet.words.tokens import tokenize_text

Query = str | np.ndarray | Iterable[Any]  # a word, a vector, or several of those

_MAX_LINEAR_SEARCHES = 4  # after which the hash index is built
_MAX_SPELLING_CANDIDATES = 100_000


class UnknownWordError(TercetError, KeyError):
    __str__ = Exception.__str__


class Match(NamedTuple):
    vector: np.ndarray
    rows: list[int]  # of the query's own words, which are excluded from its neighbours


def build_index(strings: Iterable[str]) -> dict[str, int]:
    return dict(zip(strings, itertools.count()))


class WordLookup:
    def __init__(self, record: WordRecord) -> None:
        self.record, self.settings = record, record.settings
        self._linear_search_count = 0

    @functools.cached_property
    def word_index(self) -> dict[str, int]:
        return build_index(self.record.words)

    @functools.cached_property
    def _ngram_index(self) -> dict[str, int]:
        return build_index(self.record.ngrams)

    def tokenize_text(self, text: str) -> list[str]:
        tokens: list[str] = []
        can_start_phrase = False
        for token in tokenize_text(text, self.settings.tokens):
            if can_start_phrase and self.find_row(f"{tokens[-1]}_{token}") is not None:
                tokens[-1], can_start_phrase = f"{tokens[-1]}_{token}", False
            else:
                tokens.append(token)
                can_start_phrase = self.settings.phrases
        return tokens

    def find_row(self, word: str) -> int | None:
        if self._linear_search_count >= _MAX_LINEAR_SEARCHES:
            return self.word_index.get(word)
        self._linear_search_count += 1
        return self.record.words.index(word) if word in self.record.words else None

    def find_token(self, token: str) -> Match | None:
        row = self.find_row(token)
        if row is None and not self.record.has_hashed_ngrams:
            row = self.find_row(migrate_word_token(token))
        if row is not None:
            return Match(self.record.vectors[row], [row])
        ngram_rows = self._find_ngram_rows(token) if self.settings.subwords else []
        return Match(self.record.ngram_vectors[ngram_rows].mean(0), []) if ngram_rows else None

    def find_word(self, word: str) -> Match | None:
        """Look `word` up as typed, and then tokenised."""
        if (row := self.find_row(word)) is not None:
            return Match(self.record.vectors[row], [row])
        tokens = self.tokenize_text(word)
        if self.settings.tokens == "morphemes" and len(word.split()) == 1:
            tokens = tokens[:1]  # the stem of an inflected word
        return self.find_token(tokens[0]) if len(tokens) == 1 else None

    def find_query(self, query: Query, is_required: bool = False) -> Match | None:
        """Return None if a word of `query` is unknown or missing, unless `is_required`."""
        if isinstance(query, str):
            if (match := self.find_word(query)) is None and is_required:
                raise self._create_unknown_word_error(query)
            return match
        if is_missing(query) and not is_required:
            return None
        if hasattr(type(query), "__array__"):  # a torch scalar is an `Iterable`, but cannot be iterated
            query = np.asarray(query)
        if isinstance(query, Iterable) and not (isinstance(query, np.ndarray) and _is_flat_numeric(query)):
            query = list(query)
            if any(isinstance(item, Iterable) for item in query):
                return self.find_combination(query, [], is_required)
        vector, dim = np.asarray(query), self.settings.dim
        if not _is_flat_numeric(vector) or vector.shape != (dim,) or not np.isfinite(vector.astype(np.float32)).all():
            raise InputError(f"A query must be a word, a list of words, or a vector of {dim} finite numbers.")
        return Match(vector.astype(np.float32), [])

    def find_combination(self, positive: list[Query], negative: list[Query], is_required: bool) -> Match | None:
        """Return the sum of the `positive` unit vectors minus that of the `negative` ones."""
        if not (queries := positive + negative):
            raise InputError("Pass at least one word.")
        matches = [match for query in queries if (match := self.find_query(query, is_required))]
        if len(matches) < len(queries):
            return None
        signs = np.repeat(np.array([1, -1], np.float32), [len(positive), len(negative)])
        unit_vectors = normalize_rows(np.array([match.vector for match in matches]))
        return Match(signs @ unit_vectors, [row for match in matches for row in match.rows])

    def get_vector(self, query: Query) -> np.ndarray:
        match = self.find_query(query, is_required=True)
        assert match
        return match.vector

    def _find_ngram_rows(self, token: str) -> list[int]:
        min_n, max_n = self.settings.min_n, self.settings.max_n
        if self.record.has_hashed_ngrams:
            from tercet.words.subword_index import build_hashed_index

            index = build_hashed_index([token.encode(errors="replace")], min_n, max_n, len(self.record.ngram_vectors))
            return (index.rows[1:] - 1).tolist()  # row 0 is the word's own
        return [self._ngram_index[ngram] for ngram in extract_ngrams(token, min_n, max_n) if ngram in self._ngram_index]

    def _create_unknown_word_error(self, word: str) -> UnknownWordError:
        close_spellings = self._find_close_spellings(word)
        hint = f" Close spellings: {', '.join(close_spellings)}." if close_spellings else ""
        return UnknownWordError(f"'{word}' is not in the vocabulary of {len(self.record.words):,} words.{hint}")

    def _find_close_spellings(self, word: str) -> list[str]:
        def decompose_text(text: str) -> str:
            return unicodedata.normalize("NFD", text.lower())

        query_letters = decompose_text(word)
        words_by_letters = {
            word_letters: candidate
            for candidate in reversed(self.record.words[:_MAX_SPELLING_CANDIDATES])
            if abs(len(candidate) - len(word)) <= 2
            and (word_letters := decompose_text(candidate))
            and (word_letters[0] == query_letters[:1] or word_letters[-2:] == query_letters[-2:])
        }
        return [
            words_by_letters[word_letters]
            for word_letters in difflib.get_close_matches(query_letters, words_by_letters, 5, 0.7)
        ]


def _is_flat_numeric(array: np.ndarray) -> bool:
    return array.ndim <= 1 and array.dtype.kind in "biuf"
