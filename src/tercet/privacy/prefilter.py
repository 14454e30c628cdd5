"""Vectorized features of a batch of messages, by which each detector selects the few that it must read."""

import functools
import re
from collections.abc import Sequence

import numpy as np

from tercet.privacy.labels import list_labels
from tercet.privacy.normalization import HANGUL, fold_characters
from tercet.privacy.spelled_digits import ENGLISH_DIGIT_WORDS, KOREAN_DIGIT
from tercet.text.word_hashing import scan_texts

HISTORY_LENGTH = 3  # turns in which a question can precede its answer
_MAX_SHORT_TOKENS = 12


@functools.lru_cache(maxsize=64)
def hash_words(words: str) -> np.ndarray:
    """Return the sorted hashes of the whitespace-separated `words`."""
    return np.sort(scan_texts([words]).word_hashes)


@functools.cache
def _hash_labels(kind: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the hashes of the English labels of `kind` that are one word, and of the last two words of the others."""
    batch = scan_texts(list_labels(kind, is_korean=False))
    ends = np.cumsum(batch.word_counts)
    single_starts, phrase_starts = ends[batch.word_counts == 1] - 1, ends[batch.word_counts > 1] - 2
    possessives = hash_words(" ".join(f"{label}'s" for label in batch.texts if label.isalpha()))
    single_words = np.concatenate([batch.word_hashes[single_starts], possessives])
    return single_words, batch.word_hashes[phrase_starts], batch.word_hashes[phrase_starts + 1]


class Prefilter:
    """Each method and attribute has a value per text. `parents` holds the index of the preceding turn, or −1."""

    def __init__(self, texts: Sequence[str], parents: Sequence[int]) -> None:
        self.batch = scan_texts(list(map(fold_characters, texts)))
        self.parents = np.asarray(parents, int)
        self._korean_indices = np.flatnonzero(self.has_pattern(HANGUL, self.batch.hangul_counts > 0)).tolist()
        self._label_masks: dict[str, np.ndarray] = {}
        starts = self.batch.find_hashes(hash_words(ENGLISH_DIGIT_WORDS))
        self.has_spelled_digits = self.batch.select_texts(starts[:-2][starts[2:] - starts[:-2] <= 3])
        self.has_spelled_digits |= self.batch.select_texts(starts[:-1][np.diff(starts) <= 2]) & self.is_short
        self.has_spelled_digits |= self.has_korean(rf"{KOREAN_DIGIT}(?:[ ,.-]?(?:{KOREAN_DIGIT}|\d)){{2}}")

    @property
    def is_short(self) -> np.ndarray:
        return self.batch.token_counts <= _MAX_SHORT_TOKENS

    def has_digits(self, minimum: int) -> np.ndarray:
        return (self.batch.digit_counts >= minimum) | self.has_spelled_digits

    def has_words(self, words: str) -> np.ndarray:
        return self.batch.select_texts(self.batch.find_hashes(hash_words(words)))

    def mark_words(self, words: str) -> np.ndarray:
        """Return, per word of the batch, whether it is one of `words`."""
        is_listed = np.zeros(len(self.batch.word_hashes), bool)
        is_listed[self.batch.find_hashes(hash_words(words))] = True
        return is_listed

    def has_korean(self, pattern: str) -> np.ndarray:
        """Return whether a text contains Hangul and matches `pattern`."""
        return self._search_texts(pattern, self._korean_indices)

    def has_pattern(self, pattern: str, is_candidate: np.ndarray) -> np.ndarray:
        return self._search_texts(pattern, np.flatnonzero(is_candidate).tolist())

    def _search_texts(self, pattern: str, indices: list[int]) -> np.ndarray:
        is_match = np.zeros(len(self.parents), bool)
        if indices:
            search, texts = re.compile(pattern).search, self.batch.texts
            is_match[[index for index in indices if search(texts[index])]] = True
        return is_match

    def has_label(self, *kinds: str) -> np.ndarray:
        """Return whether a text, or a turn of its history, may contain a label of one of `kinds`."""
        for kind in set(kinds) - self._label_masks.keys():
            single_words, first_words, second_words = _hash_labels(kind)
            starts = self.batch.find_hashes(np.concatenate([single_words, first_words]))
            hashes = self.batch.word_hashes[starts, None]
            next_hashes = self.batch.word_hashes.take(starts + 1, mode="clip")[:, None]
            is_label = (hashes == single_words).any(1) | ((hashes == first_words) & (next_hashes == second_words)).any(
                1
            )
            is_labelled = self.batch.select_texts(starts[is_label])
            if self._korean_indices:
                # A Latin label with a Korean particle ("pw는") is one word for `scan_texts`.
                is_labelled |= self.has_korean("|".join([*list_labels(kind, is_korean=True), "[A-Za-z]{2}"]))
            for _ in range(HISTORY_LENGTH):
                is_labelled |= is_labelled[self.parents] & (self.parents >= 0) & (self.batch.token_counts <= 40)
            # A label that touches its value ("pin4821") is not a word of its own.
            self._label_masks[kind] = is_labelled | (self.is_short & self.has_digits(3))
        return np.logical_or.reduce([self._label_masks[kind] for kind in kinds])

    @functools.cached_property
    def has_number(self) -> np.ndarray:
        """Whether a text has three digits, each at most three characters from the next."""
        return self.has_pattern(r"[0-9]\W{0,3}[0-9]\W{0,3}[0-9]", self.has_digits(3)) | self.has_spelled_digits

    @functools.cached_property
    def has_long_number(self) -> np.ndarray:
        """Likewise for six digits."""
        pattern = r"[0-9](?:(?:[^\w,:]|[_에]|다시){0,3}[0-9]){5}|[0-9]{4}, ?[0-9]{4}"
        return self.has_pattern(pattern, self.has_number & self.has_digits(6)) | self.has_spelled_digits
