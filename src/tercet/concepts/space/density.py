"""Splitting text into segments of about equal surprisal (after Qu et al., 2025)."""

import itertools
import re

import numpy as np
import regex

from tercet.corpus.sentences import split_sentences
from tercet.corpus.settings import SplitSettings

# A segment costs the square of its relative deviation from `settings.nats`, plus the penalty of its end boundary.
_SPACE_PENALTY, _GRAPHEME_PENALTY, _INSIDE_GRAPHEME_PENALTY = 0.08, 100.0, 1e6
_BOUNDARY_PENALTIES = [
    (regex.compile(r"\X"), _GRAPHEME_PENALTY),
    (regex.compile(r"(?=[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}])\X"), 2 * _SPACE_PENALTY),  # scripts without spaces
    (re.compile(r"\s+"), _SPACE_PENALTY),
    (re.compile(r"[,;:.!?…)\]—–][\"'”’]?\s+|[，、。！？]"), 0.02),  # punctuation
]


def split_by_density(text: str, surprisal: np.ndarray, settings: SplitSettings) -> list[str]:
    """Partition `text` at minimum cost, by dynamic programming. `surprisal` holds the nats of each character."""
    penalties = np.full(len(text) + 1, _INSIDE_GRAPHEME_PENALTY)
    for pattern, penalty in _BOUNDARY_PENALTIES:
        penalties[[match.end() for match in pattern.finditer(text)]] = penalty
    sentences = split_sentences(text, max(1, len(text)), settings.sat)
    penalties[list(itertools.accumulate(map(len, sentences), initial=0))] = 0
    is_boundary = penalties < _GRAPHEME_PENALTY
    for start, stop in itertools.pairwise(np.flatnonzero(is_boundary).tolist()):
        is_boundary[start:stop] |= stop - start > settings.max_chars  # only a word over `max_chars` is split
    offsets = np.flatnonzero(is_boundary)
    cumulative_surprisal = np.concatenate([[0], np.cumsum(surprisal)])[offsets] / settings.nats
    earliest_starts = np.searchsorted(offsets, offsets - settings.max_chars).tolist()
    costs, backpointers = np.zeros(len(offsets)), [0] * len(offsets)
    for end in range(1, len(offsets)):
        starts = slice(earliest_starts[end], end)
        total_costs = costs[starts] + (cumulative_surprisal[end] - cumulative_surprisal[starts] - 1) ** 2
        best_index = int(total_costs.argmin())
        costs[end] = total_costs[best_index] + penalties[offsets[end]]
        backpointers[end] = earliest_starts[end] + best_index
    segments, end = [], len(offsets) - 1
    while end:
        segments.append(text[offsets[backpointers[end]] : offsets[end]])
        end = backpointers[end]
    return segments[::-1]
