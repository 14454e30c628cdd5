"""Sequence batches that add a concept's evidence to the logits of an engine's batch, in place and on its device."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tercet.concepts.backends import Array, convert_like, get_backend, to_numpy
from tercet.concepts.space.adapter import ConditioningAdapter
from tercet.concepts.space.lexical import LexicalEvidence
from tercet.concepts.space.token_code import TokenLikelihoods
from tercet.inference.examples import Tokens
from tercet.inference.model import TextModel
from tercet.inference.protocols import Engine
from tercet.inference.top_tokens import TokenQuery, TopTokens, select_top_tokens

_REPETITION_PENALTY = 1.0  # nats


class ConditionedBatch:
    """A `SequenceBatch` with the adapter's residual offsets and gated vocabulary projection, and a repetition penalty.

    `conditioning` applies from the last token of each prompt, and is zero before it. `evidence` adds its logits too.
    """

    def __init__(
        self,
        engine: Engine,
        adapter: ConditioningAdapter,
        prompts: Sequence[Tokens],
        conditioning: Array,
        evidence: LexicalEvidence | None = None,
    ) -> None:
        self.adapter, self.evidence, self._is_on_gpu = adapter, evidence, str(conditioning.device) != "cpu"
        offsets = adapter.compute_residual_offsets(conditioning)
        self.batch: Any = engine.prefill_batch(prompts, offsets if self._is_on_gpu else to_numpy(offsets))
        self.token_biases = conditioning[:, :-1] @ adapter.vocabulary_projection.T  # [prompts, vocabulary]
        self.prompt_indices = list(range(len(prompts)))
        self.generated_tokens = np.zeros((len(prompts), 0), np.int64)
        self._is_adjusted = False  # adjusting reads the logits, which runs the engine's pending forward pass

    @property
    def logits(self) -> np.ndarray:
        self._adjust_once()
        return self.batch.logits

    def select_top_tokens(self, query: TokenQuery) -> TopTokens:
        self._adjust_once()
        return select_top_tokens(self.batch, query)

    def append_tokens(self, parent_indices: list[int], tokens: list[int]) -> None:
        self.prompt_indices = [self.prompt_indices[index] for index in parent_indices]
        self.generated_tokens = np.column_stack([self.generated_tokens[parent_indices], tokens])
        self.batch.append_tokens(parent_indices, tokens)
        if self.evidence:
            self.evidence.append_tokens(parent_indices, tokens)
        self._is_adjusted = False

    def _adjust_once(self) -> None:
        if not self._is_adjusted:
            self._adjust_logits(self.batch.device_logits if self._is_on_gpu else self.batch.logits)
            self._is_adjusted = True

    def _adjust_logits(self, logits: Array) -> None:  # [sequences, vocabulary]
        xp, token_biases = get_backend(logits), convert_like(self.token_biases, logits)
        hidden_states = self.batch.device_hidden_states if self._is_on_gpu else self.batch.hidden_states
        gates = convert_like(self.adapter.compute_gate(convert_like(hidden_states, self.token_biases)), logits)
        rows = xp.arange(len(logits), device=logits.device)[:, None]
        prompt_rows = xp.asarray(self.prompt_indices, device=logits.device)[:, None]
        tokens = xp.asarray(self.generated_tokens, device=logits.device)
        # The projection predicts whether a token occurs, not how often, so a generated token loses its positive bias.
        repeat_logits = logits[rows, tokens] + gates * token_biases[prompt_rows, tokens].clip(max=0)
        xp.add_scaled_rows(logits, token_biases, self.prompt_indices, gates)
        logits[rows, tokens] = repeat_logits - _REPETITION_PENALTY
        if self.evidence:
            logits += convert_like(self.evidence.compute_logits(), logits)


class PosteriorBatch(ConditionedBatch):
    """Also adds each token's log-likelihood under the token code, and forces the end of text at the code's length."""

    def __init__(
        self,
        engine: Engine,
        adapter: ConditioningAdapter,
        prompts: Sequence[Tokens],
        conditioning: Array,
        likelihoods: Sequence[TokenLikelihoods],  # per prompt
        token_features: Array,
        model: TextModel,
    ) -> None:
        super().__init__(engine, adapter, prompts, conditioning)
        self.likelihoods, self.token_features, self.model = likelihoods, token_features[: model.vocabulary_size], model

    def _adjust_logits(self, logits: Array) -> None:
        super()._adjust_logits(logits)
        position, likelihoods = self.generated_tokens.shape[1], [self.likelihoods[i] for i in self.prompt_indices]
        coefficients = self.adapter.xp.stack([likelihood[position % len(likelihood)] for likelihood in likelihoods])
        finished_rows = [row for row, likelihood in enumerate(likelihoods) if position == len(likelihood)]
        logits += convert_like(coefficients @ self.token_features.T, logits)
        logits[:, [self.model.eos_token, *self.model.special_tokens]] = -math.inf
        logits[finished_rows] = -math.inf
        logits[finished_rows, self.model.eos_token] = 0
