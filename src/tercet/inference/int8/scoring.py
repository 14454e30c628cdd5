"""Log-probabilities of token sequences on an int8 network, with shared contexts and optional early termination."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from tercet.inference.examples import Example
from tercet.inference.int8.runner import Int8Runner, TokenChunk
from tercet.inference.kv_pool import NO_SLOTS, PrefixCache, SlotLease

# From an example's index and the sum of its log-probabilities so far, to whether the rest of it is skipped.
type PruningPredicate = Callable[[int, float], bool]

_CHECKPOINT_FRACTIONS = (0.5, 0.75)  # of the scored tokens. Pruning later would save too little to justify a pass.
_MAX_SHARED_CONTEXTS = 16


class _ScoredSequence:
    """Position i reads token i of the example, and is an output if token i + 1 is scored."""

    def __init__(self, index: int, example: Example, checkpoint_fractions: Sequence[float]) -> None:
        self.index, self.tokens = index, np.array(example.tokens, np.int64)
        self.is_output = np.array(example.is_scored[1:], bool)
        output_positions = np.flatnonzero(self.is_output).tolist()
        self.context = example.tokens[: output_positions[0]]
        self.length = output_positions[-1] + 1
        output_counts = {int(fraction * len(output_positions)) for fraction in checkpoint_fractions} - {0}
        self.checkpoints = deque(output_positions[count] for count in sorted(output_counts))  # at which it pauses
        self.slots, self.computed_count = NO_SLOTS, 0
        self.log_probs = np.zeros(0, np.float32)

    def allocate_slots(self, lease: SlotLease, contexts: PrefixCache) -> None:
        self._lease, shared_slots = lease, lease.retain_slots(contexts.find_slots(self.context))
        self.slots = np.append(shared_slots, lease.allocate_slots(self.length - len(shared_slots)))
        self.computed_count = len(shared_slots)

    def take_chunk(self, max_tokens: int, contexts: PrefixCache) -> TokenChunk:
        """Return the next tokens, up to the next checkpoint. Later sequences of the same pass may share them."""
        start = self.computed_count
        self.computed_count = end = min(start + max_tokens, self.checkpoints[0] if self.checkpoints else self.length)
        if start < len(self.context):
            contexts.add_sequence(self.context[:end], self.slots[: min(end, len(self.context))])
        positions = np.arange(start, end)
        return TokenChunk(
            self.slots[None, :end],
            np.zeros_like(positions),
            positions,
            self.tokens[start:end],
            self.is_output[start:end],
        )


def iter_scoring_steps(
    runner: Int8Runner,
    examples: Sequence[Example],
    plane_count: int,
    max_tokens: int,
    is_pruned: PruningPredicate | None = None,
) -> Iterator[dict[int, np.ndarray]]:
    """After each pass of `max_tokens`, yield the token log-probabilities of the examples that it completed, by index.

    Examples start in order. `is_pruned` is called before an example starts and at its checkpoints, except for the
    first example. A pruned example is never yielded.
    """
    contexts = PrefixCache(runner.pool, _MAX_SHARED_CONTEXTS)  # not the pool's own: `plane_count` changes the values
    empty = {index: np.zeros(0, np.float32) for index, example in enumerate(examples) if not any(example.is_scored[1:])}
    if empty:
        yield empty
    waiting = (
        _ScoredSequence(index, example, _CHECKPOINT_FRACTIONS if is_pruned and index else ())
        for index, example in enumerate(examples)
        if index not in empty and not (is_pruned and index and is_pruned(index, 0.0))
    )
    running: list[_ScoredSequence] = []
    while True:
        with runner.lock:
            runner.pool.shrink_if_idle()
            chunks: dict[_ScoredSequence, TokenChunk] = {}
            capacity = max_tokens
            while capacity:
                if len(chunks) == len(running):
                    if (sequence := next(waiting, None)) is None:
                        break
                    sequence.allocate_slots(SlotLease(runner.pool), contexts)
                    running.append(sequence)
                sequence = running[len(chunks)]
                chunks[sequence] = sequence.take_chunk(capacity, contexts)
                capacity -= len(chunks[sequence])
            if not chunks:
                return
            _score_chunks(runner, chunks, plane_count)
        yield {sequence.index: sequence.log_probs for sequence in running if sequence.computed_count == sequence.length}
        running = [sequence for sequence in running if _should_continue(sequence, is_pruned)]


def _score_chunks(runner: Int8Runner, chunks: dict[_ScoredSequence, TokenChunk], plane_count: int) -> None:
    """Run one pass, and append its results to each sequence's `log_probs`."""
    residuals = runner.compute_residuals(list(chunks.values()), plane_count)
    if not len(residuals):
        return
    targets = [sequence.tokens[chunk.positions[chunk.is_output] + 1] for sequence, chunk in chunks.items()]
    # Rounding can make a log-probability positive, and pruning requires that a sum never rises.
    log_probs = np.minimum(runner.network.lm_head.compute_log_probs(residuals, np.concatenate(targets)), 0)
    for sequence, values in zip(chunks, np.split(log_probs, np.cumsum(list(map(len, targets)))), strict=False):
        sequence.log_probs = np.append(sequence.log_probs, values)


def _should_continue(sequence: _ScoredSequence, is_pruned: PruningPredicate | None) -> bool:
    if is_pruned and sequence.checkpoints and sequence.checkpoints[0] == sequence.computed_count:
        sequence.checkpoints.popleft()
        return not is_pruned(sequence.index, float(sequence.log_probs.sum(dtype=float)))
    return sequence.computed_count < sequence.length
