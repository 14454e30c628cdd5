"""Ranking by maximum mutual information (Li et al., 2016), which prunes the candidates that cannot rank first.

No token's log-probability is positive, so a partial score is an upper bound, and pruning never changes the reply.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from tercet.chat.layout import ChatLayout
from tercet.chat.reply_model import Candidate
from tercet.inference.batching import batch_by_length
from tercet.inference.examples import Example, sum_log_probs
from tercet.inference.int8.engine import Int8Engine
from tercet.inference.model import CausalModel
from tercet.inference.ranking import rank_candidates
from tercet.inference.steps import Steps

_TORCH_CPU_STEP_TOKENS = 512
_PRUNING_MARGIN = 1e-6  # far above the rounding error of a float64 sum


def iter_log_prob_steps(
    model: CausalModel, examples: Sequence[Example], is_high_precision: bool = False
) -> Steps[list[float]]:
    """Return each example's summed log-probability, yielding after each short forward pass."""
    engine, lengths, scores = model.engine, list(map(len, examples)), dict[int, float]()
    if isinstance(engine, Int8Engine):
        for completed in engine.iter_scoring_steps(examples, is_high_precision):
            scores.update(zip(completed, sum_log_probs(list(completed.values())), strict=True))
            yield
    else:
        max_tokens = _TORCH_CPU_STEP_TOKENS if model.device == "cpu" else len(lengths) * max(lengths)
        for indices in batch_by_length(lengths, max_tokens):
            batch = [examples[index] for index in indices]
            scores.update(zip(indices, engine.compute_log_probs(batch, is_high_precision), strict=True))
            yield
    return [scores[index] for index in range(len(examples))]


@dataclass(frozen=True)
class MmiRanker:
    """Scores a reply by backward_weight · log P(history | reply) + forward_weight · log P(reply | history)."""

    model: CausalModel  # the backward model
    layout: ChatLayout
    is_high_precision: bool
    backward_weight: float
    forward_weight: float

    def iter_ranking_steps(
        self,
        turns: Sequence[str],
        candidates: Sequence[Candidate],
        preferences: Sequence[Callable[[Candidate], float]],
        should_prune: bool,
    ) -> Steps[list[Candidate]]:
        """Return `candidates` ordered by each of `preferences` in turn, and then by score.

        A pruned candidate has no score, and follows the scored ones with its preferences, by its forward score.
        """
        tiers = [[preference(candidate) for preference in preferences] for candidate in candidates]
        best_tier = max(tiers, default=[])
        # Per text, the highest forward term among its candidates that can rank first.
        forward_terms = dict.fromkeys((candidate.text for candidate in candidates), -math.inf)
        for candidate, tier in zip(candidates, tiers, strict=True):
            if tier == best_tier:
                term = self.forward_weight * candidate.forward
                forward_terms[candidate.text] = max(forward_terms[candidate.text], term)
        texts = sorted(forward_terms, key=forward_terms.__getitem__, reverse=True)
        scores = yield from self.iter_backward_steps(turns, texts, forward_terms if should_prune else None)
        scorers = [*preferences, lambda c: c.score is not None, lambda c: c.forward if c.score is None else c.score]
        return rank_candidates((self._add_score(c, scores.get(c.text)) for c in candidates), (), scorers)

    def iter_backward_steps(
        self, turns: Sequence[str], replies: Sequence[str], forward_terms: dict[str, float] | None = None
    ) -> Steps[dict[str, float]]:
        """Return log P(history | reply) for each of the distinct `replies`.

        With `forward_terms`, a reply may be omitted once its partial MMI score is below another's complete one. No
        token's log-probability is positive, so its own complete score would be lower still.
        """
        if not replies:
            return {}
        engine = self.model.engine
        examples = self.layout.build_backward_examples(turns, replies, self.model.context_length)
        if not isinstance(engine, Int8Engine):  # torch's rounding depends on the batch, so pruning could change a rank
            log_probs = yield from iter_log_prob_steps(self.model, examples, self.is_high_precision)
            return dict(zip(replies, log_probs, strict=True))
        scores: dict[str, float] = {}
        terms, best_score = [forward_terms[reply] if forward_terms else 0.0 for reply in replies], -math.inf

        def is_pruned(index: int, partial_sum: float) -> bool:
            bound = self.backward_weight * partial_sum + terms[index]
            return bound == -math.inf or bound < best_score - _PRUNING_MARGIN

        steps = engine.iter_scoring_steps(examples, self.is_high_precision, is_pruned if forward_terms else None)
        for completed in steps:
            for index, score in zip(completed, sum_log_probs(list(completed.values())), strict=True):
                scores[replies[index]] = score
                best_score = max(best_score, self.backward_weight * score + terms[index])
            yield
        return scores

    def _add_score(self, candidate: Candidate, backward: float | None) -> Candidate:
        if backward is None:
            return candidate
        score = self.backward_weight * backward + self.forward_weight * candidate.forward
        return replace(candidate, backward=backward, score=score)
