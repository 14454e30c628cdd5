"""Forward passes of an int8 network over its KV pool. One pass serves the pending tokens of several batches."""

import functools
import threading
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from tercet.inference.int8.attention import TokenLayout, allocate_kv_cache
from tercet.inference.int8.network import Int8Network
from tercet.inference.kv_pool import KvPool, SlotLease

PASS_TOKENS = 512  # per forward pass: few enough for the activations to stay in the CPU cache
STEP_TOKENS = 64  # per pass of a computation that yields to other requests


@dataclass(frozen=True)
class TokenChunk:
    """Tokens of some sequences. The earlier tokens of each sequence are in the KV pool, or earlier in the pass."""

    slot_table: np.ndarray  # [sequences, length]: the slot of each position
    sequence_indices: np.ndarray  # [tokens]: rows of `slot_table`
    positions: np.ndarray  # [tokens]
    tokens: np.ndarray  # [tokens]
    is_output: np.ndarray  # [tokens]: whether the token's residual is returned
    residual_offsets: np.ndarray | None = None  # [layers, sequences, hidden]: added to the output tokens

    def __len__(self) -> int:
        return len(self.tokens)

    def slice_tokens(self, start: int, end: int) -> Self:
        arrays = (array[start:end] for array in (self.sequence_indices, self.positions, self.tokens, self.is_output))
        sequence_indices, positions, tokens, is_output = arrays
        return type(self)(self.slot_table, sequence_indices, positions, tokens, is_output, self.residual_offsets)


@dataclass(eq=False)
class PendingChunk:
    """A chunk that is computed over one or more passes."""

    chunk: TokenChunk
    lease: SlotLease  # of the chunk's slots, which a pass may write to as long as this object exists
    computed_count: int = 0
    residuals: list[np.ndarray] = field(default_factory=list)  # per pass: [output tokens, hidden]
    logits: np.ndarray | None = None  # [output tokens, vocabulary], once all tokens are computed

    @property
    def remaining_count(self) -> int:
        return len(self.chunk) - self.computed_count


class Int8Runner:
    """Hold `lock` while calling any method, or using `pool`."""

    def __init__(self, network: Int8Network) -> None:
        self.network, self.lock = network, threading.RLock()
        layer_shape = len(network.blocks), network.kv_head_count
        self.pool = KvPool(functools.partial(allocate_kv_cache, *layer_shape, head_size=network.head_size))
        self._pending = weakref.WeakKeyDictionary[PendingChunk, None]()  # an ordered set, without abandoned chunks

    def enqueue_chunk(self, chunk: TokenChunk, lease: SlotLease) -> PendingChunk:
        pending = PendingChunk(chunk, lease)
        self._pending[pending] = None
        return pending

    def run_pass(self, pending: PendingChunk, max_tokens: int) -> None:
        """Compute up to `max_tokens` of `pending`, together with each other pending chunk that is no longer.

        Longer chunks wait for a pass of their own, so that they do not delay the tokens of `pending`.
        """
        token_count = min(pending.remaining_count, max_tokens)
        token_counts, capacity = {pending: token_count}, STEP_TOKENS
        for other in list(self._pending):
            if other is not pending and other.remaining_count <= min(token_count, capacity):
                token_counts[other] = other.remaining_count
                capacity -= other.remaining_count
        try:
            self._advance_chunks(token_counts)
        except Exception:  # another chunk may be the cause, and then fails in its own pass
            if len(token_counts) == 1:
                raise
            self._advance_chunks({pending: token_count})

    def compute_residuals(self, chunks: Sequence[TokenChunk], plane_count: int = 1) -> np.ndarray:
        """Run one pass over `chunks`, and return the final residuals [output tokens, hidden]."""
        row_starts = np.cumsum([0, *(len(chunk.slot_table) for chunk in chunks)])
        slot_table = np.zeros((row_starts[-1], max(chunk.slot_table.shape[1] for chunk in chunks)), np.int64)
        for start, chunk in zip(row_starts, chunks, strict=False):
            slot_table[start : start + len(chunk.slot_table), : chunk.slot_table.shape[1]] = chunk.slot_table
        rows = np.concatenate([start + c.sequence_indices for start, c in zip(row_starts, chunks, strict=False)])
        positions = np.concatenate([chunk.positions for chunk in chunks])
        embeddings = self.network.embed_tokens(np.concatenate([chunk.tokens for chunk in chunks]), positions)
        return self.network.stack.compute_residuals(
            embeddings,
            TokenLayout(slot_table, rows, positions, positions + 1),
            self.pool.kv_cache,
            plane_count,
            self._gather_offsets(chunks, embeddings.shape),
            np.flatnonzero(np.concatenate([chunk.is_output for chunk in chunks])),
        )

    def _gather_offsets(self, chunks: Sequence[TokenChunk], shape: tuple[int, ...]) -> np.ndarray | None:
        """Return each token's residual offsets [layers, *`shape`], or None if no token has any."""
        offsets, start = None, 0
        for chunk in chunks:
            if chunk.residual_offsets is not None and len(indices := np.flatnonzero(chunk.is_output)):
                offsets = np.zeros((len(self.network.blocks), *shape), np.float32) if offsets is None else offsets
                offsets[:, start + indices] = chunk.residual_offsets[:, chunk.sequence_indices[indices]]
            start += len(chunk)
        return offsets

    def _advance_chunks(self, token_counts: dict[PendingChunk, int]) -> None:
        """Compute the next tokens of each chunk. An exception leaves every chunk unchanged."""
        chunks = [p.chunk.slice_tokens(p.computed_count, p.computed_count + n) for p, n in token_counts.items()]
        outputs = _split_rows(self.compute_residuals(chunks), [int(chunk.is_output.sum()) for chunk in chunks])
        residuals = {p: [*p.residuals, output] for p, output in zip(token_counts, outputs, strict=True)}
        complete = {p: np.concatenate(residuals[p]) for p, n in token_counts.items() if n == p.remaining_count}
        logits = dict(zip(complete, self._compute_logits(list(complete.values())), strict=True))
        for pending, token_count in token_counts.items():
            pending.residuals, pending.logits = residuals[pending], logits.get(pending)
            pending.computed_count += token_count
            if pending in complete:
                del self._pending[pending]

    def _compute_logits(self, residuals: list[np.ndarray]) -> list[np.ndarray]:
        if not residuals:
            return []
        lm_head, row_counts = self.network.lm_head, list(map(len, residuals))
        logits = np.empty((sum(row_counts), lm_head.padded_output_size), np.float32)
        lm_head(np.concatenate(residuals), logits)
        return _split_rows(logits[:, : lm_head.output_size], row_counts)


def _split_rows(array: np.ndarray, row_counts: Sequence[int]) -> list[np.ndarray]:
    return np.split(array, np.cumsum(row_counts[:-1], dtype=np.int64))
