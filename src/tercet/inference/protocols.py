"""The interfaces between decoding and an engine, which runs a causal language model."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from tercet.inference.examples import Example, Tokens


class SequenceBatch(Protocol):
    """Sequences that are extended one token at a time. Initially it holds one sequence per prompt."""

    @property
    def logits(self) -> np.ndarray:  # [sequences, vocabulary]
        """The float32 logits of each sequence's next token."""

    def append_tokens(self, parent_indices: list[int], tokens: list[int]) -> None:
        """Make sequence i the old sequence `parent_indices[i]` plus `tokens[i]`. A parent may repeat or be omitted."""


class ModelSequenceBatch(SequenceBatch, Protocol):
    @property
    def hidden_states(self) -> np.ndarray:  # [sequences, hidden]
        """The last hidden states, from which `logits` were computed."""


class Engine(Protocol):
    def prefill_batch(
        self, prompts: Sequence[Tokens], residual_offsets: np.ndarray | None = None
    ) -> ModelSequenceBatch:
        """Return a batch with one sequence per prompt. A prefix in common with an earlier call may be reused.

        `residual_offsets` [layers, prompts, hidden] are added to each layer's input, from a prompt's last token on.
        """

    def compute_log_probs(self, examples: Sequence[Example], is_high_precision: bool = False) -> list[float]:
        """Return each example's summed log-probability of its scored tokens. `is_high_precision` is slower."""

    def compute_token_log_probs(self, examples: Sequence[Example]) -> list[np.ndarray]:
        """Return, for each example, the log-probability of each of its scored tokens."""
