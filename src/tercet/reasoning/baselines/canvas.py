"""The base of both token-level diffusion models: a fixed-length sequence, the canvas, is denoised given a prompt."""

import abc
import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np
import safetensors.torch
import torch
from torch import nn

from tercet.concepts.backends import torch_backend
from tercet.concepts.networks.blocks import TransformerLayer, apply_layer_norm, get_muon_parameters
from tercet.concepts.schedules import compute_alpha_bars
from tercet.concepts.space.prompts import TURN_SEPARATOR, PromptBuilder
from tercet.errors import SettingError
from tercet.inference.examples import Tokens
from tercet.inference.steps import Steps
from tercet.lm.model import LanguageModel
from tercet.reasoning.baselines.base import BaselineGenerator, TrainingInputs, TrainingShard
from tercet.storage.migrations import migrate_tensor_keys
from tercet.thinking.train.documents import PassageSpan
from tercet.training.batching import build_batches
from tercet.training.stage import Shard, Stage, build_seeded_validation

SAMPLING_STEPS = 16

_MAX_PASSAGE_SENTENCES, _MAX_CONTEXT_SENTENCES = 8, 32
_MAX_PROMPT_TOKENS, _MAX_CANVAS_TOKENS = 256, 128
_LENGTH_MARGIN = 1.25  # canvas length over the 99th percentile of passage lengths, so that longer passages fit too
_SAMPLED_DOCUMENT_COUNT = 2000
_GENERATION_BATCH_SIZE = 64


class CanvasConfig(msgspec.Struct, frozen=True):
    """The schema of `canvas.json`."""

    length: int  # in tokens
    vocabulary_size: int = msgspec.field(name="outputs")


class BidirectionalTransformer(nn.Module):
    def __init__(self, hidden_size: int, layer_count: int) -> None:
        super().__init__()
        self.layers: list[TransformerLayer] = nn.ModuleList(  # type: ignore[assignment]
            TransformerLayer(torch_backend, hidden_size, 3 * hidden_size) for _ in range(layer_count)
        )

    def forward(self, x: torch.Tensor, positions: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
        """Transform `x` [batch, n, hidden], whose rows have `lengths` [batch or 1, 1] positions before the padding."""
        for layer in self.layers:
            normalized = apply_layer_norm(x)
            key_values = layer.attention.compute_key_values(normalized, positions)
            x = layer(x, layer.attention(normalized, positions, key_values, lengths))
        return x


class CanvasGenerator(nn.Module, BaselineGenerator):
    """The base model must be randomly initialized, because only its tokenizer and its size are used."""

    default_base = "scratch-small"

    def __init__(self, model: LanguageModel, config: CanvasConfig) -> None:
        super().__init__()
        self.base_model, self.prompt_builder, self.config = model, PromptBuilder(model), config
        vocabulary_size, self.hidden_size = model.output_weight.shape
        self.alpha_bars = nn.Buffer(torch.tensor(compute_alpha_bars("cosine")), persistent=False)
        self.embedding = nn.Embedding(vocabulary_size + 1, self.hidden_size)  # the last row is the mask token
        self.position_embeddings = nn.Embedding(config.length, self.hidden_size)
        self.body = BidirectionalTransformer(self.hidden_size, len(model.blocks))

    @abc.abstractmethod
    def compute_loss(self, prompts: Sequence[Tokens], passages: Sequence[Sequence[str]]) -> torch.Tensor:
        """Return the mean loss of generating each of `passages`, a list of sentences, after its prompt."""

    @abc.abstractmethod
    def iter_canvas_steps(
        self, prompts: Sequence[Tokens], rngs: Sequence[np.random.Generator], temperature: float
    ) -> Steps[list[list[str]]]:
        """Sample a canvas for each of `prompts`, and return its sentences."""

    @classmethod
    def load_pretrained(cls, directory: Path, device: torch.device, *arguments: Any) -> Self:
        """Load a generator. `arguments` are the additional constructor arguments of a subclass."""
        config = msgspec.json.decode((directory / "canvas.json").read_bytes(), type=CanvasConfig)
        generator = cls(LanguageModel.load_pretrained(directory / "model", device), config, *arguments)
        generator.load_state_dict(migrate_tensor_keys(safetensors.torch.load_file(directory / "canvas.safetensors")))
        return generator.to(device).eval()

    def save_pretrained(self, directory: Path) -> None:
        self.base_model.save_pretrained(directory / "model")
        safetensors.torch.save_model(self, str(directory / "canvas.safetensors"))
        (directory / "canvas.json").write_bytes(msgspec.json.encode(self.config))

    def build_stage(self, inputs: TrainingInputs) -> Stage:
        validation = build_seeded_validation(lambda: self._prepare_shard(inputs.validation_shard, inputs), lambda _: 1)
        return dataclasses.replace(
            inputs.base.build_stage(
                "canvas",
                self,
                inputs.run.settings,
                lambda shard_index: self._prepare_shard(inputs.load_shard(shard_index), inputs),
                validation if inputs.validation_shard.spans else None,
            ),
            muon_parameters=get_muon_parameters(self),
            is_fsdp_compatible=False,
            untrained_loss=math.inf,
        )

    @torch.no_grad()
    def iter_generation_steps(
        self,
        contexts: Sequence[list[str]],
        rngs: Sequence[np.random.Generator],
        max_sentences: int,
        is_exact: bool,
        temperature: float,
    ) -> Steps[list[list[str]]]:
        texts: list[list[str]] = []
        for start in range(0, len(contexts), _GENERATION_BATCH_SIZE):
            stop = start + _GENERATION_BATCH_SIZE
            prompts = [self.prompt_builder.build_prompt(lines, _MAX_PROMPT_TOKENS) for lines in contexts[start:stop]]
            texts += yield from self.iter_canvas_steps(prompts, rngs[start:stop], temperature)
        return [text[:max_sentences] for text in texts]

    def encode_canvas(self, prompts: Sequence[Tokens], canvas: torch.Tensor) -> torch.Tensor:
        """Return the hidden states of the embeddings `canvas` [batch, length, hidden], given `prompts`.

        The canvas precedes the right-padded prompt in each row, but its rotary positions follow the prompt's.
        """
        prompt_ids = self.pad_tokens(prompts, max(map(len, prompts)), 0)
        prompt_lengths = prompt_ids.new_tensor([[len(prompt)] for prompt in prompts])
        canvas_positions, prompt_positions = (
            torch.arange(length, device=prompt_ids.device) for length in (self.config.length, prompt_ids.shape[1])
        )
        x = torch.cat([canvas + self.position_embeddings.weight, self.embedding(prompt_ids)], 1)
        positions = torch.cat([prompt_lengths + canvas_positions, prompt_positions.expand_as(prompt_ids)], 1)
        return self.body(x, positions, prompt_lengths + self.config.length)[:, : self.config.length]

    def pad_tokens(self, rows: Sequence[Tokens], length: int, pad_token: int) -> torch.Tensor:
        """Return `rows` as a tensor [batch, length], right-padded or truncated."""
        return torch.tensor([[*row, *[pad_token] * length][:length] for row in rows], device=self.alpha_bars.device)

    def _prepare_shard(self, shard: TrainingShard, inputs: TrainingInputs) -> Shard[list[PassageSpan]]:
        def build_epoch_batches(rng: np.random.Generator) -> list[list[PassageSpan]]:
            spans = _sample_passage_spans(shard, shard.spans, rng)
            # In tokens, estimated at 4 characters each.
            lengths = [self.config.length + sum(len(shard.sentences[i]) // 4 for i in span.context) for span in spans]
            return build_batches(spans, lengths, 2 * inputs.run.choose_batch_tokens(sum(lengths)), rng)

        def compute_batch_loss(spans: list[PassageSpan]) -> torch.Tensor:
            prompts = [self.prompt_builder.build_prompt(_get_context(shard, s), _MAX_PROMPT_TOKENS) for s in spans]
            return self.compute_loss(prompts, [_get_passage(shard, span) for span in spans])

        return Shard(build_epoch_batches, compute_batch_loss)


def sample_passages(inputs: TrainingInputs) -> list[list[str]]:
    """Return training passages, from which a new generator measures its configuration. Reject a pretrained base."""
    if inputs.base.is_pretrained:
        raise SettingError("Diffusion over tokens trains from scratch. Pass --base scratch-tiny, -small or -medium.")
    shard = inputs.load_shard(0)
    spans = _sample_passage_spans(shard, shard.spans[:_SAMPLED_DOCUMENT_COUNT], np.random.default_rng(0))
    return [_get_passage(shard, span) for span in spans]


def choose_canvas_length(passages: Sequence[Tokens]) -> int:
    return min(_MAX_CANVAS_TOKENS, int(_LENGTH_MARGIN * np.percentile(list(map(len, passages)), 99)))


def _sample_passage_spans(shard: TrainingShard, documents: list[range], rng: np.random.Generator) -> list[PassageSpan]:
    return [
        span
        for document in documents
        for span in shard.turn_index.iter_passage_spans(
            document, _MAX_PASSAGE_SENTENCES, _MAX_CONTEXT_SENTENCES, rng, truncation_probability=0
        )
    ]


def _get_passage(shard: TrainingShard, span: PassageSpan) -> list[str]:
    return shard.sentences[span.passage.start : span.passage.stop]


def _get_context(shard: TrainingShard, span: PassageSpan) -> list[str]:
    """Return the sentences of `span.context`, with `TURN_SEPARATOR` after each turn."""
    return [
        line
        for index in span.context
        for line in [shard.sentences[index], *([TURN_SEPARATOR] if shard.turn_index.is_turn_start[index + 1] else [])]
    ]
