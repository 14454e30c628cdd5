"""A causal language model, alone or with planning tokens (Semformer; Yin et al., 2024).

Planning tokens follow the prompt. Their hidden states are trained to predict the concepts of the next sentences.
"""

import functools
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from tercet.chat.layout import iter_windows
from tercet.concepts.space.decoder import DecodingOptions
from tercet.concepts.space.prompts import MAX_SENTENCE_TOKENS, PromptBuilder
from tercet.concepts.train.encoded_dataset import split_span
from tercet.engines import Engine, create_engine
from tercet.inference.decoding import Hypothesis, iter_sampling_steps
from tercet.inference.examples import Example, Tokens
from tercet.inference.steps import Steps, iter_to_last
from tercet.lm.model import LanguageModel
from tercet.lm.packing import pack_examples
from tercet.metrics.ngrams import compute_copied_fraction
from tercet.reasoning.baselines.base import BaselineGenerator, TrainingInputs, TrainingShard
from tercet.thinking.sentence_decoding import NEIGHBOUR_COUNT, compute_draft_penalty
from tercet.training.batching import build_batches, iter_batch_losses
from tercet.training.softmax import SampledSoftmax
from tercet.training.stage import Shard, Stage

PLANNING_TOKENS = [f"<|plan{index}|>" for index in range(4)]

_WINDOW_TOKENS = 256
_SENTENCES_PER_PLAN = 6  # a document gets one group of planning tokens per this many sentences
_GENERATION_BATCH_SIZE = 48


class TokenGenerator(BaselineGenerator):
    def __init__(self, model: LanguageModel) -> None:
        self.model, self.prompt_builder = model, PromptBuilder(model)
        vocabulary = model.tokenizer.get_vocab()
        self.planning_tokens = [vocabulary[token] for token in PLANNING_TOKENS if token in vocabulary]

    @classmethod
    def from_inputs(cls, inputs: TrainingInputs) -> Self:
        return cls(inputs.base.model)

    @classmethod
    def load_pretrained(cls, directory: Path, device: torch.device) -> Self:
        return cls(LanguageModel.load_pretrained(directory / "model", device))

    def save_pretrained(self, directory: Path) -> None:
        self.model.save_pretrained(directory / "model")

    def build_stage(self, inputs: TrainingInputs) -> Stage:
        objective = _TokenObjective(self, inputs)
        examples = objective.build_validation_examples()
        return inputs.base.build_stage(
            "tokens",
            objective.network,
            inputs.run.settings,
            objective.load_shard,
            (lambda: iter_batch_losses(self.model, examples)) if examples else None,
            running_means=[objective.softmax.short_term_mean],
        )

    @functools.cached_property
    def engine(self) -> Engine:
        return create_engine(self.model)

    @torch.no_grad()
    def iter_generation_steps(
        self,
        contexts: Sequence[list[str]],
        rngs: Sequence[np.random.Generator],
        max_sentences: int,
        is_exact: bool,
        temperature: float,
        draft_count: int = 1,
    ) -> Steps[list[list[str]]]:
        builder, max_prompt_tokens = self.prompt_builder, self.model.context_length - MAX_SENTENCE_TOKENS
        prompts = [builder.build_prompt(lines, max_prompt_tokens // 2) + self.planning_tokens for lines in contexts]
        texts: list[list[str]] = [[] for _ in contexts]
        for step in range(max_sentences):
            constraints = builder.build_constraints(min_tokens=int(is_exact or step == 0))
            active_rows = [row for row, text in enumerate(texts) if len(text) == step]  # an empty line ends a text
            for rows in itertools.batched(active_rows, max(1, _GENERATION_BATCH_SIZE // draft_count)):
                seeds = [int(rngs[row].integers(2**32)) for row in rows]
                batch = self.engine.prefill_batch([prompts[row][-max_prompt_tokens:] for row in rows])
                steps = iter_sampling_steps(
                    batch, constraints, DecodingOptions(temperature).sampling, seeds, draft_count
                )
                hypotheses = yield from iter_to_last(steps)
                for row, drafts in zip(rows, itertools.batched(hypotheses, draft_count), strict=True):
                    hypothesis = min(drafts, key=functools.partial(self._compute_penalty, contexts[row], texts[row]))
                    prompts[row] += [*hypothesis.tokens, builder.newline_token]
                    texts[row] += [builder.decode_hypothesis(hypothesis)] if hypothesis.tokens else []
        return texts

    def _compute_penalty(self, context: list[str], sentences: list[str], draft: Hypothesis) -> float:
        """Rank as a thinking model does. Without an encoder, similarity is the fraction of shared words."""
        text, recent = self.prompt_builder.decode_hypothesis(draft), sentences[-NEIGHBOUR_COUNT:]
        similarity = max((compute_copied_fraction(text, sentence, 1) for sentence in recent), default=0)
        return compute_draft_penalty(draft, text, [*context[-NEIGHBOUR_COUNT:], *recent], similarity)


class PlanningTokenGenerator(TokenGenerator):
    needs_space = True

    @classmethod
    def from_inputs(cls, inputs: TrainingInputs) -> Self:
        model = inputs.base.model
        model.tokenizer.add_tokens(PLANNING_TOKENS, special_tokens=True)
        embeddings = model.network.get_input_embeddings().weight
        is_trainable, deviation = embeddings.requires_grad, embeddings.std().item()
        embeddings = model.network.resize_token_embeddings(len(model.tokenizer), mean_resizing=False).weight
        nn.init.normal_(embeddings[-len(PLANNING_TOKENS) :], std=deviation)
        embeddings.requires_grad_(is_trainable)
        return cls(LanguageModel(model.network, model.tokenizer))


class _TokenObjective:
    """The language modeling loss, plus the planning tokens' regression loss.

    In a training example, planning token k that predicts sentence i is the negative code `~(i * token_count + k)`.
    """

    def __init__(self, generator: TokenGenerator, inputs: TrainingInputs) -> None:
        self.model, self.prompt_builder = generator.model, generator.prompt_builder
        self.planning_tokens, self.inputs = generator.planning_tokens, inputs
        self.softmax, self.network = SampledSoftmax(self.model), nn.ModuleDict({"model": self.model.network})
        if inputs.space:
            hidden_size = self.model.output_weight.shape[1]
            self.network["head"] = nn.Linear(hidden_size, inputs.space.meaning_width, device=self.model.device)

    def build_validation_examples(self) -> list[Example]:
        shard = self.inputs.validation_shard
        tokens = {i: self.prompt_builder.tokenize_lines([shard.sentences[i]])[0] for span in shard.spans for i in span}
        return [
            Example(list(map(self._resolve_token, example.tokens)), example.is_scored)
            for example in self._build_examples(shard, tokens, np.random.default_rng(0))
        ]

    def load_shard(self, shard_index: int) -> Shard[list[Example]]:
        shard = self.inputs.load_shard(shard_index)
        tokens = dict(enumerate(self.prompt_builder.tokenize_lines(shard.sentences)))

        def build_epoch_batches(rng: np.random.Generator) -> list[list[Example]]:
            examples = self._build_examples(shard, tokens, rng)
            lengths = list(map(len, examples))
            return build_batches(examples, lengths, self.inputs.run.choose_batch_tokens(sum(lengths)), rng)

        return Shard(build_epoch_batches, functools.partial(self._compute_loss, shard))

    def _build_examples(
        self, shard: TrainingShard, tokens: dict[int, Tokens], rng: np.random.Generator
    ) -> list[Example]:
        """Return the examples of `shard.spans`. `tokens` holds the tokens of each sentence, by its index."""
        examples: list[Example] = []
        for span in shard.spans:
            segments = [_build_segment(self.prompt_builder.prefix_tokens, False)]
            for turn in shard.turn_index.split_turns(span):
                is_trained = bool(shard.turn_index.is_trained[turn.start])
                plan_starts = [turn.start] if is_trained else []
                if turn == span:  # a document, not a dialogue
                    plan_starts = [chunk[rng.integers(len(chunk))] for chunk in split_span(span, _SENTENCES_PER_PLAN)]
                for index in turn:
                    if index in plan_starts and self.planning_tokens:
                        segments.append(_build_segment(self._build_planning_codes(range(index, turn.stop)), False))
                    segments.append(_build_segment(tokens[index], is_trained))
                segments.append(_build_segment([self.prompt_builder.newline_token], is_trained))
            examples += iter_windows(segments, min(_WINDOW_TOKENS, self.model.context_length))
        return examples

    def _build_planning_codes(self, target_indices: range) -> Tokens:
        """Return one code per planning token. Those beyond the last of `target_indices` predict that sentence again."""
        token_count = len(self.planning_tokens)
        return [~(target_indices[min(k, len(target_indices) - 1)] * token_count + k) for k in range(token_count)]

    def _resolve_token(self, code: int) -> int:
        return code if code >= 0 else self.planning_tokens[~code % len(self.planning_tokens)]

    def _compute_loss(self, shard: TrainingShard, examples: list[Example]) -> torch.Tensor:
        batch = pack_examples(examples, self.model.device)
        is_planning = batch.inputs < 0
        codes = batch.inputs[is_planning].tolist()
        input_ids = batch.inputs.masked_scatter(
            is_planning, batch.inputs.new_tensor(list(map(self._resolve_token, codes)))
        )
        states = self.model.compute_hidden_states(input_ids)
        loss = self.softmax(states[batch.is_scored], batch.targets).mean()
        if not codes or self.inputs.space is None:
            return loss
        predictions = self.network["head"](functional.layer_norm(states[is_planning], states.shape[-1:])).float()
        embeddings = shard.vectors[[~code // len(self.planning_tokens) for code in codes]]
        return loss + functional.mse_loss(predictions, self.inputs.space.scaler.normalize_vectors(embeddings))


def _build_segment(tokens: Tokens, is_scored: bool) -> Example:
    return Example(tokens, [is_scored] * len(tokens))
