"""The native kernels of `word_hashing`, which allocates their outputs. Each returns the length of its output."""

import numpy as np

from tercet.simd import view_array

__all__ = ["find_hashes", "hash_trigrams", "scan_code_points"]

_APOSTROPHES = ord("'"), ord("’")
_FNV_BASIS, _FNV_PRIME = np.uint64(0xCBF29CE484222325), np.uint64(0x100000001B3)
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_UNKNOWN_LENGTH = 1 << 40  # of an array that is only indexed by non-negative values


def scan_code_points(
    code_points_address: int,
    text_ends_address: int,
    text_count: int,
    table_address: int,  # each code point's class: positive if alphanumeric, 0 if whitespace, negative if a symbol
    word_hashes_address: int,
    text_indices_address: int,
    statistics_address: int,  # [texts, 6]: the per-text fields of `ScannedTexts`
) -> int:
    code_points = view_array(code_points_address, _UNKNOWN_LENGTH, np.uint32)
    text_ends = view_array(text_ends_address, text_count, np.int64)
    table = view_array(table_address, _UNKNOWN_LENGTH, np.int32)
    word_hashes = view_array(word_hashes_address, _UNKNOWN_LENGTH, np.uint64)
    text_indices = view_array(text_indices_address, _UNKNOWN_LENGTH, np.int32)
    count = start = 0
    for text_index, end in enumerate(text_ends):
        first_word, state, is_in_word, is_in_token = count, _FNV_BASIS, False, False
        tokens = alphanumerics = digits = hangul = symbol_bits = 0
        for i in range(start, end):
            code_point = code_points[np.uint64(i)]
            character_class = table[code_point]
            if character_class < 0:
                symbol_bits |= (1 << (-1 - character_class)) >> 1
                is_apostrophe = (code_point == _APOSTROPHES[0]) | (code_point == _APOSTROPHES[1])
                if is_in_word and is_apostrophe and i + 1 < end and table[code_points[i + 1]] > 0:
                    character_class = _APOSTROPHES[0]
            # Branchless, because word boundaries defeat the branch predictor.
            is_alphanumeric, is_visible = character_class > 0, character_class != 0
            word_hashes[np.uint64(count)] = state * _HASH_MULTIPLIER
            count += is_in_word & (not is_alphanumeric)
            state = (state ^ np.uint64(character_class)) * _FNV_PRIME if is_alphanumeric else _FNV_BASIS
            tokens += is_visible & (not is_in_token)
            alphanumerics += is_alphanumeric
            digits += (character_class >= 0x30) & (character_class <= 0x39)
            hangul += (character_class >= 0x1100) & (character_class <= 0xD7A3)
            is_in_word, is_in_token = is_alphanumeric, is_visible
        word_hashes[count] = state * _HASH_MULTIPLIER
        count += is_in_word
        for index in range(first_word, count):
            text_indices[np.uint64(index)] = text_index
        row = view_array(statistics_address + 24 * text_index, 6, np.int32)
        row[0], row[1], row[2] = count - first_word, tokens, alphanumerics
        row[3], row[4], row[5] = digits, hangul, symbol_bits
        start = end
    return count


def find_hashes(
    word_hashes_address: int,
    word_count: int,
    prefix_filter_address: int,
    targets_address: int,
    target_count: int,
    indices_address: int,
) -> int:
    """Select candidates by their top 16 bits, then confirm them by binary search in the sorted targets."""
    word_hashes = view_array(word_hashes_address, word_count, np.uint64)
    prefix_filter = view_array(prefix_filter_address, 1 << 16, np.uint8)
    targets = view_array(targets_address, target_count, np.uint64)
    indices, candidate_count = view_array(indices_address, word_count + 1, np.int64), 0
    for index, word_hash in enumerate(word_hashes):
        indices[candidate_count] = index
        candidate_count += prefix_filter[word_hash >> np.uint64(48)]
    count = 0
    for candidate in range(candidate_count):
        index, low, size = indices[candidate], 0, target_count
        while size > 1:
            low += size // 2 if targets[low + size // 2] <= word_hashes[index] else 0
            size -= size // 2
        indices[count] = index
        count += targets[low] == word_hashes[index]
    return count


def hash_trigrams(word_hashes_address: int, text_indices_address: int, word_count: int, output_address: int) -> int:
    word_hashes = view_array(word_hashes_address, word_count, np.uint64)
    text_indices = view_array(text_indices_address, word_count, np.int32)
    trigram_hashes, count = view_array(output_address, word_count, np.uint64), 0
    for i in range(len(word_hashes) - 2):
        bigram_hash = ((word_hashes[i] >> np.uint64(7)) + word_hashes[i + 1]) * _HASH_MULTIPLIER
        trigram_hashes[count] = ((bigram_hash >> np.uint64(11)) + word_hashes[i + 2]) * _HASH_MULTIPLIER
        count += text_indices[i] == text_indices[i + 2]
    return count
