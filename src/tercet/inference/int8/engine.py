"""The engine that runs an int8 network. All its batches share one KV pool, and any thread may use it."""

from collections.abc import Iterator, Sequence

import numpy as np

from tercet.inference.examples import Example, Tokens, sum_log_probs
from tercet.inference.int8.network import Int8Network
from tercet.inference.int8.runner import PASS_TOKENS, STEP_TOKENS, Int8Runner
from tercet.inference.int8.scoring import PruningPredicate, iter_scoring_steps
from tercet.inference.int8.sequence_batch import Int8SequenceBatch


class Int8Engine:
    """Implements `tercet.inference.protocols.Engine`."""

    def __init__(self, network: Int8Network) -> None:
        self.network, self.runner = network, Int8Runner(network)

    def prefill_batch(self, prompts: Sequence[Tokens], residual_offsets: np.ndarray | None = None) -> Int8SequenceBatch:
        offsets = None if residual_offsets is None else np.asarray(residual_offsets)
        return Int8SequenceBatch(self.runner, prompts, offsets)

    def compute_log_probs(self, examples: Sequence[Example], is_high_precision: bool = False) -> list[float]:
        return sum_log_probs(self.compute_token_log_probs(examples, plane_count=1 + is_high_precision))

    def compute_token_log_probs(self, examples: Sequence[Example], plane_count: int = 1) -> list[np.ndarray]:
        log_probs: dict[int, np.ndarray] = {}
        for completed in iter_scoring_steps(self.runner, examples, plane_count, PASS_TOKENS):
            log_probs |= completed
        return [log_probs[index] for index in range(len(examples))]

    def iter_scoring_steps(
        self, examples: Sequence[Example], is_high_precision: bool, is_pruned: PruningPredicate | None = None
    ) -> Iterator[dict[int, np.ndarray]]:
        """Score in short passes. See `tercet.inference.int8.scoring.iter_scoring_steps`."""
        return iter_scoring_steps(self.runner, examples, 1 + is_high_precision, STEP_TOKENS, is_pruned)

    def clear_prefix_cache(self) -> None:
        with self.runner.lock:
            self.runner.pool.clear_cache()
