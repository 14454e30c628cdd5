"""The engine that runs any causal language model through transformers."""

import copy
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from tercet.inference.examples import Example, Tokens, count_common_prefix
from tercet.lm import scoring
from tercet.lm.checks import is_cache_exact
from tercet.lm.model import LanguageModel
from tercet.lm.sequences import CachedSequenceBatch, UncachedSequenceBatch


class TorchEngine:
    """Implements `tercet.inference.protocols.Engine`."""

    def __init__(self, model: LanguageModel) -> None:
        self.model = model
        self.prefix_cache: tuple[Tokens, Any] = ([], None)  # the previous single prompt, and its KV cache

    @functools.cached_property
    def uses_cache(self) -> bool:
        return is_cache_exact(self.model)

    def prefill_batch(
        self, prompts: Sequence[Tokens], residual_offsets: np.ndarray | torch.Tensor | None = None
    ) -> CachedSequenceBatch | UncachedSequenceBatch:
        if residual_offsets is not None:
            residual_offsets = torch.as_tensor(residual_offsets, device=self.model.device)
        if not self.uses_cache:
            return UncachedSequenceBatch(self.model, prompts, residual_offsets)
        if len(prompts) > 1 or residual_offsets is not None:
            return CachedSequenceBatch(self.model, prompts, residual_offsets=residual_offsets)
        prefix, kv_cache = self.prefix_cache
        is_continuation = 0 < count_common_prefix(prefix, prompts[0][:-1]) == len(prefix)
        batch = CachedSequenceBatch(self.model, prompts, copy.deepcopy(kv_cache) if is_continuation else None)
        self.prefix_cache = (list(prompts[0]), copy.deepcopy(batch.kv_cache))
        return batch

    def compute_log_probs(self, examples: Sequence[Example], is_high_precision: bool = False) -> list[float]:
        return scoring.compute_log_probs(self.model, examples)

    def compute_token_log_probs(self, examples: Sequence[Example]) -> list[np.ndarray]:
        return scoring.compute_token_log_probs(self.model, examples)
