"""Counting and encoding a corpus in one pass.

The text is first split into runs of non-space characters, such as `King,`. Each distinct run is tokenised only once.
"""

import queue
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from tercet.errors import InputError
from tercet.parallel import iter_parallel_results
from tercet.progress import track_progress
from tercet.simd import kernel
from tercet.words.ids import IdFile
from tercet.words.interning import Interner
from tercet.words.sampling import LINE_END
from tercet.words.sources import TextSource, unescape_token
from tercet.words.tokens import separate_tokens

DROPPED = -2
_MAX_READERS = 4  # each holds its own hash table, and more would be limited by the input's speed


@dataclass(frozen=True)
class TokenCounts:
    """Every distinct token of a corpus, before `min_count` applies."""

    counts: np.ndarray  # by token id
    decode_ids: Callable[[np.ndarray], list[str]]  # from token ids to their strings
    iter_blocks: Callable[[np.ndarray], Iterator[np.ndarray]]  # the corpus, from each token's new id or `DROPPED`


class _RunCounter:
    """The runs that one thread has read, their counts and, after `tokenize_runs`, their tokens."""

    def __init__(self) -> None:
        self.runs = Interner()
        self.counts = np.zeros(0, np.int64)
        self.tokens = self.starts = np.zeros(0, np.int32)  # each run's token ids, followed by `LINE_END`

    def intern_chunk(self, chunk: str) -> np.ndarray:
        ids = self.runs.intern_tokens(chunk.encode(errors="surrogateescape"))
        if len(self.counts) < self.runs.size:
            self.counts = np.concatenate([self.counts, np.zeros(self.runs.size, np.int64)])
        _count_ids(ids, self.counts)
        return ids

    def tokenize_runs(self, tokens: Interner, style: str | None) -> None:
        lines = self.runs.get_lines()
        self.tokens = tokens.intern_tokens(
            lines if style is None else separate_tokens(lines.decode(errors="replace"), style).encode()
        )
        self.starts = np.concatenate([[0], np.flatnonzero(self.tokens == LINE_END) + 1])
        self.runs = Interner()


def count_tokens(source: TextSource, style: str, thread_count: int) -> TokenCounts:
    readers = [_RunCounter() for _ in range(min(thread_count, _MAX_READERS))]
    idle_readers: queue.SimpleQueue[_RunCounter] = queue.SimpleQueue()
    for reader in readers:
        idle_readers.put(reader)
    spans: list[tuple[_RunCounter, int, int]] = []

    def read_chunk(chunk: str) -> tuple[_RunCounter, np.ndarray]:
        reader = idle_readers.get()
        try:
            return reader, reader.intern_chunk(chunk)
        except UnicodeEncodeError as error:
            raise InputError(
                f"{source.name} contains an invalid character, {chunk[error.start]!a}. Remove it."
            ) from None
        finally:
            idle_readers.put(reader)

    def iter_run_ids() -> Iterator[np.ndarray]:
        end = 0
        with track_progress("reading") as report_progress:
            for reader, ids in iter_parallel_results(read_chunk, source.chunks, len(readers)):
                spans.append((reader, end, end := end + len(ids)))
                report_progress(0, f"{end:,} words")
                yield ids

    runs, tokens = IdFile(iter_run_ids()), Interner()
    for reader in readers:
        reader.tokenize_runs(tokens, None if source.is_pretokenized else style)
    counts = np.zeros(tokens.size, np.int64)
    for reader in readers:
        is_token, sizes = reader.tokens != LINE_END, np.diff(reader.starts)
        np.add.at(counts, reader.tokens[is_token], np.repeat(reader.counts[: len(sizes)], sizes)[is_token])

    def decode_ids(ids: np.ndarray) -> list[str]:
        text = tokens.select_lines(ids).decode(errors="surrogateescape")
        return list(map(unescape_token, text.split("\n")[:-1])) if source.is_pretokenized else text.split("\n")[:-1]

    def iter_blocks(new_ids: np.ndarray) -> Iterator[np.ndarray]:
        renumbered = {reader: renumber_ids(reader.tokens, new_ids) for reader in readers}
        single_tokens = {reader: _build_single_token_table(renumbered[reader], reader.starts) for reader in readers}

        def expand_span(span: tuple[_RunCounter, int, int]) -> np.ndarray:
            reader, start, end = span
            return _expand_runs(runs.map_ids()[start:end], single_tokens[reader], reader.starts, renumbered[reader])

        return iter_parallel_results(expand_span, spans, thread_count)

    return TokenCounts(counts, decode_ids, iter_blocks)


def renumber_ids(ids: np.ndarray, new_ids: np.ndarray) -> np.ndarray:
    return np.append(new_ids, LINE_END).astype(np.int32)[ids]


_MULTIPLE_TOKENS = -3


def _build_single_token_table(tokens: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Return, at index 1 + run id, the run's only token, `DROPPED` or `_MULTIPLE_TOKENS`. Index 0 is for `LINE_END`."""
    sizes = np.diff(starts) - 1
    only_token = np.select([sizes == 0, sizes == 1], [DROPPED, tokens[starts[:-1]]], _MULTIPLE_TOKENS)
    return np.concatenate([[LINE_END], only_token]).astype(np.int32)


@kernel
def _count_ids(ids: np.ndarray, counts: np.ndarray) -> None:
    for word in ids:
        if word != LINE_END:
            counts[np.uint32(word)] += 1


@kernel
def _expand_runs(runs: np.ndarray, single_tokens: np.ndarray, starts: np.ndarray, tokens: np.ndarray) -> np.ndarray:
    size = len(runs)
    for run in runs:
        if single_tokens[np.uint32(run + 1)] == _MULTIPLE_TOKENS:
            size += starts[run + 1] - starts[run]
    ids, count = np.empty(size, np.int32), 0
    for run in runs:
        word = single_tokens[np.uint32(run + 1)]
        if word == _MULTIPLE_TOKENS:
            for index in range(starts[run], starts[run + 1] - 1):
                ids[count] = tokens[index]
                count += tokens[index] != DROPPED
        else:
            ids[np.uint64(count)] = word
            count += word != DROPPED
    return ids[:count]
