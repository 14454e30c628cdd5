"""The tokens of each training message that the loss counts, chosen so that a model cannot memorise the message."""

import itertools
from collections.abc import Sequence

import numpy as np

from tercet.privacy.placeholders import has_placeholder
from tercet.privacy.recitation import RecitationGuard, scan_words

_WINDOW_TOKENS = 7  # on average, this drops one token in four
_CONTEXT_TOKENS = 4  # in the hash; the paper's 13 would leave most of a chat message unprotected
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def build_loss_masks(
    guard: RecitationGuard | None, texts: Sequence[str], contents: Sequence[Sequence[int]]
) -> list[list[bool]]:
    """Return a mask over each message's `contents` and its end token.

    A message with a placeholder is skipped, unless all have one. With a `guard`, a message with an uncommon run is
    skipped if an earlier message has that run, and otherwise gets the goldfish mask.
    """
    is_skipped = np.fromiter(map(has_placeholder, texts), bool, len(texts))
    is_skipped &= not is_skipped.all()
    masks = [[True] * (len(tokens) + 1) for tokens in contents]
    if guard is not None:
        batch = scan_words("" if skipped else text for text, skipped in zip(texts, is_skipped, strict=True))
        starts, hashes = guard.find_uncommon_runs(batch)
        text_indices = batch.text_indices[starts]
        _, first_indices, inverse = np.unique(hashes, return_index=True, return_inverse=True)
        is_skipped[text_indices[text_indices > text_indices[first_indices[inverse]]]] = True
        protected_indices = np.unique(text_indices).tolist()
        goldfish_masks = compute_goldfish_masks([contents[index] for index in protected_indices])
        for index, mask in zip(protected_indices, goldfish_masks, strict=True):
            masks[index] = [*mask, True]
    return [[False] * len(mask) if skipped else mask for mask, skipped in zip(masks, is_skipped, strict=True)]


def compute_goldfish_masks(contents: Sequence[Sequence[int]]) -> list[list[bool]]:
    """Goldfish loss (Hans et al., 2024): a hash of the preceding tokens drops a token, so every copy loses the same.

    The paper's independent draws can miss a short message entirely. Here each window of `_WINDOW_TOKENS` drops its
    token with the smallest hash, so no run of eight words is ever scored completely.
    """
    offsets = np.cumsum([0, *map(len, contents)])
    tokens = np.fromiter(itertools.chain.from_iterable(contents), np.uint64)
    positions = np.arange(len(tokens)) - np.repeat(offsets[:-1], np.diff(offsets))  # within the message
    hashes = np.zeros_like(tokens)
    for distance in range(1, _CONTEXT_TOKENS + 1):
        hashes = (hashes + np.roll(tokens + np.uint64(1), distance) * (positions >= distance)) * _HASH_MULTIPLIER
        hashes ^= hashes >> np.uint64(32)
    # A window never includes a message's first token, whose hash is the same in every message.
    windows = np.flatnonzero(positions >= _WINDOW_TOKENS)[:, None] - np.arange(_WINDOW_TOKENS)
    is_scored = np.ones(len(tokens), bool)
    is_scored[windows[np.arange(len(windows)), hashes[windows].argmin(1)]] = False
    return [is_scored[start:end].tolist() for start, end in itertools.pairwise(offsets)]
