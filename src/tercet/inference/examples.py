"""Token sequences to score or to train on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    import numpy as np

Tokens = list[int]


@dataclass(frozen=True, slots=True)
class Example:
    tokens: Tokens
    is_scored: list[bool]  # per token: whether its log-probability counts toward the loss or the score

    @classmethod
    def from_continuation(cls, prompt: Tokens, target: Tokens) -> Self:
        """Return `prompt` followed by `target`, with only `target` scored."""
        return cls(prompt + target, [False] * len(prompt) + [True] * len(target))

    @property
    def scored_count(self) -> int:
        return sum(self.is_scored)

    def __len__(self) -> int:
        return len(self.tokens)


def count_common_prefix(first: Sequence[int], second: Sequence[int]) -> int:
    """Return the length of the longest common prefix."""
    return next(
        (i for i, (a, b) in enumerate(zip(first, second, strict=False)) if a != b), min(len(first), len(second))
    )


def sum_log_probs(token_log_probs: Sequence["np.ndarray"]) -> list[float]:
    return [float(values.sum(dtype=float)) for values in token_log_probs]
