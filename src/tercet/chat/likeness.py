"""Ranking for a bot that has a style: by mutual information with the history, likeness, and use of its sources."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tercet.chat.context import ReplyContext
from tercet.chat.layout import ChatLayout
from tercet.chat.mmi import iter_log_prob_steps
from tercet.chat.reply_model import Candidate
from tercet.chat.style import Style
from tercet.inference.examples import Example, Tokens
from tercet.inference.model import CausalModel
from tercet.inference.ranking import rank_candidates
from tercet.inference.steps import Steps
from tercet.metrics.ngrams import compute_copied_fraction, split_words
from tercet.retrieval.exchanges import Source

type TokenFrequencies = Sequence[tuple[int, float]]  # each token with its fraction of the person's tokens

MIN_TOKEN_FREQUENCY = 1e-3

_NEUTRAL_TURN, _NEUTRAL_TOKENS = "ok", 64  # the history under which P(reply) is estimated, and its token limit
_DISTANCE_WEIGHT = 0.4
_FLUENT_LOG_PROB = -4.0  # per token. Rewarding a higher one would favour bland replies.
_COPY_WEIGHT = 20.0  # for the fraction of trigrams from the history, whose copies have high mutual information
_GROUNDING_WEIGHT, _NEUTRAL_SOURCE_SCORE = 80.0, 0.45
_STATEMENT_GROUNDING_SCALE = 0.25  # a statement seldom asks for an earlier reply, however similar its prompt was


def score_candidates(
    forward: np.ndarray, information: np.ndarray, token_counts: np.ndarray, distances: np.ndarray, forward_weight: float
) -> np.ndarray:
    """All arrays are [candidates]. The sums over tokens are normalized, so that length is left to `distances`."""
    fluency = np.minimum(forward / token_counts - _FLUENT_LOG_PROB, 0)
    return information / np.sqrt(token_counts) + forward_weight * fluency - _DISTANCE_WEIGHT * distances


def compute_frequency_penalties(token_frequencies: TokenFrequencies, temperature: float) -> dict[int, float]:
    """Return logit penalties that restore the rates of the person's frequent tokens.

    A temperature T makes replies more coherent, but also multiplies each token's odds by frequency^(1/T − 1), so that
    "I" and "is" become far more frequent than in the person's text.
    """
    scale = 1 - temperature
    return {token: scale * math.log(rate / MIN_TOKEN_FREQUENCY) for token, rate in token_frequencies if scale > 0}


def compute_grounding(text: str, query: str, sources: Sequence[Source]) -> float:
    """Return the reward for using a relevant source's words that `query` lacks. It is negative for a weak source."""
    words, query_words = _list_stems(text), _list_stems(query)
    rewards = []
    for source in sources:
        stems = _list_stems(source.reply) - query_words
        coverage = sum(map(len, stems & words)) / max(1, sum(map(len, stems)))
        rewards.append(_GROUNDING_WEIGHT * (source.score - _NEUTRAL_SOURCE_SCORE) * coverage)
    return max(rewards, key=abs, default=0.0) * (1 if "?" in query else _STATEMENT_GROUNDING_SCALE)


def _list_stems(text: str) -> set[str]:
    """A Korean word is reduced to two syllables, which removes most particles and endings."""
    return {word[:2] if "가" <= word[0] <= "힣" else word for word in split_words(text)}


@dataclass(frozen=True)
class LikenessRanker:
    """By Bayes' rule, log P(history | reply) is log P(reply | history) − log P(reply) plus a constant. The forward
    model estimates that from the reply's tokens alone, where the backward model must read the history again."""

    model: CausalModel  # the forward model
    layout: ChatLayout
    style: Style
    forward_weight: float

    def iter_ranking_steps(
        self,
        context: ReplyContext,
        candidates: Sequence[Candidate],
        contents: Sequence[Tokens],  # per candidate, as it was sampled
        preferences: Sequence[Callable[[Candidate], float]],
    ) -> Steps[list[Candidate]]:
        """Return `candidates` ordered by each of `preferences` in turn, and then by score."""
        assert context.target is not None
        if not candidates:
            return []
        prompt = self.layout.build_prompt([_NEUTRAL_TURN], _NEUTRAL_TOKENS)[0] + context.preamble
        replies = [content + [self.layout.end_token] * c.ended for c, content in zip(candidates, contents, strict=True)]
        examples = [Example.from_continuation(prompt, reply) for reply in replies]
        priors = yield from iter_log_prob_steps(self.model, examples)
        texts, forward = [c.text for c in candidates], np.array([c.forward for c in candidates])
        information = forward - priors
        distances = self.style.compute_distances(texts, context.target)
        scores = score_candidates(
            forward, information, np.array(list(map(len, replies))), distances, self.forward_weight
        )
        scores += [compute_grounding(text, context.turns[-1], context.sources) for text in texts]
        history = "\n".join(context.turns)
        scores -= [_COPY_WEIGHT * compute_copied_fraction(text, history, 3) for text in texts]
        scored = (
            replace(candidate, backward=backward, score=score)
            for candidate, backward, score in zip(candidates, information.tolist(), scores.tolist(), strict=True)
        )
        return rank_candidates(scored, (), [*preferences, lambda candidate: candidate.score or 0])
