"""Masked discrete diffusion (Ye et al., 2025). ᾱ is the probability that a token is unmasked.

Sampling unmasks the most confident tokens first.
"""

from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from tercet.concepts.networks.blocks import apply_layer_norm
from tercet.concepts.networks.diffusion import compute_trailing_timesteps
from tercet.concepts.schedules import TIMESTEP_COUNT
from tercet.concepts.space.prompts import PromptBuilder
from tercet.inference.examples import Tokens
from tercet.inference.steps import Steps
from tercet.lm.model import LanguageModel
from tercet.reasoning.baselines.base import TrainingInputs
from tercet.reasoning.baselines.canvas import (
    SAMPLING_STEPS,
    CanvasConfig,
    CanvasGenerator,
    choose_canvas_length,
    sample_passages,
)


class MaskedDiffusionGenerator(CanvasGenerator):
    def __init__(self, model: LanguageModel, config: CanvasConfig) -> None:
        super().__init__(model, config)
        self.mask_token, self.head = config.vocabulary_size, nn.Linear(self.hidden_size, config.vocabulary_size)

    @classmethod
    def from_inputs(cls, inputs: TrainingInputs) -> Self:
        model = inputs.base.model
        length = choose_canvas_length(list(map(PromptBuilder(model).tokenize_passage, sample_passages(inputs))))
        return cls(model, CanvasConfig(length, len(model.output_weight))).to(model.device)

    def compute_loss(self, prompts: Sequence[Tokens], passages: Sequence[Sequence[str]]) -> torch.Tensor:
        tokens = list(map(self.prompt_builder.tokenize_passage, passages))
        x0 = self.pad_tokens(tokens, self.config.length, self.prompt_builder.model.eos_token)
        is_masked = (
            torch.rand(x0.shape, device=x0.device) >= self.alpha_bars[torch.randint_like(x0[:, :1], TIMESTEP_COUNT)]
        )
        is_masked[:, 0] |= ~is_masked.any(1)
        states = self.encode_canvas(prompts, self.embedding(x0.masked_fill(is_masked, self.mask_token)))
        return compute_weighted_loss(self.head(apply_layer_norm(states[is_masked])).float(), x0[is_masked])

    def iter_canvas_steps(
        self, prompts: Sequence[Tokens], rngs: Sequence[np.random.Generator], temperature: float
    ) -> Steps[list[list[str]]]:
        x = self.pad_tokens([[]] * len(prompts), self.config.length, self.mask_token)
        for unmasked_fraction in [*self.alpha_bars[compute_trailing_timesteps(SAMPLING_STEPS)[1:]].tolist(), 1.0]:
            log_probs = self.head(apply_layer_norm(self.encode_canvas(prompts, self.embedding(x)))).log_softmax(-1)
            top_log_probs, top_tokens = log_probs.topk(min(50, self.config.vocabulary_size))
            gumbel = log_probs.new_tensor(np.stack([rng.gumbel(size=top_log_probs.shape[1:]) for rng in rngs]))
            ranks = (top_log_probs + temperature * gumbel).argmax(-1, keepdim=True)
            is_masked = x == self.mask_token
            confidences = top_log_probs.gather(-1, ranks)[..., 0].masked_fill(~is_masked, torch.inf)
            is_selected = confidences.argsort(1, descending=True).argsort(1) < round(unmasked_fraction * x.shape[1])
            x = torch.where(is_selected & is_masked, top_tokens.gather(-1, ranks)[..., 0], x)
            yield
        texts = map(self.prompt_builder.model.decode_tokens, x.tolist())
        return [[" ".join(line.split()) for line in text.split("\n") if line.strip()] for text in texts]


def compute_weighted_loss(logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """Weight each token by 1 − its predicted probability, as in the paper's multi-granularity loss."""
    losses = functional.cross_entropy(logits, targets, reduction="none")
    return ((1 - (-losses).exp()).detach() * losses).mean()
