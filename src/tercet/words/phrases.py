"""Phrases: collocated word pairs become one token, such as `new_york`."""

from collections.abc import Collection, Iterable, Iterator

import numpy as np

from tercet.words.encoding import DROPPED, TokenCounts, renumber_ids
from tercet.words.ids import IdFile
from tercet.words.sampling import LINE_END

_JOINER = "_"


def compute_npmi(pair: np.ndarray, first: np.ndarray, second: np.ndarray, total: int) -> np.ndarray:
    """Return normalised PMI (Bouma, 2009): 0 for independent words, and 1 for words that only occur together."""
    return np.log(pair * float(total) / (first * second.astype(np.float64))) / np.log(total / pair)


def join_phrases(
    token_counts: TokenCounts, min_count: int, threshold: float, known_phrases: Collection[str] | None = None
) -> TokenCounts:
    """Join pairs from left to right. In further training, only the `known_phrases` are joined."""
    size, counts = len(token_counts.counts), token_counts.counts
    corpus = IdFile(token_counts.iter_blocks(np.arange(size)))
    min_pair_count = min_count if known_phrases is None else 1
    keys, pair_counts = _count_pairs(corpus, np.append(counts >= min_pair_count, False), size)
    is_phrase = pair_counts >= min_pair_count
    if known_phrases is None:
        is_phrase &= (
            compute_npmi(pair_counts, counts[keys // size], counts[keys % size], int(counts.sum())) >= threshold
        )
    keys = keys[is_phrase]
    phrases = [
        _JOINER.join(pair)
        for pair in zip(token_counts.decode_ids(keys // size), token_counts.decode_ids(keys % size), strict=True)
    ]
    if known_phrases is not None:
        keys, phrases = (
            keys[[phrase in known_phrases for phrase in phrases]],
            [p for p in phrases if p in known_phrases],
        )
    if not phrases:
        return token_counts

    # The text may already hold `new_york`, which is then the same token.
    words = token_counts.decode_ids(np.arange(size))
    index = {word: token_id for token_id, word in enumerate(words) if _JOINER in word}
    for phrase in phrases:
        if index.setdefault(phrase, len(words)) == len(words):
            words.append(phrase)
    joined = IdFile(
        _iter_joined_blocks(corpus.iter_blocks(), keys, np.array([index[phrase] for phrase in phrases]), size)
    )
    new_counts = np.zeros(len(words), np.int64)
    for block in joined.iter_blocks():
        new_counts += np.bincount(block[block != LINE_END], minlength=len(words))

    def iter_blocks(new_ids: np.ndarray) -> Iterator[np.ndarray]:
        return (ids[ids != DROPPED] for ids in (renumber_ids(block, new_ids) for block in joined.iter_blocks()))

    return TokenCounts(new_counts, lambda ids: [words[i] for i in ids.tolist()], iter_blocks)


def _count_pairs(corpus: IdFile, is_frequent: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    partial_counts: list[tuple[np.ndarray, np.ndarray]] = [(np.zeros(0, np.int64), np.zeros(0, np.int64))]
    last = np.zeros(0, np.int32)
    for block in corpus.iter_blocks():
        ids, last = np.concatenate([last, block]).astype(np.int64), block[-1:]
        keys = (ids[:-1] * size + ids[1:])[is_frequent[ids[:-1]] & is_frequent[ids[1:]]]
        partial_counts.append(np.unique(keys, return_counts=True))
        # Merging only when the size has doubled keeps the total time linear.
        if sum(len(keys) for keys, _ in partial_counts[1:]) > len(partial_counts[0][0]):
            partial_counts = [_merge_counts(partial_counts)]
    return _merge_counts(partial_counts)


def _merge_counts(partial_counts: list[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    keys, counts = (np.concatenate(column) for column in zip(*partial_counts, strict=True))
    order = np.argsort(keys, kind="stable")
    starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
    return keys[order][starts], np.add.reduceat(counts[order], starts)


def _iter_joined_blocks(
    blocks: Iterable[np.ndarray], keys: np.ndarray, phrase_ids: np.ndarray, size: int
) -> Iterator[np.ndarray]:
    is_phrase_start = np.zeros(size + 1, bool)
    is_phrase_start[keys // size] = True
    carried_id = np.zeros(0, np.int32)  # a block's last word, which may pair with the next block's first
    for block in blocks:
        ids = np.concatenate([carried_id, block])
        positions = np.flatnonzero(is_phrase_start[ids[:-1]] & (ids[1:] != LINE_END))
        pair_keys = ids[positions].astype(np.int64) * size + ids[positions + 1]
        key_indices = np.minimum(np.searchsorted(keys, pair_keys), len(keys) - 1)
        positions, key_indices = positions[keys[key_indices] == pair_keys], key_indices[keys[key_indices] == pair_keys]
        # In a chain of overlapping pairs, the first, the third and so on are joined.
        chain_start = np.maximum.accumulate(np.where(np.diff(positions, prepend=-2) > 1, positions, 0))
        is_joined = (positions - chain_start) % 2 == 0
        ids[positions[is_joined]], ids[positions[is_joined] + 1] = phrase_ids[key_indices[is_joined]], DROPPED
        carried_id = ids[-1:][ids[-1:] != DROPPED]
        yield ids[:-1][ids[:-1] != DROPPED]
    yield carried_id
