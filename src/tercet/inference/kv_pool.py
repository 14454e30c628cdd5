"""A paged KV cache with one token per slot, and an LRU cache of the token sequences that it holds.

Slots are reference-counted, so sequences share a prefix without copying it. The caller serializes all calls; only a
`SlotLease` may be garbage-collected in any thread. A cached sequence is found only within its namespace.
"""

import bisect
import secrets
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from tercet.inference.examples import count_common_prefix

NO_SLOTS = np.zeros(0, np.int64)

_MAX_IDLE_BYTES = 1 << 28  # the pool is larger only while running sequences need more
_MIN_SLOT_COUNT = 256
_MAX_CACHED_SEQUENCES = 512
_TOKEN_BITS = 32
_cache_namespace = ContextVar[tuple[int, Sequence[int]]]("cache_namespace", default=(0, ()))


def create_cache_namespace() -> int:
    return secrets.randbits(128)


@contextmanager
def use_cache_namespace(namespace: int, public_prefix: Sequence[int] = ()) -> Iterator[None]:
    """Within the block, this thread finds and caches sequences in `namespace`. All namespaces share `public_prefix`."""
    reset_token = _cache_namespace.set((namespace, public_prefix))
    try:
        yield
    finally:
        _cache_namespace.reset(reset_token)


def _add_namespace(tokens: Sequence[int]) -> list[int]:
    """Put the namespace in the high bits of the first private token, so that keys of different ones diverge there."""
    (namespace, public_prefix), key = _cache_namespace.get(), list(tokens)
    if (index := count_common_prefix(key, public_prefix)) < len(key):
        key[index] = namespace << _TOKEN_BITS | int(key[index])
    return key


class SlotLease:
    """Holds one reference to each of its slots, until it is garbage-collected."""

    def __init__(self, pool: "KvPool") -> None:
        self._pool, self._slot_arrays = pool, list[np.ndarray]()

    def allocate_slots(self, count: int) -> np.ndarray:
        return self.retain_slots(self._pool.find_free_slots(count))

    def retain_slots(self, slots: np.ndarray) -> np.ndarray:
        """Add a reference to each of `slots`, which are distinct, and return them."""
        self._pool.reference_counts[slots] += 1
        self._slot_arrays.append(slots)
        return slots

    def __del__(self) -> None:
        self._pool.released_slots.extend(self._slot_arrays)


class PrefixCache:
    """The slots of the `max_entries` most recently added sequences. No entry is a prefix of another."""

    def __init__(self, pool: "KvPool", max_entries: int) -> None:
        self._pool, self._max_entries = pool, max_entries
        self._entries: dict[tuple[int, ...], tuple[np.ndarray, SlotLease]] = {}  # the least recently added first
        self._sorted_keys: list[tuple[int, ...]] = []

    def __len__(self) -> int:
        return len(self._entries)

    @property
    def token_count(self) -> int:
        return sum(map(len, self._entries))

    def find_slots(self, tokens: Sequence[int]) -> np.ndarray:
        """Return the slots of the longest cached prefix of `tokens`. Retain them before allocating any slot."""
        length, key = self._find_nearest_key(tuple(tokens))
        return self._entries[key][0][:length] if length else NO_SLOTS

    def add_sequence(self, tokens: Sequence[int], slots: np.ndarray) -> None:
        key = tuple(tokens)
        length, nearest_key = self._find_nearest_key(key)
        if length == len(key):  # an entry already starts with `tokens`
            if key:
                self._entries[nearest_key] = self._entries.pop(nearest_key)
            return
        lease = SlotLease(self._pool)
        self._entries[key] = lease.retain_slots(slots.copy()), lease
        bisect.insort(self._sorted_keys, key)
        if 0 < length == len(nearest_key):
            self._remove_entry(nearest_key)
        if len(self) > self._max_entries:
            self.evict_oldest()

    def evict_oldest(self) -> None:
        self._remove_entry(next(iter(self._entries)))

    def _remove_entry(self, key: tuple[int, ...]) -> None:
        del self._sorted_keys[bisect.bisect_left(self._sorted_keys, key)], self._entries[key]

    def _find_nearest_key(self, key: tuple[int, ...]) -> tuple[int, tuple[int, ...]]:
        """Return the longest common prefix's length, and a key that has it: a neighbour in lexicographic order."""
        index = bisect.bisect_left(self._sorted_keys, key)
        neighbours = self._sorted_keys[max(0, index - 1) : index + 1]
        matches = [(count_common_prefix(key, neighbour), neighbour) for neighbour in neighbours]
        return max(matches, key=lambda match: match[0], default=(0, ()))


class KvPool:
    """Grows up to `max_idle_bytes`, then evicts cached sequences, and grows further only for running sequences."""

    def __init__(self, allocate_cache: Callable[[int], np.ndarray], max_idle_bytes: int = _MAX_IDLE_BYTES) -> None:
        self._allocate_cache = allocate_cache
        self.kv_cache = allocate_cache(1)  # [layers, KV heads, 2, slots, head size]; replaced on each resize
        self.max_idle_slots = max(1, max_idle_bytes // self.kv_cache.nbytes)
        self.reference_counts = np.zeros(1, np.int32)
        self.released_slots = deque[np.ndarray]()  # not yet subtracted from `reference_counts`
        self._prefix_cache = PrefixCache(self, _MAX_CACHED_SEQUENCES)

    @property
    def slot_count(self) -> int:
        return len(self.reference_counts)

    def count_used_slots(self) -> int:
        return self.slot_count - len(self._list_free_slots())

    def find_cached_slots(self, tokens: Sequence[int]) -> np.ndarray:
        """Return the slots of the longest cached prefix of `tokens`. Retain them before allocating any slot."""
        return self._prefix_cache.find_slots(_add_namespace(tokens))

    def cache_sequence(self, tokens: Sequence[int], slots: np.ndarray) -> None:
        """Keep `slots`, which hold `tokens`, up to the first one beyond `max_idle_slots`."""
        length = int(np.logical_and.accumulate(slots < self.max_idle_slots).sum())
        self._prefix_cache.add_sequence(_add_namespace(tokens[:length]), slots[:length])

    def clear_cache(self) -> None:
        while self._prefix_cache:
            self._prefix_cache.evict_oldest()

    def find_free_slots(self, count: int) -> np.ndarray:
        """Return the `count` lowest free slots, after growing the pool or evicting sequences if there are too few."""
        while len(free_slots := self._list_free_slots()) < count:
            required_count = self.slot_count - len(free_slots) + count
            if self.slot_count < self.max_idle_slots:
                self._resize_pool(min(max(2 * required_count, _MIN_SLOT_COUNT), self.max_idle_slots))
            elif self._prefix_cache:
                self._prefix_cache.evict_oldest()
            else:
                self._resize_pool(required_count + required_count // 2)
        return free_slots[:count].copy()

    def shrink_if_idle(self) -> None:
        """Free the memory beyond `max_idle_slots`, if only the prefix cache holds slots."""
        if self.slot_count > self.max_idle_slots:
            self._list_free_slots()
            if self.reference_counts.sum() == self._prefix_cache.token_count:
                self._resize_pool(self.max_idle_slots)

    def _list_free_slots(self) -> np.ndarray:
        while self.released_slots:
            self.reference_counts[self.released_slots.popleft()] -= 1
        return np.flatnonzero(self.reference_counts == 0)

    def _resize_pool(self, slot_count: int) -> None:
        """Copy no slot beyond the last used one, since the new array takes memory only where it is written."""
        kv_cache, reference_counts = self._allocate_cache(slot_count), np.zeros(slot_count, np.int32)
        end = len(np.trim_zeros(self.reference_counts, "b"))
        kv_cache[:, :, :, :end], reference_counts[:end] = self.kv_cache[:, :, :, :end], self.reference_counts[:end]
        self.kv_cache, self.reference_counts = kv_cache, reference_counts
