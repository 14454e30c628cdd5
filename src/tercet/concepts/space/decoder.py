"""The decoder of a concept space: a causal language model that is conditioned on a concept at every layer.

In a space with a lexical layer, that layer's evidence for each token is added to the logits.

Its input has the format of `PromptBuilder`. Each position is conditioned on the sentence whose token it predicts.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol, Self

from tercet.concepts.backends import Array, Backend
from tercet.concepts.settings import PredictSettings
from tercet.concepts.space.adapter import ConditioningAdapter, build_conditioning
from tercet.concepts.space.batches import ConditionedBatch, PosteriorBatch
from tercet.concepts.space.lexical import LexicalEvidence, LexicalLayer
from tercet.concepts.space.prompts import MAX_SENTENCE_TOKENS, PromptBuilder
from tercet.concepts.space.token_code import TokenLikelihoods
from tercet.engines import load_causal_model, wrap_model
from tercet.inference.decoding import (
    DecodingConstraints,
    Hypothesis,
    Penalties,
    SamplingOptions,
    iter_beam_steps,
    iter_sampling_steps,
    sample_hypotheses,
)
from tercet.inference.examples import Tokens
from tercet.inference.model import TextModel
from tercet.inference.protocols import Engine, SequenceBatch
from tercet.inference.steps import Steps, iter_to_last
from tercet.inference.tokenizer import Tokenizer

ADAPTER_FILE = "adapter.safetensors"

_MAX_BATCH_ROWS = 48
# A prediction's words are less reliable than its meaning, so their evidence falls faster with the fidelity.
_LEXICAL_FIDELITY_EXPONENT = 1.5

type Contexts = Sequence[Sequence[str]] | None  # the preceding sentences of each row; None omits the context


@dataclass(frozen=True)
class DecodingOptions:
    temperature: float = 0.0
    fidelity: float = 1.0  # multiplies the concept's signal
    candidate_count: int = 1
    top_k: int = 50
    top_p: float = 1.0
    uses_beam_search: bool = False  # with `candidate_count` beams
    min_tokens: int = 1
    max_tokens: int = MAX_SENTENCE_TOKENS
    penalties: Penalties = field(default_factory=Penalties)

    @classmethod
    def from_settings(cls, settings: PredictSettings) -> Self:
        return cls(settings.temperature, settings.fidelity, settings.drafts)

    @property
    def sampling(self) -> SamplingOptions:
        return SamplingOptions(self.top_k, self.top_p, self.temperature) if self.temperature else SamplingOptions(1)

    def iter_search_steps(
        self, batch: SequenceBatch, constraints: DecodingConstraints, seeds: Sequence[int]
    ) -> Steps[list[list[Hypothesis]]]:
        """Return the hypotheses of each prompt in `batch`, by beam search or by sampling."""
        yield  # before the logits are read, so that the prefill can share a forward pass with other batches
        count = self.candidate_count
        if self.uses_beam_search:
            return (yield from iter_to_last(iter_beam_steps(batch, constraints, count)))
        hypotheses = yield from iter_to_last(iter_sampling_steps(batch, constraints, self.sampling, seeds, count))
        return list(map(list, itertools.batched(hypotheses, count)))


class Decoder(Protocol):
    tokenizer: Tokenizer

    def iter_decoding_steps(
        self,
        concepts: Array,
        amplitudes: Array | None,
        contexts: Contexts,
        options: DecodingOptions,
        seeds: Sequence[int],
    ) -> Steps[list[list[str]]]:
        """Return candidate sentences for each of `concepts` [n, dimension], with signal `amplitudes` [n] or 1."""


class ConditionalDecoder:
    def __init__(
        self,
        model: TextModel,
        adapter: ConditioningAdapter,
        lexical: LexicalLayer | None = None,
        primer: Sequence[str] = (),  # replaces an omitted context; see `choose_primer`
    ) -> None:
        self.model, self.adapter, self.prompt_builder, self.primer = model, adapter, PromptBuilder(model), primer
        self.lexical, self._causal_model = lexical, wrap_model(model)
        self.tokenizer = self._causal_model.tokenizer

    @classmethod
    def load_files(
        cls,
        directory: Path,
        xp: Backend,
        concept_dimension: int,
        device: str,
        precision: str,
        lexical: LexicalLayer | None,
        primer: Sequence[str],
    ) -> Self:
        """Load the decoder from the `directory` of a space. Its engine is created on first use."""
        model = load_causal_model(directory / "decoder", device, precision, "--decoder")
        adapter = ConditioningAdapter(
            xp, concept_dimension, model.hidden_size, model.layer_count, model.vocabulary_size
        )
        return cls(model, adapter.load_weights(directory / ADAPTER_FILE, device), lexical, primer)

    @property
    def engine(self) -> Engine:
        return self._causal_model.engine

    def iter_decoding_steps(
        self,
        concepts: Array,
        amplitudes: Array | None,
        contexts: Contexts,
        options: DecodingOptions,
        seeds: Sequence[int],
    ) -> Steps[list[list[str]]]:
        hypotheses = yield from self.iter_hypothesis_steps(concepts, amplitudes, contexts, options, seeds)
        return [list(map(self.prompt_builder.decode_hypothesis, row)) for row in hypotheses]

    def iter_hypothesis_steps(
        self,
        concepts: Array,
        amplitudes: Array | None,
        contexts: Contexts,
        options: DecodingOptions,
        seeds: Sequence[int],
    ) -> Steps[list[list[Hypothesis]]]:
        """Return the candidates of `iter_decoding_steps` as tokens with their log-probabilities."""
        constraints = self.prompt_builder.build_constraints(options.min_tokens, options.max_tokens)
        amplitudes = self.adapter.xp.ones_like(concepts[:, 0]) if amplitudes is None else amplitudes
        is_context_free = self.adapter.xp.full_like(amplitudes, contexts is None)
        conditioning = build_conditioning(options.fidelity * concepts, options.fidelity * amplitudes, is_context_free)
        prompts = [self.prompt_builder.build_prompt(context) for context in contexts or [self.primer] * len(concepts)]
        rows_by_length = sorted(range(len(prompts)), key=lambda row: len(prompts[row]))
        hypotheses_by_row: dict[int, list[Hypothesis]] = {}
        for rows in itertools.batched(rows_by_length, max(1, _MAX_BATCH_ROWS // options.candidate_count)):
            batch = self.start_batch([prompts[row] for row in rows], conditioning[list(rows)], options.fidelity)
            constraints = replace(constraints, penalties=options.penalties.select_prompts(rows))
            hypotheses = yield from options.iter_search_steps(batch, constraints, [seeds[row] for row in rows])
            hypotheses_by_row.update(zip(rows, hypotheses, strict=True))
        return [hypotheses_by_row[row] for row in range(len(prompts))]

    def reconstruct_sentences(
        self,
        concepts: Array,
        amplitudes: Array,
        likelihoods: Sequence[TokenLikelihoods],
        token_features: Array,
    ) -> list[str]:
        """Greedily decode each of `concepts`, with the language model as the prior for its token `likelihoods`."""
        constraints = DecodingConstraints(self.model.eos_token, 0, 1 + max(map(len, likelihoods), default=0))
        conditioning = build_conditioning(concepts, amplitudes, is_context_free=self.adapter.xp.ones_like(amplitudes))
        hypotheses: list[Hypothesis] = []
        for start in range(0, len(concepts), _MAX_BATCH_ROWS):
            rows = slice(start, start + _MAX_BATCH_ROWS)
            prompts = [self.prompt_builder.build_prompt(self.primer) for _ in likelihoods[rows]]
            batch = PosteriorBatch(
                self.engine, self.adapter, prompts, conditioning[rows], likelihoods[rows], token_features, self.model
            )
            hypotheses += sample_hypotheses(batch, constraints, SamplingOptions(top_k=1), [0] * len(prompts))
        return [self.model.decode_tokens(hypothesis.tokens).removeprefix(" ") for hypothesis in hypotheses]

    def start_batch(self, prompts: Sequence[Tokens], conditioning: Array, fidelity: float = 1.0) -> ConditionedBatch:
        lexical_conditioning = fidelity**_LEXICAL_FIDELITY_EXPONENT * conditioning
        evidence = LexicalEvidence(self.lexical.network, lexical_conditioning) if self.lexical else None
        return ConditionedBatch(self.engine, self.adapter, prompts, conditioning, evidence)
