"""The slot allocator and the prefix cache, with a fake KV cache whose slots hold their own token."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tercet.inference.examples import count_common_prefix
from tercet.inference.kv_pool import KvPool, SlotLease

TOKEN_LISTS = st.lists(st.integers(1, 3), min_size=1, max_size=12)


def create_pool(max_idle_slots):
    return KvPool(lambda slot_count: np.zeros((1, 1, 1, slot_count, 1), np.int8), max_idle_slots)


def store_tokens(pool, tokens):
    """Return a lease on slots that hold `tokens`, the slots, and how many of them were cached."""
    lease = SlotLease(pool)
    cached_slots = lease.retain_slots(pool.find_cached_slots(tokens))
    new_slots = lease.allocate_slots(len(tokens) - len(cached_slots))
    pool.kv_cache[0, 0, 0, new_slots, 0] = tokens[len(cached_slots) :]
    slots = np.append(cached_slots, new_slots)
    pool.cache_sequence(tokens, slots)
    return lease, slots, len(cached_slots)


@given(st.lists(TOKEN_LISTS, max_size=30))
def test_lookup_finds_the_longest_prefix_of_any_earlier_sequence(sequences):
    pool = create_pool(1000)
    for index, tokens in enumerate(sequences):
        expected = max((count_common_prefix(tokens, earlier) for earlier in sequences[:index]), default=0)
        assert store_tokens(pool, tokens)[2] == expected


@given(st.lists(st.tuples(TOKEN_LISTS, st.booleans()), max_size=40), st.integers(1, 40))
def test_leased_slots_are_never_overwritten_and_all_slots_are_freed(operations, max_idle_slots):
    pool, running = create_pool(max_idle_slots), []
    for tokens, should_release in operations:
        pool.shrink_if_idle()
        running.append((tokens, *store_tokens(pool, tokens)))
        assert all(pool.kv_cache[0, 0, 0, entry[2], 0].tolist() == entry[0] for entry in running)
        del running[: 2 * should_release]
    running.clear()
    pool.shrink_if_idle()
    assert pool.slot_count <= max_idle_slots
    pool.clear_cache()
    assert not pool.count_used_slots()


def test_least_recently_used_sequence_is_evicted_at_the_memory_limit():
    pool = create_pool(30)
    for token in (1, 2, 3, 1, 4):
        store_tokens(pool, [token] * 10)
    assert [len(pool.find_cached_slots([token] * 10)) for token in (1, 2, 3, 4)] == [10, 0, 10, 10]
    assert pool.slot_count == 30


def test_pool_grows_only_as_needed():
    pool = create_pool(100_000)
    store_tokens(pool, [1] * 1000)
    assert 1000 <= pool.slot_count <= 2000
