"""An open-addressing hash table from space-separated byte strings to ids."""

import sys

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from tercet import simd
from tercet.simd import get_address, inlined, kernel
from tercet.words.sampling import LINE_END

assert sys.byteorder == "little"  # a short token is the low bytes of the loaded uint64

_BLOCK_BYTES = 64
_PADDING = b" " * (2 * _BLOCK_BYTES)
_BATCH_TOKENS = 1024  # located, and their slots prefetched, before the first lookup
_NEWLINE, _SPACE = 10, 32


class Interner:
    """Assigns an id to each distinct token, in order of first occurrence."""

    def __init__(self) -> None:
        self.slots = np.zeros((1 << 12, 2), np.uint64)  # a key, and 1 + the id
        self.starts = np.zeros(1 << 11, np.int64)  # of each token in `text`
        self.text = np.zeros(1 << 16, np.uint8)  # the tokens, each followed by a line end
        self.size = 0

    def intern_tokens(self, text: bytes) -> np.ndarray:
        """Return the ids of the tokens in `text`, with `LINE_END` for each line end."""
        data = np.frombuffer(text + _PADDING, np.uint8)
        ids = np.empty(len(text) + 2, np.int32)
        self.text = _ensure_capacity(self.text, self.starts[self.size] + len(data))
        position = count = 0
        while position < len(text) + 1:
            if 2 * (self.size + 2 * _BATCH_TOKENS) > len(self.slots):
                self.slots = _rehash_slots(self.slots, np.zeros((4 * len(self.slots), 2), np.uint64))
                self.starts = _ensure_capacity(self.starts, len(self.slots) // 2 + 1)
            position, count, self.size = _intern_until_full(
                data, position, ids, count, self.slots, self.starts, self.text, self.size
            )
        return ids[:count]

    def get_lines(self) -> bytes:
        """Return all tokens in id order, one per line."""
        return self.text[: self.starts[self.size]].tobytes()

    def select_lines(self, ids: np.ndarray) -> bytes:
        text, spans = self.get_lines(), zip(self.starts[ids].tolist(), self.starts[ids + 1].tolist(), strict=True)
        return b"".join([text[start:end] for start, end in spans])


def _ensure_capacity(array: np.ndarray, size: int) -> np.ndarray:
    if size <= len(array):
        return array
    larger = np.zeros(2 * size, array.dtype)
    larger[: len(array)] = array
    return larger


@inlined
def _load_low_bytes(address: int, count: int) -> int:
    return simd.load_uint64(address) & (np.uint64(0xFFFFFFFFFFFFFFFF) >> np.uint64(64 - 8 * min(count, 8)))


@inlined
def _compute_key(address: int, length: int) -> int:
    """Return a token of up to 8 bytes itself. For a longer one, return a hash with low byte 0, which no token has."""
    key = _load_low_bytes(address, length)
    if length > 8:
        for offset in range(8, length, 8):
            key = key * np.uint64(0x9E3779B97F4A7C15)
            key = (key ^ (key >> np.uint64(29))) + _load_low_bytes(address + offset, length - offset)
        key = (key * np.uint64(0xBF58476D1CE4E5B9)) & ~np.uint64(0xFF)
    return key


@inlined
def _compute_slot(key: int, slots: np.ndarray) -> int:
    mixed = (key ^ (key >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
    return (mixed >> np.uint64(32)) & np.uint64(len(slots) - 1)  # type: ignore[return-value]


@inlined
def _has_equal_bytes(first: int, second: int, length: int) -> bool:
    for offset in range(0, length, 8):
        if _load_low_bytes(first + offset, length - offset) != _load_low_bytes(second + offset, length - offset):
            return False
    return True


@kernel
def _rehash_slots(old_slots: np.ndarray, slots: np.ndarray) -> np.ndarray:
    for i in range(len(old_slots)):
        if old_slots[i, 1]:
            slot = _compute_slot(old_slots[i, 0], slots)
            while slots[slot, 1]:
                slot = (slot + np.uint64(1)) & np.uint64(len(slots) - 1)
            slots[slot, 0], slots[slot, 1] = old_slots[i, 0], old_slots[i, 1]
    return slots


@kernel
def _intern_until_full(
    data: np.ndarray,
    position: int,
    ids: np.ndarray,
    count: int,
    slots: np.ndarray,
    starts: np.ndarray,
    text: np.ndarray,
    size: int,
) -> tuple[int, int, int]:
    """Continue from `position` until `data` ends or `slots` is half full. Return the new position, count and size."""
    data_address, text_address = get_address(data), get_address(text)
    ends, keys = np.empty(_BATCH_TOKENS + _BLOCK_BYTES, np.int64), np.empty(_BATCH_TOKENS + _BLOCK_BYTES, np.uint64)
    last = len(data) - len(_PADDING)
    while position <= last and 2 * (size + 2 * _BATCH_TOKENS) <= len(slots):
        token_count, block = 0, position
        while token_count < _BATCH_TOKENS and block <= last:
            space_mask = simd.mask_bytes_below(data_address + block, _SPACE + 1)
            while space_mask:
                ends[token_count] = block + np.int64(trailing_zeros(space_mask))
                token_count, space_mask = token_count + 1, space_mask & (space_mask - np.uint64(1))
            block += _BLOCK_BYTES
        start = position
        for i in range(token_count):
            keys[i] = _compute_key(data_address + start, max(ends[i] - start, 1))
            simd.prefetch_for_write(get_address(slots) + 16 * np.int64(_compute_slot(keys[i], slots)))
            start = ends[i] + 1
        for i in range(token_count):
            key, length = keys[i], ends[i] - position
            if length:
                slot = _compute_slot(key, slots)
                while True:
                    token_id = np.int64(slots[slot, 1]) - 1
                    if (
                        slots[slot, 0] == key
                        and token_id >= 0
                        and (
                            length <= 8
                            or (
                                starts[token_id + 1] - starts[token_id] == length + 1
                                and _has_equal_bytes(data_address + position, text_address + starts[token_id], length)
                            )
                        )
                    ):
                        break
                    if token_id < 0:
                        token_id, size = np.int64(size), size + 1
                        slots[slot, 0], slots[slot, 1] = key, size
                        for offset in range(length):
                            text[starts[token_id] + offset] = data[position + offset]
                        text[starts[token_id] + length] = _NEWLINE
                        starts[size] = starts[token_id] + length + 1
                        break
                    slot = (slot + np.uint64(1)) & np.uint64(len(slots) - 1)
                ids[count] = token_id
                count += 1
            if data[np.uint64(ends[i])] == _NEWLINE:
                ids[count] = LINE_END
                count += 1
            position = ends[i] + 1
    return position, count, size
