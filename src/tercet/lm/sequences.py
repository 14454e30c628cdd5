"""Batches of sequences that are extended one token at a time. Each implements `SequenceBatch` in torch."""

import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.nn import functional
from transformers import DynamicCache

from tercet.inference.examples import Tokens
from tercet.inference.top_tokens import TokenQuery, TopTokens, reduce_logits
from tercet.lm.model import LanguageModel


class TorchSequenceBatch:
    """Converts `device_logits` to NumPy. On a GPU, decoding copies only each row's top tokens to the host."""

    device_logits: torch.Tensor  # [sequences, vocabulary]
    device_hidden_states: torch.Tensor  # [sequences, hidden]

    @property
    def logits(self) -> np.ndarray:
        return self.device_logits.float().numpy(force=True)

    @property
    def hidden_states(self) -> np.ndarray:
        return self.device_hidden_states.float().numpy(force=True)

    def select_top_tokens(self, query: TokenQuery) -> TopTokens:
        if self.device_logits.device.type == "cpu":
            return reduce_logits(self.logits, query)
        return reduce_device_logits(self.device_logits, query)


@torch.no_grad()
def reduce_device_logits(logits: torch.Tensor, query: TokenQuery) -> TopTokens:
    """Like `reduce_logits`, on the device of `logits`."""
    is_complete = list(query.rows) == list(range(len(logits)))
    log_probs = (logits if is_complete else logits[list(query.rows)]).float().log_softmax(-1)
    if penalized := [(row, token) for row, penalties in enumerate(query.penalties) for token in penalties]:
        amounts = log_probs.new_tensor([query.penalties[row][token] for row, token in penalized])
        log_probs[tuple(torch.tensor(penalized, device=logits.device).T)] -= amounts
    if banned := [(row, token) for row, tokens in enumerate(query.banned_tokens) for token in tokens]:
        log_probs[tuple(torch.tensor(banned, device=logits.device).T)] = -torch.inf
    values, tokens = log_probs.max(1, keepdim=True) if query.k == 1 else log_probs.topk(min(query.k, logits.shape[1]))
    total_weights = None
    if query.temperature is not None:
        total_weights = ((log_probs - values[:, :1]) * query.inverse_temperature).exp().sum(1).numpy(force=True)
    return TopTokens(tokens.numpy(force=True), values.numpy(force=True), total_weights)


def get_cache_keyword(network: Any) -> str:
    """Return the KV cache's parameter name, which differs between supported versions of transformers, and in Mamba."""
    parameters = inspect.signature(network.forward).parameters
    return next((name for name in ("cache", "cache_params") if name in parameters), "past_key_values")


class UncachedSequenceBatch(TorchSequenceBatch):
    """Recomputes every sequence for each token: slow, but exact on the models where `CachedSequenceBatch` is not."""

    def __init__(
        self, model: LanguageModel, prompts: Sequence[Tokens], residual_offsets: torch.Tensor | None = None
    ) -> None:
        self.model, self.residual_offsets = model, residual_offsets
        self.sequences, self.generated_count = list(prompts), 0
        self._update_logits()

    def append_tokens(self, parent_indices: list[int], tokens: list[int]) -> None:
        self.sequences = [[*self.sequences[index], token] for index, token in zip(parent_indices, tokens, strict=True)]
        self.generated_count += 1
        self.residual_offsets = None if self.residual_offsets is None else self.residual_offsets[:, parent_indices]
        self._update_logits()

    @torch.no_grad()
    def _update_logits(self) -> None:
        length, device = max(map(len, self.sequences)), self.model.device
        input_ids = torch.tensor([tokens + [0] * (length - len(tokens)) for tokens in self.sequences], device=device)
        last_positions = torch.tensor([len(tokens) - 1 for tokens in self.sequences], device=device)
        has_offset = torch.arange(length, device=device) >= last_positions[:, None] - self.generated_count
        with self.model.add_residual_offsets(
            None if self.residual_offsets is None else self.residual_offsets[:, :, None] * has_offset[..., None]
        ):
            hidden_states = self.model.compute_hidden_states(input_ids)
        self.device_hidden_states = hidden_states[range(len(input_ids)), last_positions]
        self.device_logits = self.model.compute_logits(self.device_hidden_states)


class CachedSequenceBatch(TorchSequenceBatch):
    """Left-padded sequences over transformers' KV cache. A prompt is computed once, however often it branches."""

    def __init__(
        self,
        model: LanguageModel,
        prompts: Sequence[Tokens],
        kv_cache: Any = None,  # of a prefix of the only prompt
        residual_offsets: torch.Tensor | None = None,  # see `Engine.prefill_batch`
    ) -> None:
        self.model, self.residual_offsets = model, residual_offsets
        self.kv_cache = DynamicCache(config=model.network.config) if kv_cache is None else kv_cache
        self.cache_keyword = get_cache_keyword(model.network.base_model)
        length = max(map(len, prompts))
        self.attention_mask = torch.tensor(
            [[0] * (length - len(prompt)) + [1] * len(prompt) for prompt in prompts], device=model.device
        )
        input_ids = torch.tensor([[0] * (length - len(prompt)) + prompt for prompt in prompts], device=model.device)
        self._update_logits(input_ids[:, 0 if kv_cache is None else kv_cache.get_seq_length() :])

    def append_tokens(self, parent_indices: list[int], tokens: list[int]) -> None:
        if parent_indices != list(range(len(self.attention_mask))):
            indices = torch.tensor(parent_indices, device=self.model.device)
            self.kv_cache.reorder_cache(indices)
            self.attention_mask = self.attention_mask[indices]
            self.residual_offsets = None if self.residual_offsets is None else self.residual_offsets[:, indices]
        self.attention_mask = functional.pad(self.attention_mask, (0, 1), value=1)
        self._update_logits(torch.tensor(tokens, device=self.model.device)[:, None])

    @torch.no_grad()
    def _update_logits(self, input_ids: torch.Tensor) -> None:  # [sequences, new tokens]
        padding = (0, 0, input_ids.shape[1] - 1, 0)  # only the last new token has an offset
        with self.model.add_residual_offsets(
            None if self.residual_offsets is None else functional.pad(self.residual_offsets[:, :, None], padding)
        ):
            self.device_hidden_states = self.model.network.base_model(
                input_ids=input_ids,
                attention_mask=self.attention_mask,
                position_ids=(self.attention_mask.cumsum(1) - 1).clamp(min=0)[:, -input_ids.shape[1] :],
                use_cache=True,
                **{self.cache_keyword: self.kv_cache},
            ).last_hidden_state[:, -1]
        self.device_logits = self.model.compute_logits(self.device_hidden_states)
