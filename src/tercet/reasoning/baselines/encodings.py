"""TEncDM (Shabalin et al., 2024): diffusion over an encoder's contextual token states, decoded in one pass."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from tercet.concepts.backends import torch_backend
from tercet.concepts.networks import diffusion
from tercet.concepts.networks.blocks import TimeEmbedding, apply_layer_norm, build_zero_linear
from tercet.concepts.schedules import TIMESTEP_COUNT
from tercet.concepts.settings import SamplerSettings
from tercet.concepts.space.model import ConceptSpace
from tercet.corpus.document_record import Document
from tercet.corpus.sentences import split_document
from tercet.corpus.settings import SplitSettings
from tercet.errors import ModelError
from tercet.inference.examples import Tokens
from tercet.inference.steps import Steps, iter_to_last
from tercet.lm.encoder import Encoder, MeanEncoder, load_encoder
from tercet.lm.model import LanguageModel
from tercet.reasoning.baselines.base import TrainingInputs
from tercet.reasoning.baselines.canvas import (
    SAMPLING_STEPS,
    BidirectionalTransformer,
    CanvasConfig,
    CanvasGenerator,
    choose_canvas_length,
    sample_passages,
)

_MAX_DECODER_NOISE = 0.5  # as a fraction of the variance; it makes the decoder robust to the denoiser's errors
STATISTICS_PASSAGE_COUNT = 128


class EncodingDiffusion(nn.Module):
    """The method, as a mixin for a network that provides `encode_canvas`."""

    hidden_size: int
    alpha_bars: nn.Buffer
    encode_canvas: Callable[[Sequence[Tokens], torch.Tensor], torch.Tensor]

    def build_encoding_layers(self, encoder: Encoder, vocabulary_size: int) -> None:
        self.encoder, self.pad_token = encoder, encoder.tokenizer.pad_token_id or 0
        # The encoder's token IDs that occur in the corpus, sorted.
        self.vocabulary = nn.Buffer(torch.zeros(vocabulary_size, dtype=torch.long))
        self.mean = nn.Buffer(torch.zeros(encoder.dimension))
        self.deviation = nn.Buffer(torch.ones(encoder.dimension))
        self.noisy_in = nn.Linear(2 * encoder.dimension, self.hidden_size)
        self.time = TimeEmbedding(torch_backend, self.hidden_size)
        self.out = build_zero_linear(torch_backend, self.hidden_size, encoder.dimension)
        self.decoder_in = nn.Linear(encoder.dimension, self.hidden_size)
        self.decoder = BidirectionalTransformer(self.hidden_size, 1)
        self.head = nn.Linear(self.hidden_size, vocabulary_size)

    def fit_statistics(self, vocabulary: list[int], ids: torch.Tensor) -> None:
        """Set the output vocabulary, and measure the latents of the padded token `ids` [batch, length]."""
        self.vocabulary.copy_(torch.tensor(vocabulary))
        deviation, mean = torch.std_mean(self.encode_latents(ids)[ids != self.pad_token], 0)
        self.mean.copy_(mean)
        self.deviation.copy_(deviation.clamp(min=1e-3))

    @torch.no_grad()
    def encode_latents(self, ids: torch.Tensor) -> torch.Tensor:  # [batch, length] to [batch, length, latent]
        """Return the encoder's standardized token states, with zeros for padding."""
        states = self.encoder.network(input_ids=ids, attention_mask=ids != self.pad_token).last_hidden_state.float()
        return (states - self.mean) / self.deviation * (ids != self.pad_token)[..., None]

    def predict_x0(
        self, prompts: Sequence[Tokens], x: torch.Tensor, t: torch.Tensor, previous_x0: torch.Tensor
    ) -> torch.Tensor:
        """Denoise `x` at the timesteps `t` [batch, 1], with self-conditioning on the estimate `previous_x0`."""
        time_embeddings, time_indices = self.time(t)
        states = self.encode_canvas(
            prompts, self.noisy_in(torch.cat([x, previous_x0], -1)) + time_embeddings[time_indices]
        )
        return diffusion.apply_correction(x, self.alpha_bars[t], self.out(states))

    def compute_logits(self, latents: torch.Tensor) -> torch.Tensor:
        positions = torch.arange(latents.shape[1], device=latents.device)[None]
        return self.head(
            apply_layer_norm(self.decoder(self.decoder_in(latents), positions, positions[:, -1:] + 1))
        ).float()

    def compute_diffusion_loss(self, prompts: Sequence[Tokens], ids: torch.Tensor) -> torch.Tensor:
        """Return the loss of the denoiser and the decoder on the encoder's padded token `ids` [batch, length]."""
        x0, t = self.encode_latents(ids), torch.randint_like(ids[:, :1], TIMESTEP_COUNT)
        x, previous_x0 = diffusion.add_noise(x0, self.alpha_bars[t]), torch.zeros_like(x0)
        if torch.rand(()) < 0.5:
            previous_x0 = self.predict_x0(prompts, x, t, previous_x0).detach()
        corrupted = diffusion.add_noise(x0, 1 - _MAX_DECODER_NOISE * torch.rand_like(x0[:, :1, 0]))
        targets = torch.searchsorted(self.vocabulary, ids).clamp(max=len(self.vocabulary) - 1)
        decoder_loss = functional.cross_entropy(self.compute_logits(corrupted).mT, targets)
        return functional.mse_loss(self.predict_x0(prompts, x, t, previous_x0), x0) + decoder_loss

    def iter_text_steps(
        self,
        prompts: Sequence[Tokens],
        rngs: Sequence[np.random.Generator],
        temperature: float,
        length: int,
        steps: int,
    ) -> Steps[list[str]]:
        """Denoise a canvas of `length` tokens for each of `prompts`, and return its text."""
        noise = self.mean.new_tensor(np.stack([rng.standard_normal((length, self.encoder.dimension)) for rng in rngs]))
        estimate = torch.zeros_like(noise)

        def denoise_latents(x: torch.Tensor, t: int, needs_unconditional: bool) -> list[torch.Tensor]:
            nonlocal estimate
            estimate = self.predict_x0(prompts, x, self.vocabulary.new_full((len(x), 1), t), estimate)
            return [estimate]

        settings = SamplerSettings(steps=steps, initial_noise=min(temperature, 1.0))
        estimates = diffusion.iter_sampling_steps(denoise_latents, noise, self.alpha_bars, settings, guidance=1)
        latents = yield from iter_to_last(estimates)
        ids = self.vocabulary[self.compute_logits(latents).argmax(-1)]
        return self.encoder.tokenizer.batch_decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=True)


class EncodingDiffusionGenerator(CanvasGenerator, EncodingDiffusion):
    needs_space = True

    def __init__(self, model: LanguageModel, config: CanvasConfig, encoder: Encoder) -> None:
        super().__init__(model, config)
        self.build_encoding_layers(encoder, config.vocabulary_size)

    @classmethod
    def from_inputs(cls, inputs: TrainingInputs) -> Self:
        encoder, model = get_token_encoder(inputs.space), inputs.base.model
        passages = tokenize_passages(encoder, sample_passages(inputs))
        sentences = encoder.tokenize_sentences(list(set(inputs.load_shard(0).sentences)))
        vocabulary = sorted({encoder.tokenizer.pad_token_id or 0}.union(*passages, *sentences))
        generator = cls(model, CanvasConfig(choose_canvas_length(passages), len(vocabulary)), encoder).to(model.device)
        ids = generator.pad_tokens(passages[:STATISTICS_PASSAGE_COUNT], generator.config.length, generator.pad_token)
        generator.fit_statistics(vocabulary, ids)
        return generator

    @classmethod
    def load_pretrained(cls, directory: Path, device: torch.device, *arguments: Any) -> Self:
        return super().load_pretrained(directory, device, load_encoder(directory / "encoder", device))

    def save_pretrained(self, directory: Path) -> None:
        super().save_pretrained(directory)
        self.encoder.save_pretrained(directory / "encoder")

    def compute_loss(self, prompts: Sequence[Tokens], passages: Sequence[Sequence[str]]) -> torch.Tensor:
        ids = self.pad_tokens(tokenize_passages(self.encoder, passages), self.config.length, self.pad_token)
        return self.compute_diffusion_loss(prompts, ids)

    def iter_canvas_steps(
        self, prompts: Sequence[Tokens], rngs: Sequence[np.random.Generator], temperature: float
    ) -> Steps[list[list[str]]]:
        texts = yield from self.iter_text_steps(prompts, rngs, temperature, self.config.length, SAMPLING_STEPS)
        return [split_document(Document(text), SplitSettings()) for text in texts]


def get_token_encoder(space: ConceptSpace | None) -> MeanEncoder:
    if not (space and isinstance(space.backbone, MeanEncoder)):
        raise ModelError("This space's encoder does not return token states. Use a space with the default encoder.")
    return space.backbone


def tokenize_passages(encoder: Encoder, passages: Sequence[Sequence[str]]) -> list[Tokens]:
    texts = [" ".join(passage) for passage in passages]
    return encoder.tokenizer(texts, split_special_tokens=True, truncation=True, max_length=encoder.max_tokens)[
        "input_ids"
    ]
