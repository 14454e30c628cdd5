"""The decoder's training objective: predict passages of sentences, each from its concept at a random noise level."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional

from tercet.concepts.networks.diffusion import add_noise
from tercet.concepts.space.adapter import build_conditioning
from tercet.concepts.space.scaler import Scaler
from tercet.concepts.train.encoded_dataset import EncodedShard
from tercet.concepts.train.trainable_space import TrainableDecoder
from tercet.inference.examples import Example, Tokens
from tercet.lm.packing import pack_examples
from tercet.training.batching import build_batches, build_validation_batches
from tercet.training.softmax import SampledSoftmax
from tercet.training.stage import Validation

_DRIFT_PENALTY = 1.0  # nats per token, per unit of mean squared drift of a tuned encoder's concepts
_CHUNK_SENTENCES = 8192


@dataclass(frozen=True)
class ConditioningMix:
    context_free_fraction: float = 0.15  # of the spans: each sentence is decoded separately, without context
    clean_fraction: float = 0.3  # of the sentences: the concept has no noise
    dropout_fraction: float = 0.15  # of the sentences: the concept is dropped; the others are partly noised

    def sample_alpha_bars(self, count: int, device: torch.device) -> torch.Tensor:
        uniform = torch.rand(count, device=device)
        return ((uniform - self.dropout_fraction) / (1 - self.dropout_fraction - self.clean_fraction)).clamp(0, 1)


@dataclass(frozen=True, slots=True)
class Passage:
    sentence_indices: range
    is_context_free: bool = False


class DecoderTrainingContext:
    """The state that the objectives of all shards share."""

    def __init__(
        self,
        decoder: TrainableDecoder,
        scaler: Scaler,
        get_batch_tokens: Callable[[int], int],  # from the token count of a shard to that of a batch
        embed_batch: Callable[[list[str]], torch.Tensor] | None = None,  # of an encoder that is tuned too
        mix: ConditioningMix | None = None,
    ) -> None:
        self.decoder, self.scaler, self.embed_batch = decoder, scaler, embed_batch
        self.get_batch_tokens, self.mix = get_batch_tokens, mix or ConditioningMix()
        self.primer_tokens = decoder.prompt_builder.build_prompt(decoder.primer)
        self.softmax = SampledSoftmax(decoder.model)
        self._frozen_weight: torch.Tensor | None = None

    def get_output_weight(self) -> torch.Tensor:
        """Return the output embedding concatenated with the adapter's and the lexical layer's. Cache a frozen one."""
        if self._frozen_weight is not None:
            return self._frozen_weight
        weights = [self.decoder.model.output_weight, self.decoder.adapter.vocabulary_projection]
        if lexical := self.decoder.lexical:
            weights.append(lexical.network.embed_rows(lexical.network.token_rows))
        weight = torch.cat(weights, 1)
        if not self.decoder.model.output_weight.requires_grad:
            self._frozen_weight = weight
        return weight


class DecoderObjective:
    """The batches and the loss of one shard. A span is a range of consecutive sentence indices in that shard."""

    def __init__(
        self,
        context: DecoderTrainingContext,
        corpus: EncodedShard,
        is_turn_start: np.ndarray | None = None,  # per sentence
        is_trained: np.ndarray | None = None,  # per sentence; the others are context only
    ) -> None:
        self.context, self.corpus = context, corpus
        self.decoder, self.scaler, self.device = context.decoder, context.scaler, context.decoder.model.device
        self.tokens = self.decoder.prompt_builder.tokenize_lines(corpus.sentences)
        self.is_turn_start = np.zeros(len(self.tokens), bool) if is_turn_start is None else is_turn_start
        self.is_trained = np.ones(len(self.tokens), bool) if is_trained is None else is_trained

    def iter_sentence_chunks(self, spans: list[range]) -> Iterator[tuple[list[Tokens], torch.Tensor]]:
        """Yield the tokens and the concepts of the sentences in `spans`."""
        for chunk in itertools.batched(sorted(itertools.chain(*spans)), _CHUNK_SENTENCES):
            yield [self.tokens[index] for index in chunk], self.scaler.normalize_vectors(self.corpus.vectors[[*chunk]])

    def build_batches(self, spans: list[range], rng: np.random.Generator) -> list[list[Passage]]:
        passages: list[Passage] = []
        for span in spans:
            is_context_free = rng.random() < self.context.mix.context_free_fraction
            if is_context_free or self._count_tokens(span) > self.decoder.model.context_length:
                passages += [
                    Passage(range(index, index + 1), is_context_free=True) for index in span if self.is_trained[index]
                ]
            elif self.is_trained[span].any():
                passages.append(Passage(span))
        primer_length = len(self.context.primer_tokens) - len(self.decoder.prompt_builder.prefix_tokens)
        lengths = [
            self._count_tokens(passage.sentence_indices) + passage.is_context_free * primer_length
            for passage in passages
        ]
        return build_batches(passages, lengths, self.context.get_batch_tokens(sum(lengths)), rng)

    def compute_loss(self, batch: list[Passage]) -> torch.Tensor:
        concepts, drift = self._compute_concepts(batch)
        return self.compute_token_loss(batch, concepts) + _DRIFT_PENALTY * drift

    def compute_token_loss(self, batch: list[Passage], concepts: torch.Tensor) -> torch.Tensor:
        """Return the nats per token, given the clean `concepts` [sentences, dimension] of the sentences in `batch`."""
        features, targets = self._compute_features(batch, concepts, self._sample_alpha_bars(len(concepts)))
        return self.context.softmax(features, targets, self.context.get_output_weight()).mean()

    def build_validation(self, spans: list[range], is_noised: bool = False) -> Validation | None:
        """Validate by nats per token, given the context and the true concepts: clean, or noised as in training."""
        passages = [
            Passage(span)
            for span in spans
            if self._count_tokens(span) <= self.decoder.model.context_length and self.is_trained[span].any()
        ]

        def iter_batch_losses() -> Iterator[tuple[float, float]]:
            torch.manual_seed(0)  # every validation gets the same noise
            weight = self.context.get_output_weight()
            lengths = [self._count_tokens(passage.sentence_indices) for passage in passages]
            for batch in build_validation_batches(passages, lengths, self.device.type):
                concepts, _ = self._compute_concepts(batch)
                alpha_bars = self._sample_alpha_bars(len(concepts)) if is_noised else concepts.new_ones(len(concepts))
                features, targets = self._compute_features(batch, concepts, alpha_bars)
                yield (
                    functional.cross_entropy((features @ weight.T).float(), targets, reduction="sum").item(),
                    len(targets),
                )

        return iter_batch_losses if passages else None

    def _sample_alpha_bars(self, count: int) -> torch.Tensor:
        alpha_bars = self.context.mix.sample_alpha_bars(count, self.device)
        # At a high ᾱ, a lexical layer leaves the language model little to learn.
        return alpha_bars**2 if self.decoder.lexical else alpha_bars

    def _compute_concepts(self, batch: list[Passage]) -> tuple[torch.Tensor, torch.Tensor | float]:
        """Return the concepts of the sentences in `batch`, and their mean squared drift from the stored ones."""
        indices = [index for passage in batch for index in passage.sentence_indices]
        stored_concepts = self.scaler.normalize_vectors(self.corpus.vectors[indices])
        if self.context.embed_batch is None:
            return stored_concepts, 0.0
        concepts = self.scaler.normalize_vectors(
            self.context.embed_batch([self.corpus.sentences[index] for index in indices])
        )
        return concepts, functional.mse_loss(concepts, stored_concepts)

    def _compute_features(
        self, batch: list[Passage], concepts: torch.Tensor, alpha_bars: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the features and the target of each scored token.

        The features are the hidden state, the gated conditioning and the lexical evidence. Times `get_output_weight`,
        they give the logits.
        """
        model, adapter = self.decoder.model, self.decoder.adapter
        is_context_free = torch.tensor(
            [passage.is_context_free for passage in batch for _ in passage.sentence_indices], device=self.device
        )
        conditioning = build_conditioning(add_noise(concepts, alpha_bars), alpha_bars.sqrt(), is_context_free)
        conditioning = functional.pad(conditioning, (0, 0, 1, 0))  # row 0 is zero, for the unscored positions
        packed = pack_examples([self._build_example(passage) for passage in batch], self.device)
        scored_counts = [
            len(self.tokens[index]) * int(self.is_trained[index])
            for passage in batch
            for index in passage.sentence_indices
        ]
        target_rows = torch.repeat_interleave(torch.tensor(scored_counts, device=self.device)) + 1
        input_rows = torch.zeros_like(packed.inputs).masked_scatter(packed.is_scored, target_rows)
        with model.add_residual_offsets(
            [functional.embedding(input_rows, offsets) for offsets in adapter.compute_residual_offsets(conditioning)]
        ):
            hidden_states = model.compute_hidden_states(packed.inputs)[packed.is_scored]
        features = [hidden_states, adapter.compute_gate(hidden_states) * conditioning[target_rows, :-1]]
        if lexical := self.decoder.lexical:
            indices = [index for passage in batch for index in passage.sentence_indices]
            sentences = lexical.bind_tokens([self.tokens[index][:-1] for index in indices])
            is_scored = sentences.mask & torch.tensor(self.is_trained[indices], device=self.device)[:, None]
            features.append(lexical.network.compute_evidence(conditioning[1:], *sentences.prefix)[is_scored])
        return torch.cat(features, 1), packed.targets

    def _build_example(self, passage: Passage) -> Example:
        span, prompt_builder = passage.sentence_indices, self.decoder.prompt_builder
        tokens = list(self.context.primer_tokens if passage.is_context_free else prompt_builder.prefix_tokens)
        is_scored = [False] * len(tokens)
        for index in span:
            has_separator = self.is_turn_start[index] and index > span.start
            separator = [prompt_builder.newline_token] if has_separator else []
            tokens += separator + self.tokens[index]
            is_scored += [False] * len(separator) + [bool(self.is_trained[index])] * len(self.tokens[index])
        return Example(tokens, is_scored)

    def _count_tokens(self, span: range) -> int:
        """Count the two prefix tokens, the sentences in `span`, and their turn separators."""
        return 2 + sum(len(self.tokens[index]) + int(self.is_turn_start[index]) for index in span)
