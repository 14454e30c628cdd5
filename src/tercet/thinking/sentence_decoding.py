"""Decoding plans one sentence at a time, by ranking candidates generated from the concept and the preceding text."""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from tercet.concepts.space.decoder import ConditionalDecoder, DecodingOptions
from tercet.concepts.space.model import ConceptSpace
from tercet.concepts.space.prompts import MAX_CONTEXT_TOKENS, MAX_SENTENCE_TOKENS
from tercet.inference.decoding import Hypothesis
from tercet.inference.examples import Example, Tokens
from tercet.inference.ranking import rank_candidates
from tercet.inference.steps import Steps
from tercet.metrics.ngrams import compute_copied_fraction
from tercet.metrics.vectors import compute_cosines
from tercet.thinking.plan import Slot
from tercet.thinking.settings import DECODING_STREAM

# A candidate's score is its cosine similarity to the concept, minus these penalties.
_PRETRAINED_LOSS_PENALTY, _SCRATCH_LOSS_PENALTY = 0.07, 0.4  # per nat of the mean token loss, by the kind of decoder
_COPY_PENALTY = 0.5  # if all its trigrams occur in the neighbouring sentences; tripled if it equals one of them
_SIMILARITY_PENALTY = 0.4  # times its maximum cosine similarity to a recently decoded sentence
_TRUNCATION_PENALTY = 1.0
_PIN_LOSS_PENALTY = 0.12  # per nat of the next pin's loss after it, without a concept
NEIGHBOUR_COUNT, _PIN_LOOKAHEAD = 8, 3  # sentences


@dataclass
class PlanDecodingState:
    """A plan while it is being decoded."""

    context: list[str]
    slots: Sequence[Slot]
    seed: int
    detect_forbidden: Callable[[list[str]], list[bool]] | None = None  # a slot without any other candidate is omitted
    is_active: Callable[[], bool] = lambda: True
    max_tokens: int | None = None
    sentences: list[str] = field(default_factory=list)
    slot_indices: list[int] = field(default_factory=list)  # of `sentences`
    embeddings: list[np.ndarray] = field(default_factory=list)  # of the sentences that are not pins
    context_start: int = 0  # the number of sentences that the decoder no longer reads
    log_prob: float = 0.0  # of the generated tokens, conditioned on the plan
    token_count: int = 0
    generated_tokens: Tokens = field(default_factory=list)  # without those of pins
    is_truncated: bool = False  # by `max_tokens`

    @functools.cached_property
    def generator(self) -> np.random.Generator:
        return np.random.default_rng([self.seed, DECODING_STREAM])

    @property
    def text(self) -> str:
        return " ".join(self.sentences)


@dataclass(frozen=True)
class _SentenceCandidate:
    hypothesis: Hypothesis
    text: str
    embedding: np.ndarray
    pin_log_prob: float  # of the next pin after this sentence


def iter_decoding_steps(
    space: ConceptSpace, states: Sequence[PlanDecodingState], options: DecodingOptions
) -> Steps[None]:
    """Decode `states` in place, and yield after each token and after each slot index."""
    loss_penalty = _PRETRAINED_LOSS_PENALTY if space.is_decoder_pretrained else _SCRATCH_LOSS_PENALTY
    for index in range(max((len(state.slots) for state in states), default=0)):
        unpinned_states, seeds = [], []
        for state in states:
            if index < len(state.slots) and not state.is_truncated and state.is_active():
                seed = int(state.generator.integers(2**32))  # also for a pin, so that it changes no later slot's seed
                if (pin := state.slots[index].pin) is None:
                    unpinned_states.append(state)
                    seeds.append(seed)
                else:
                    _append_pin(space.get_conditional_decoder(), state, pin)
                    state.slot_indices.append(index)
        if unpinned_states:
            groups = yield from _iter_candidate_steps(space, unpinned_states, index, options, seeds)
            for state, candidates in zip(unpinned_states, groups, strict=True):
                _append_best_candidate(state, index, candidates, loss_penalty)
        yield


def compute_draft_penalty(
    hypothesis: Hypothesis,
    text: str,
    neighbours: Sequence[str],
    similarity: float,  # to the most similar sentence that was recently decoded
    loss_penalty: float = _PRETRAINED_LOSS_PENALTY,
) -> float:
    """Return the part of a candidate sentence's penalty that needs no plan, so that a token baseline can share it."""
    return (
        loss_penalty * (-hypothesis.log_prob / (len(hypothesis.tokens) + 1))
        + _COPY_PENALTY * (compute_copied_fraction(text, " ".join(neighbours), 3) + 2 * (text in neighbours))
        + _SIMILARITY_PENALTY * similarity
        + _TRUNCATION_PENALTY * (not hypothesis.has_stop_token)
    )


def _append_pin(decoder: ConditionalDecoder, state: PlanDecodingState, pin: str) -> None:
    """Append `pin` to the sentences of `state`, truncated to the remainder of its `max_tokens`."""
    if state.max_tokens:
        [tokens] = decoder.prompt_builder.tokenize_sentences([pin])
        if len(tokens) > (remaining_count := state.max_tokens - state.token_count):
            pin = decoder.model.decode_tokens(tokens[:remaining_count]).strip()
            state.is_truncated = True
        state.token_count += len(tokens)
    state.sentences.append(pin)


def _advance_context(decoder: ConditionalDecoder, state: PlanDecodingState) -> list[str]:
    """Return the sentences before the next one. A full context is halved, so that its prefix then stays cached.

    A decoder without a lexical layer keeps the sliding context of `build_prompt`, and so its stored model's results.
    """
    sentences = [*state.context, *state.sentences][state.context_start :]
    if decoder.lexical and state.sentences:
        lengths = list(map(len, decoder.prompt_builder.tokenize_lines(sentences[-MAX_CONTEXT_TOKENS:])))
        if sum(lengths) > MAX_CONTEXT_TOKENS:
            kept_count = 1 + int((np.cumsum(lengths[::-1]) < MAX_CONTEXT_TOKENS // 2).sum())
            state.context_start += len(sentences) - kept_count
            return sentences[-kept_count:]
    return sentences


def _iter_candidate_steps(
    space: ConceptSpace, states: list[PlanDecodingState], index: int, options: DecodingOptions, seeds: list[int]
) -> Steps[list[list[_SentenceCandidate]]]:
    """Return the candidates for the slot at `index` of each state."""
    decoder = space.get_conditional_decoder()
    concepts = space.scaler.normalize_vectors(np.array([state.slots[index].concept for state in states]))
    contexts = [_advance_context(decoder, state) for state in states]
    penalties = replace(options.penalties, earlier_tokens=[state.generated_tokens for state in states])
    options = replace(options, penalties=penalties)
    groups = yield from decoder.iter_hypothesis_steps(concepts, None, contexts, options, seeds)
    for state, group in zip(states, groups, strict=True):
        for hypothesis in group:
            if state.max_tokens and state.token_count + len(hypothesis.tokens) > state.max_tokens:
                hypothesis.tokens = hypothesis.tokens[: state.max_tokens - state.token_count]
                hypothesis.has_stop_token = False
    hypotheses = list(itertools.chain(*groups))
    texts = list(map(decoder.prompt_builder.decode_hypothesis, hypotheses))
    embeddings = (
        space.encoder.encode_sentences(texts)
        if options.candidate_count > 1
        else np.zeros((len(texts), space.meaning_width))  # a single candidate needs no ranking
    )
    candidates = map(
        _SentenceCandidate, hypotheses, texts, embeddings, _score_next_pins(decoder, states, index, groups)
    )
    return [list(itertools.islice(candidates, len(group))) for group in groups]


def _score_next_pins(
    decoder: ConditionalDecoder, states: list[PlanDecodingState], index: int, groups: list[list[Hypothesis]]
) -> list[float]:
    """Return, for each hypothesis of `groups`, the log-probability that the next pin follows it.

    It is 0 if no pin is within `_PIN_LOOKAHEAD` slots, or if the hypothesis is the only one of its group.
    """
    builder = decoder.prompt_builder
    examples: list[Example | None] = []
    for state, group in zip(states, groups, strict=True):
        pins = [slot.pin for slot in state.slots[index : index + _PIN_LOOKAHEAD + 1] if slot.pin]
        if pins and len(group) > 1:
            prompt = builder.build_prompt(state.context + state.sentences)
            target = builder.tokenize_lines(pins[:1])[0][:MAX_SENTENCE_TOKENS]
            examples += [
                Example.from_continuation([*prompt, *hypothesis.tokens, builder.newline_token], target)
                for hypothesis in group
            ]
        else:
            examples += [None] * len(group)
    log_probs = iter(decoder.engine.compute_log_probs([example for example in examples if example]))
    return [next(log_probs) if example else 0.0 for example in examples]


def _append_best_candidate(
    state: PlanDecodingState, index: int, candidates: list[_SentenceCandidate], loss_penalty: float
) -> None:
    pins = (slot.pin for slot in state.slots[index : index + NEIGHBOUR_COUNT] if slot.pin)
    neighbours = [*state.context[-NEIGHBOUR_COUNT:], *state.sentences[-NEIGHBOUR_COUNT:], *pins]
    concept = np.array(state.slots[index].concept)
    recent_embeddings = np.array(state.embeddings[-NEIGHBOUR_COUNT:])

    def score_candidate(candidate: _SentenceCandidate) -> float:
        similarity = compute_cosines(recent_embeddings, candidate.embedding).max() if len(recent_embeddings) else 0
        penalty = (
            compute_draft_penalty(candidate.hypothesis, candidate.text, neighbours, similarity, loss_penalty)
            - _PIN_LOSS_PENALTY * candidate.pin_log_prob
        )
        return float(compute_cosines(candidate.embedding, concept)) - penalty

    texts = [candidate.text for candidate in candidates]
    is_forbidden = state.detect_forbidden([f"{state.text} {text}" for text in texts]) if state.detect_forbidden else []
    offensive_texts = set(itertools.compress(texts, is_forbidden))
    ranked = rank_candidates(candidates, [lambda candidate: candidate.text not in offensive_texts], [score_candidate])
    for best in ranked[:1]:
        state.sentences += [best.text] if best.text else []
        state.slot_indices += [index] if best.text else []
        state.embeddings.append(best.embedding)
        state.log_prob += best.hypothesis.log_prob
        state.token_count += len(best.hypothesis.tokens)
        state.generated_tokens += best.hypothesis.tokens
        state.is_truncated = bool(state.max_tokens) and not best.hypothesis.has_stop_token
