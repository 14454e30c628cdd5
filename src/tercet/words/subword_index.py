"""The rows of the input table that make up each word: by Tercet's own n-grams, or by fastText's hashed ones."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tercet.simd import kernel
from tercet.words.subwords import extract_ngrams

_END_OF_SENTENCE = b"</s>"  # a word of fastText's that has no n-grams
_FNV_OFFSET, _FNV_PRIME = 2166136261, 16777619


@dataclass(frozen=True)
class SubwordIndex:
    """Each word's rows in the input table: its own, then those of its n-grams, which follow all the words' rows."""

    ngrams: list[str]  # empty if they are hashed
    ngram_count: int
    starts: np.ndarray  # [words + 1]
    rows: np.ndarray

    def average_rows(self, table: np.ndarray, dim: int) -> np.ndarray:  # [words + n-grams, dim or more] to [words, dim]
        means = np.zeros((len(self.starts) - 1, dim), np.float32)
        _average_rows(table, self.starts, self.rows, means)
        return means


def build_subword_index(words: Sequence[str], min_n: int, max_n: int, known_ngrams: Sequence[str] = ()) -> SubwordIndex:
    """Assign each n-gram its own row, with `known_ngrams` first. There is no hashing, and so no collision."""
    index = dict(zip(known_ngrams, itertools.count(len(words))))
    rows, starts = [], [0]
    for word_index, word in enumerate(words):
        rows.append(word_index)
        rows += [index.setdefault(ngram, len(words) + len(index)) for ngram in extract_ngrams(word, min_n, max_n)]
        starts.append(len(rows))
    return SubwordIndex(list(index), len(index), np.array(starts, np.int64), np.array(rows, np.int32))


def build_hashed_index(words: Sequence[bytes], min_n: int, max_n: int, bucket_count: int) -> SubwordIndex:
    """Assign each n-gram of the UTF-8 `words` to one of `bucket_count` rows, as fastText does."""
    bracketed = [b"" if word == _END_OF_SENTENCE else b"<%b>" % word for word in words]
    text, ends = np.frombuffer(b"".join(bracketed), np.uint8), np.cumsum(list(map(len, bracketed)))
    starts, rows = np.zeros(len(words) + 1, np.int64), np.empty(len(words) + len(text) * (max_n - min_n + 1), np.int32)
    _hash_ngrams(text, ends, min_n, max_n, bucket_count, starts, rows)
    return SubwordIndex([], bucket_count, starts, rows[: starts[-1]])


@kernel
def _hash_ngrams(
    text: np.ndarray, ends: np.ndarray, min_n: int, max_n: int, bucket_count: int, starts: np.ndarray, rows: np.ndarray
) -> None:
    count = 0
    for word, end in enumerate(ends):
        start, rows[count] = ends[word - 1] if word else 0, word
        count += 1
        for first in range(start, end):
            if text[first] & 0xC0 == 0x80:  # a continuation byte
                continue
            fnv_hash, length = _FNV_OFFSET, 0
            for position in range(first, end):
                # FNV-1a, except that fastText sign-extends each byte.
                fnv_hash = ((fnv_hash ^ int(np.int8(text[position]))) * _FNV_PRIME) & 0xFFFFFFFF
                if position + 1 < end and text[position + 1] & 0xC0 == 0x80:
                    continue
                length += 1
                is_bracket = length == 1 and (first == start or position + 1 == end)
                if length >= min_n and not is_bracket:
                    rows[count] = len(ends) + fnv_hash % bucket_count
                    count += 1
                if length == max_n:
                    break
        starts[word + 1] = count


@kernel
def _average_rows(table: np.ndarray, starts: np.ndarray, rows: np.ndarray, means: np.ndarray) -> None:
    for word in range(len(means)):
        mean = means[word]
        for position in range(starts[word], starts[word + 1]):
            row = table[rows[position]]
            for d in range(len(mean)):
                mean[d] += row[d]
        for d in range(len(mean)):
            mean[d] /= np.float32(starts[word + 1] - starts[word])
