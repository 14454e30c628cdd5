"""Left-to-right solvers: tokens alone, or after planning tokens (Semformer; Yin et al., 2024).

Teacher forcing lets a model continue a path from its previous node, and never learn to choose the first. So some
responses are partly masked in the input (Frydenlund, 2025), while every token is still a target.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Self

import msgspec
import numpy as np
import torch
from torch import nn
from torch.nn import functional

from tercet.concepts.space.model import ConceptSpace
from tercet.errors import SettingError
from tercet.inference.examples import Tokens
from tercet.inference.steps import Steps
from tercet.reasoning.baselines.solvers.base import (
    MAX_LENGTH_FACTOR,
    EncodedProblem,
    Solver,
    SolverConfig,
    sample_tokens,
)
from tercet.reasoning.baselines.solvers.network import WINDOW_RADIUS, KeyValueCache
from tercet.reasoning.baselines.solvers.tokenizer import ProblemTokenizer

_MASKED_RESPONSE_FRACTION = 0.5  # each at a uniformly random rate


class TokenSolver(Solver):
    is_causal = True
    planning_token_count = 0

    def compute_batch_loss(self, problems: Sequence[EncodedProblem]) -> torch.Tensor:
        return self._compute_token_loss(problems)[0]

    def iter_answer_steps(
        self, prompts: list[Tokens], rngs: list[np.random.Generator], sentence_count: int | None, temperature: float
    ) -> Steps[list[list[str]]]:
        end_token, start = self.tokenizer.end_token, len(prompts[0]) + self.planning_token_count
        tokens = self.pad_tokens(prompts, start, self.mask_token)
        cache: KeyValueCache = {}
        sentence_ends = tokens.new_tensor(self.tokenizer.sentence_end_tokens)
        counts, is_finished = torch.zeros_like(tokens[:, 0]), torch.zeros_like(tokens[:, 0], dtype=torch.bool)
        max_length = MAX_LENGTH_FACTOR * self.config.max_response_length
        if sentence_count:
            max_length = 2 * sentence_count * self.config.max_sentence_length
        while tokens.shape[1] - start < max_length and not is_finished.all():
            inputs = tokens[:, -WINDOW_RADIUS - 1 :] if cache else tokens
            logits = self.network.compute_logits(self.network(self.network.embed_tokens(inputs), cache=cache)[:, -1])
            if sentence_count:
                logits[:, end_token] = -torch.inf
            next_tokens = sample_tokens(logits, rngs, temperature).masked_fill(is_finished, end_token)
            tokens = torch.cat([tokens, next_tokens[:, None]], 1)
            counts += torch.isin(next_tokens, sentence_ends)
            is_finished |= counts == sentence_count if sentence_count else next_tokens == end_token
            yield
        return list(map(self.tokenizer.decode_passage, tokens[:, start:].tolist()))

    def _compute_token_loss(self, problems: Sequence[EncodedProblem]) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the loss, and the hidden states [batch, length, width]."""
        plan = [self.mask_token] * self.planning_token_count
        rows = [problem.prompt + plan + problem.response for problem in problems]
        tokens = self.pad_tokens(rows, max(map(len, rows)), self.tokenizer.end_token)
        starts = tokens.new_tensor([[len(problem.prompt) + len(plan)] for problem in problems])
        positions = torch.arange(tokens.shape[1], device=tokens.device)
        is_response = (positions >= starts) & (positions < tokens.new_tensor([[len(row)] for row in rows]))
        inputs = tokens
        if self.training:
            # The rate is negative, so that nothing is masked, for the other responses.
            rates = 1 - torch.rand(starts.shape, device=tokens.device) / _MASKED_RESPONSE_FRACTION
            is_masked = is_response & (torch.rand(tokens.shape, device=tokens.device) < rates)
            inputs = tokens.masked_fill(is_masked, self.mask_token)
        states = self.network(self.network.embed_tokens(inputs[:, :-1]))
        logits = self.network.compute_logits(states[is_response[:, 1:]])
        return functional.cross_entropy(logits, tokens[is_response]), states


class PlanningTokenSolver(TokenSolver):
    """The states of the planning tokens, which are mask tokens, regress to the concepts of the first sentences."""

    planning_token_count = 4
    encode_sentence: Callable[[str], torch.Tensor]  # in training only

    def __init__(self, tokenizer: ProblemTokenizer, config: SolverConfig) -> None:
        super().__init__(tokenizer, config)
        self.concept_head = nn.Linear(config.width, config.target_size)

    @classmethod
    def from_sample(
        cls, tokenizer: ProblemTokenizer, config: SolverConfig, sample: list[EncodedProblem], space: ConceptSpace | None
    ) -> Self:
        assert space is not None
        solver = cls(tokenizer, msgspec.structs.replace(config, target_size=space.meaning_width))
        solver.encode_sentence = functools.lru_cache(200_000)(lambda sentence: space.encode_concepts([sentence])[0])
        return solver

    def continue_from(self, previous: Self) -> Self:
        if self.config.target_size != previous.config.target_size:
            raise SettingError(
                f"The model predicts {previous.config.target_size} dimensions. Pass its own --space.", "space"
            )
        previous.encode_sentence = self.encode_sentence
        return super().continue_from(previous)

    def compute_batch_loss(self, problems: Sequence[EncodedProblem]) -> torch.Tensor:
        loss, states = self._compute_token_loss(problems)
        rows, positions, targets = [], [], []
        for row, (prompt, _, sentences) in enumerate(problems):
            for index in range(self.planning_token_count):
                rows.append(row)
                positions.append(len(prompt) + index)
                targets.append(self.encode_sentence(sentences[min(index, len(sentences) - 1)]))
        return loss + functional.mse_loss(self.concept_head(states[rows, positions]).float(), torch.stack(targets))
