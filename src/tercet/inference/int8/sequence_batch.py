"""Sequences in an int8 engine's KV pool. Their tokens are enqueued, and are computed when the logits are read."""

from collections.abc import Sequence

import numpy as np

from tercet.inference.examples import Tokens, count_common_prefix
from tercet.inference.int8.runner import PASS_TOKENS, STEP_TOKENS, Int8Runner, PendingChunk, TokenChunk
from tercet.inference.kv_pool import NO_SLOTS, SlotLease
from tercet.inference.steps import Steps


class Int8SequenceBatch:
    """Implements `ModelSequenceBatch`. Its slots are freed when it is garbage-collected."""

    def __init__(self, runner: Int8Runner, prompts: Sequence[Tokens], residual_offsets: np.ndarray | None) -> None:
        if not prompts or not all(prompts):
            raise ValueError("`prompts` must have at least one prompt, and each prompt at least one token.")
        self._runner, self._prompts = runner, list(map(list, prompts))
        self._lease = SlotLease(runner.pool)
        self._slot_by_edge: dict[tuple[int, int], int] = {}  # of each appended token, by the previous slot and itself
        self._output_rows: np.ndarray | None = None  # per sequence, if equal sequences share a row of the chunk
        self._logits: np.ndarray | None = None  # once they are read
        self._are_prompts_cached = False
        with runner.lock:
            runner.pool.shrink_if_idle()
            chunk = self._build_prompt_chunk(residual_offsets)
            self._prompt_slots, self._pending = chunk.slot_table, runner.enqueue_chunk(chunk, self._lease)

    @property
    def is_pending(self) -> bool:
        """Whether reading `logits` runs a forward pass."""
        return self._pending.logits is None

    @property
    def logits(self) -> np.ndarray:
        """Every read until `append_tokens` returns the same array, so a caller may adjust it in place."""
        if self._logits is None:
            logits = self._complete_chunk().logits
            assert logits is not None
            self._logits = logits if self._output_rows is None else logits[self._output_rows]
        return self._logits

    @property
    def hidden_states(self) -> np.ndarray:
        states = self._runner.network.apply_final_norm(np.concatenate(self._complete_chunk().residuals))
        return states if self._output_rows is None else states[self._output_rows]

    def iter_prefill_steps(self) -> Steps[None]:
        """Compute the pending tokens in passes of `STEP_TOKENS`, and yield between passes."""
        while self._run_pass(STEP_TOKENS):
            yield

    def append_tokens(self, parent_indices: list[int], tokens: list[int]) -> None:
        previous = self._complete_chunk().chunk
        parent_rows = parent_indices if self._output_rows is None else self._output_rows[parent_indices].tolist()
        row_by_extension: dict[tuple[int, int], int] = {}  # equal sequences are computed once
        output_rows = [
            row_by_extension.setdefault(extension, len(row_by_extension))
            for extension in zip(parent_rows, tokens, strict=True)
        ]
        parents, new_tokens = np.array(list(row_by_extension), np.int64).T
        rows, positions = np.arange(len(parents)), previous.positions[previous.is_output][parents] + 1
        slot_table = np.zeros((len(rows), previous.slot_table.shape[1] + 1), np.int64)
        slot_table[:, :-1] = previous.slot_table[parents]
        offsets = None if previous.residual_offsets is None else previous.residual_offsets[:, parents]
        chunk = TokenChunk(slot_table, rows, positions, new_tokens, np.ones(len(rows), bool), offsets)
        with self._runner.lock:
            slot_table[rows, positions] = slots = self._lease.allocate_slots(len(rows))
            self._pending = self._runner.enqueue_chunk(chunk, self._lease)
        self._logits = None
        self._output_rows = None if len(rows) == len(tokens) else np.array(output_rows)
        edges = zip(slot_table[rows, positions - 1].tolist(), new_tokens.tolist(), strict=True)
        self._slot_by_edge.update(zip(edges, slots.tolist(), strict=True))

    def cache_continuation(self, prompt_index: int, tokens: Tokens) -> None:
        """Add a prompt to the prefix cache, followed by as many of `tokens` as any sequence continued it with."""
        if self._complete_chunk().chunk.residual_offsets is not None:
            return
        prompt = self._prompts[prompt_index]
        slots = self._prompt_slots[prompt_index, : len(prompt)].tolist()
        for token in tokens:
            if (slots[-1], token) not in self._slot_by_edge:
                break
            slots.append(self._slot_by_edge[slots[-1], token])
        with self._runner.lock:
            self._runner.pool.cache_sequence([*prompt, *tokens][: len(slots)], np.array(slots))

    def _build_prompt_chunk(self, residual_offsets: np.ndarray | None) -> TokenChunk:
        """Omit each prompt's prefix that is cached, or that the previous prompt has, except for its last token."""
        prompts, lengths = self._prompts, np.array(list(map(len, self._prompts)))
        slot_table, starts = np.zeros((len(prompts), lengths.max()), np.int64), []
        for row, prompt in enumerate(prompts):
            slots = self._lease.retain_slots(self._runner.pool.find_cached_slots(prompt[:-1]))
            shared_slots = slot_table[row - 1, : count_common_prefix(prompt[:-1], prompts[row - 1][:-1])]
            slots = max(slots, shared_slots if row else NO_SLOTS, key=len)
            slot_table[row, : len(prompt)] = np.append(slots, self._lease.allocate_slots(len(prompt) - len(slots)))
            starts.append(len(slots))
        rows = np.repeat(np.arange(len(prompts)), lengths - starts)
        positions = np.concatenate(list(map(np.arange, starts, lengths)))
        tokens = np.concatenate([prompt[start:] for prompt, start in zip(prompts, starts, strict=True)], dtype=np.int64)
        return TokenChunk(slot_table, rows, positions, tokens, positions == lengths[rows] - 1, residual_offsets)

    def _complete_chunk(self) -> PendingChunk:
        while self._run_pass(PASS_TOKENS):
            pass
        return self._pending

    def _run_pass(self, max_tokens: int) -> bool:
        """Compute up to `max_tokens` of the pending tokens, and return whether any remain."""
        with self._runner.lock:
            if self.is_pending:
                self._runner.run_pass(self._pending, max_tokens)
            if not self.is_pending and not self._are_prompts_cached:
                self._are_prompts_cached = True
                # An offset changes the last token's keys and values, so those cannot be reused.
                has_offsets = self._pending.chunk.residual_offsets is not None
                for prompt, slots in zip(self._prompts, self._prompt_slots, strict=True):
                    length = len(prompt) - has_offsets
                    self._runner.pool.cache_sequence(prompt[:length], slots[:length])
            return self.is_pending
