"""Subsets of items: at even intervals from a known number, at random from a stream, or in consecutive batches."""

import heapq
import random
from collections.abc import Callable, Iterable, Iterator

_BATCH_SIZE, _BATCH_CHARS = 1000, 1 << 20


def iter_text_batches[Item](items: Iterable[Item], get_texts: Callable[[Item], list[str]]) -> Iterator[list[Item]]:
    """Yield `items` in batches whose item count and text size are bounded."""
    batch, char_count = [], 0
    for item in items:
        batch.append(item)
        char_count += sum(map(len, get_texts(item)))
        if len(batch) == _BATCH_SIZE or char_count >= _BATCH_CHARS:
            yield batch
            batch, char_count = [], 0
    if batch:
        yield batch


def iter_spaced_indices(total: int, max_count: int) -> Iterator[int]:
    """Yield up to `max_count` evenly spaced indices below `total`."""
    count = min(total, max_count)
    return (index * total // count for index in range(count))


def sample_reservoir[Item](
    items: Iterable[Item], capacity: int, seed: int = 0, get_size: Callable[[Item], int] = lambda _: 1
) -> tuple[list[Item], int]:
    """Return a random sample whose sizes just reach `capacity`, in the original order, and the number of all `items`.

    Only the sample is held in memory.
    """
    rng, count = random.Random(seed), 0
    heap: list[tuple[float, int, Item]] = []
    for count, item in enumerate(items, 1):
        heapq.heappush(heap, (rng.random(), count, item))
        capacity -= get_size(item)
        while capacity + get_size(heap[0][2]) <= 0:
            capacity += get_size(heapq.heappop(heap)[2])
    return [item for _, _, item in sorted(heap, key=lambda entry: entry[1])], count
