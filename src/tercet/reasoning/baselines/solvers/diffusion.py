"""Solvers that denoise a canvas after the prompt. Its length varies, so an answer may exceed those of training."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np
import torch
from torch import nn

from tercet.concepts.schedules import compute_alpha_bars
from tercet.concepts.space.model import ConceptSpace
from tercet.corpus.problems import split_prompt
from tercet.inference.examples import Tokens
from tercet.inference.steps import Steps
from tercet.lm.encoder import Encoder, load_encoder
from tercet.reasoning.baselines.canvas import SAMPLING_STEPS
from tercet.reasoning.baselines.encodings import (
    STATISTICS_PASSAGE_COUNT,
    EncodingDiffusion,
    get_token_encoder,
    tokenize_passages,
)
from tercet.reasoning.baselines.masked import compute_weighted_loss
from tercet.reasoning.baselines.solvers.base import (
    MAX_LENGTH_FACTOR,
    EncodedProblem,
    Solver,
    SolverConfig,
    sample_tokens,
)
from tercet.reasoning.baselines.solvers.tokenizer import ProblemTokenizer

_LENGTH_MARGIN = 1.1
_CERTAIN_PROBABILITY = 0.99  # by default, all tokens above it are unmasked in one step


class _CanvasSolver(Solver):
    def encode_canvas(self, prompts: Sequence[Tokens], canvas: torch.Tensor) -> torch.Tensor:
        """Return the states of the embeddings `canvas` [batch, length, width] after the left-padded `prompts`."""
        prompt_length = max(map(len, prompts))
        tokens = self.pad_tokens([prompt[::-1] for prompt in prompts], prompt_length, -1).flip(1)
        is_token = torch.cat([tokens >= 0, torch.ones_like(canvas[..., 0], dtype=torch.bool)], 1)
        x = torch.cat([self.network.embed_tokens(tokens.clamp(min=0)), canvas], 1)
        return self.network(x, None if is_token.all() else is_token)[:, prompt_length:]

    def choose_canvas_length(self, prompt_length: int, sentence_count: int | None = None) -> int:
        """Return the length for `sentence_count` sentences, or else one that grows with an unusually long prompt."""
        config = self.config
        length: float = config.max_response_length
        if sentence_count:
            length = sentence_count * config.max_sentence_length + 1
        elif prompt_length > config.max_prompt_length:
            length = max(length, config.response_ratio * prompt_length)
        return math.ceil(_LENGTH_MARGIN * min(length, MAX_LENGTH_FACTOR * config.max_response_length))

    def pad_responses(self, responses: Sequence[Tokens], pad_token: int) -> torch.Tensor:
        """Return a training canvas [batch, length], of a random length from that of `responses` to the default."""
        min_length = max(map(len, responses))
        length = int(torch.randint(min_length, max(min_length, self.choose_canvas_length(0)) + 1, ()))
        return self.pad_tokens(responses, length, pad_token)


class MaskedDiffusionSolver(_CanvasSolver):
    """Sampling unmasks the tokens with the greatest margin over their runner-up first (Kim et al., 2025)."""

    def compute_batch_loss(self, problems: Sequence[EncodedProblem]) -> torch.Tensor:
        x0 = self.pad_responses([problem.response for problem in problems], self.tokenizer.end_token)
        is_masked = torch.rand(x0.shape, device=x0.device) < torch.rand((len(x0), 1), device=x0.device).sqrt()
        is_masked[:, 0] |= ~is_masked.any(1)
        states = self._encode_tokens(
            [problem.prompt for problem in problems], x0.masked_fill(is_masked, self.mask_token)
        )
        return compute_weighted_loss(self.network.compute_logits(states[is_masked]), x0[is_masked])

    def iter_answer_steps(
        self, prompts: list[Tokens], rngs: list[np.random.Generator], sentence_count: int | None, temperature: float
    ) -> Steps[list[list[str]]]:
        length = self.choose_canvas_length(len(prompts[0]), sentence_count)
        x, step_count = self.pad_tokens([[]] * len(prompts), length, self.mask_token), self.sampling_steps or length
        for step in range(1, step_count + 1):
            if not (is_masked := x == self.mask_token).any():
                break
            logits = self.network.compute_logits(self._encode_tokens(prompts, x))
            first, second = logits.softmax(-1).topk(2).values.unbind(-1)
            ranks = (second - first).masked_fill(~is_masked, torch.inf).argsort(1).argsort(1)
            is_selected = ranks < (is_masked.sum(1, keepdim=True) / (step_count - step + 1)).ceil()
            if not self.sampling_steps:
                is_selected |= first > _CERTAIN_PROBABILITY
            x = torch.where(is_selected & is_masked, sample_tokens(logits, rngs, temperature), x)
            yield
        return list(map(self.tokenizer.decode_passage, x.tolist()))

    def _encode_tokens(self, prompts: Sequence[Tokens], tokens: torch.Tensor) -> torch.Tensor:
        return self.encode_canvas(prompts, self.network.embed_tokens(tokens))


class EncodingDiffusionSolver(_CanvasSolver, EncodingDiffusion):
    """The response lengths of its `config` are in the encoder's tokens."""

    def __init__(self, tokenizer: ProblemTokenizer, config: SolverConfig, encoder: Encoder) -> None:
        super().__init__(tokenizer, config)
        self.alpha_bars = nn.Buffer(torch.tensor(compute_alpha_bars("cosine")), persistent=False)
        self.build_encoding_layers(encoder, config.target_size)

    @classmethod
    def from_sample(
        cls, tokenizer: ProblemTokenizer, config: SolverConfig, sample: list[EncodedProblem], space: ConceptSpace | None
    ) -> Self:
        encoder = get_token_encoder(space)
        responses = tokenize_passages(encoder, [problem.response_sentences for problem in sample])
        vocabulary = sorted({encoder.tokenizer.pad_token_id or 0}.union(*responses))
        max_length = max(map(len, responses))
        scale = max_length / config.max_response_length
        config = msgspec.structs.replace(
            config,
            max_response_length=max_length,
            max_sentence_length=math.ceil(scale * config.max_sentence_length),
            response_ratio=scale * config.response_ratio,
            target_size=len(vocabulary),
        )
        solver = cls(tokenizer, config, encoder).to(encoder.network.device)
        ids = solver.pad_tokens(responses[:STATISTICS_PASSAGE_COUNT], max_length, solver.pad_token)
        solver.fit_statistics(vocabulary, ids)
        return solver

    @classmethod
    def load_pretrained(cls, directory: Path, device: torch.device, *arguments: Any) -> Self:
        return super().load_pretrained(directory, device, load_encoder(directory / "encoder", device))

    def save_pretrained(self, directory: Path) -> None:
        super().save_pretrained(directory)
        self.encoder.save_pretrained(directory / "encoder")

    def compute_batch_loss(self, problems: Sequence[EncodedProblem]) -> torch.Tensor:
        responses = tokenize_passages(self.encoder, [problem.response_sentences for problem in problems])
        ids = self.pad_responses(responses, self.pad_token)[:, : self.encoder.max_tokens]
        return self.compute_diffusion_loss([problem.prompt for problem in problems], ids)

    def iter_answer_steps(
        self, prompts: list[Tokens], rngs: list[np.random.Generator], sentence_count: int | None, temperature: float
    ) -> Steps[list[list[str]]]:
        length = self.choose_canvas_length(len(prompts[0]), sentence_count)
        texts = yield from self.iter_text_steps(
            prompts, rngs, temperature, length, self.sampling_steps or SAMPLING_STEPS
        )
        return list(map(split_prompt, texts))
