"""Approximate counts of a corpus's word trigrams, in fixed memory."""

import numpy as np

from tercet.simd import kernel
from tercet.text.word_hashing import ScannedTexts

_SLOT_BITS = 25
_MAX_COUNT = 0xFFFF  # also the bit mask of a slot's count


class TrigramCounts:
    """A slot holds a 16-bit tag of one trigram's hash, and its count, which each colliding trigram decrements.

    So a count is never too high, and on average is too low by at most one per 33 million trigrams of the corpus.
    """

    def __init__(self) -> None:
        self.slots = np.zeros(1 << _SLOT_BITS, np.uint32)

    def add_texts(self, batch: ScannedTexts) -> None:
        _add_trigrams(self.slots, batch.hash_trigrams())

    def has_frequent_trigrams(self, batch: ScannedTexts, count_threshold: int, min_fraction: float) -> np.ndarray:
        """Return, per text, whether it has trigrams and `min_fraction` of them occur over `count_threshold` times."""
        lengths = np.maximum(batch.word_counts - 2, 0)
        return _has_frequent_trigrams(self.slots, batch.hash_trigrams(), lengths, count_threshold, min_fraction)


@kernel
def _add_trigrams(slots: np.ndarray, trigrams: np.ndarray) -> None:
    for trigram in trigrams:
        index, tag = trigram >> np.uint64(64 - _SLOT_BITS), np.int64(trigram & np.uint64(0xFFFF0000))
        slot = np.int64(slots[index])
        count = slot & _MAX_COUNT
        is_available = (slot - count == tag) | (count == 0)
        slots[index] = tag + count + (count < _MAX_COUNT) if is_available else slot - 1


@kernel
def _has_frequent_trigrams(
    slots: np.ndarray, trigrams: np.ndarray, lengths: np.ndarray, count_threshold: int, min_fraction: float
) -> np.ndarray:
    is_frequent, start = np.zeros(len(lengths), np.bool_), 0
    for text_index, length in enumerate(lengths):
        allowed_misses = length - int(np.ceil(min_fraction * length - 1e-9))
        for trigram in trigrams[start : start + length]:
            slot = np.int64(slots[trigram >> np.uint64(64 - _SLOT_BITS)])
            allowed_misses -= (
                slot & ~_MAX_COUNT != np.int64(trigram & np.uint64(0xFFFF0000)) or slot & _MAX_COUNT <= count_threshold
            )
            if allowed_misses < 0:
                break
        is_frequent[text_index] = length > 0 and allowed_misses >= 0
        start += length
    return is_frequent
