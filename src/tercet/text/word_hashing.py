"""A batch of texts as one array of word hashes, so that filters are vectorized and do not loop over strings."""

import functools
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tercet.native.library import NativeLibrary

HASHING_KERNELS = NativeLibrary("tercet.text.hashing_kernels")

_CODE_POINT_COUNT = 0x110000
_CASED_LIMIT = 0x2000  # the writing systems that have upper case lie below this code point
_TRACKED_SYMBOLS = "/@<>[]{}`|"
_WHITESPACE, _OTHER_SYMBOL = 0, -1  # character classes; see `_build_character_table`


@dataclass(frozen=True)
class ScannedTexts:
    """A word is a run of letters and digits, with any inner apostrophes. Case is ignored."""

    texts: Sequence[str]
    word_hashes: np.ndarray  # [words], of all texts in order
    text_indices: np.ndarray  # [words]
    word_counts: np.ndarray  # [texts], as are the following fields
    token_counts: np.ndarray  # of whitespace-separated tokens, as `str.split` counts them
    alphanumeric_counts: np.ndarray
    digit_counts: np.ndarray
    hangul_counts: np.ndarray
    symbol_bits: np.ndarray  # a bit for each of `_TRACKED_SYMBOLS`

    def has_symbol(self, symbols: str) -> np.ndarray:
        """Return, per text, whether it contains one of `symbols`."""
        return self.symbol_bits & sum(1 << _TRACKED_SYMBOLS.index(symbol) for symbol in symbols) != 0

    def has_word(self, words: str) -> np.ndarray:
        """Return, per text, whether it contains one of the space-separated `words`."""
        return self.select_texts(self.find_hashes(scan_texts([words]).word_hashes))

    def find_hashes(self, hashes: np.ndarray) -> np.ndarray:
        """Return the indices of the `word_hashes` that are in `hashes`."""
        prefix_filter = np.zeros(1 << 16, bool)
        prefix_filter[hashes >> np.uint64(48)] = True
        targets, indices = np.sort(hashes).astype(np.uint64), np.empty(len(self.word_hashes) + 1, np.int64)
        count = HASHING_KERNELS.call_function(
            "find_hashes", self.word_hashes, len(self.word_hashes), prefix_filter, targets, len(targets), indices
        )
        return indices[:count]

    def select_texts(self, word_indices: np.ndarray) -> np.ndarray:
        """Return, per text, whether it contains a word at one of `word_indices`."""
        is_selected = np.zeros(len(self.texts), bool)
        is_selected[self.text_indices[word_indices]] = True
        return is_selected

    def hash_trigrams(self) -> np.ndarray:
        """Return the trigram hashes of all texts in order. A text of n words has n − 2."""
        trigram_hashes = np.empty_like(self.word_hashes)
        count = HASHING_KERNELS.call_function(
            "hash_trigrams", self.word_hashes, self.text_indices, len(self.word_hashes), trigram_hashes
        )
        return trigram_hashes[:count]


def find_members(hashes: np.ndarray, sorted_hashes: np.ndarray) -> np.ndarray:
    """Return `np.isin(hashes, sorted_hashes)`, which would sort again at each call and import `numpy.ma`."""
    if not len(sorted_hashes):
        return np.zeros(len(hashes), bool)
    return sorted_hashes.take(sorted_hashes.searchsorted(hashes), mode="clip") == hashes


def scan_texts(texts: Sequence[str]) -> ScannedTexts:
    code_points = np.frombuffer("".join(texts).encode("utf-32-le", "surrogatepass"), np.uint32)
    text_ends = np.cumsum(np.fromiter(map(len, texts), np.int64, len(texts)))
    capacity = (len(code_points) + len(texts)) // 2 + 1
    word_hashes, text_indices = np.empty(capacity, np.uint64), np.empty(capacity, np.int32)
    statistics = np.empty((len(texts), 6), np.int32)
    # The table of all code points takes 30 ms to build, so a shorter one is used where it suffices.
    table = _build_character_table(min(1 << int(code_points.max(initial=127)).bit_length(), _CODE_POINT_COUNT))
    count = HASHING_KERNELS.call_function(
        "scan_code_points", code_points, text_ends, len(texts), table, word_hashes, text_indices, statistics
    )
    return ScannedTexts(texts, word_hashes[:count], text_indices[:count], *statistics.T)


@functools.cache
def _build_character_table(length: int) -> np.ndarray:
    """Return each code point's class. That of a letter or digit is its lower case; of a tracked symbol, −2 − index."""
    code_points = np.arange(length, dtype=np.int32)
    table = np.where(np.strings.isalnum(code_points.view("U1")), code_points, _OTHER_SYMBOL).astype(np.int32)
    table[:0x3001][np.strings.isspace(code_points[:0x3001].view("U1"))] = _WHITESPACE
    for code_point in range(min(length, _CASED_LIMIT)):
        if table[code_point] > 0 or unicodedata.category(chr(code_point)).startswith("M"):
            table[code_point] = ord(chr(code_point).lower()[0])
    table[[ord(symbol) for symbol in _TRACKED_SYMBOLS]] = -2 - np.arange(len(_TRACKED_SYMBOLS))
    return table
