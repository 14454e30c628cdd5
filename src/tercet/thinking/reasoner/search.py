"""Sampling, revising and choosing plans by the model's own confidence. No verifier takes part."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from tercet.inference.steps import Steps
from tercet.thinking.reasoner.canvas import Canvas, Slot, SlotKind
from tercet.thinking.reasoner.network import ReasonerShape
from tercet.thinking.reasoner.sampler import Draft, DraftSampler
from tercet.thinking.reasoner.settings import MAX_SENTENCES, ReasonSettings

_MAX_SEARCH_PLANS = 64  # unless their count is passed, as is the next limit
_MAX_SEARCH_SENTENCES = 512  # over all plans of one problem, without their revisions
_MAX_LENGTH_FACTOR = 16  # of a gap, over the longest training answer
_DIRECTIONS = (0, -1, 1, 0)
_CONFIDENT_SCORE = math.log(0.8)
_MIN_AGREEING_SENTENCES = 15  # over the agreeing plans, since short ones often agree by chance
_REVISED_FRACTIONS = (0.3, 0.15, 0.45, 0.6)  # of a plan's sentences, in the order in which they are tried
_MAX_REVISIONS = 4  # after each doubling of the plans


@dataclass
class _Search:
    canvas: Canvas
    seed: int
    drafts: list[Draft] = field(default_factory=list)
    revisions: list[Draft] = field(default_factory=list)
    renoising_scores: dict[tuple[Slot, ...], np.ndarray] = field(default_factory=dict)  # by answer, per sentence
    revised_slots: set[tuple[Slot, ...]] = field(default_factory=set)  # the start of each revision
    best_draft: Draft = field(init=False)  # set by `update_best_draft`, once all drafts have scores

    def update_best_draft(self) -> None:
        """Drafts of one length compete by their total score, and those of different lengths by their worst sentence.

        The total would favour short drafts if the model is uncertain, and the mean would favour long detours.
        """
        best_by_length: dict[int, Draft] = {}
        for draft in sorted(self.drafts + self.revisions, key=lambda draft: -self._get_scores(draft).sum()):
            best_by_length.setdefault(len(draft.slots), draft)
        self.best_draft = max(best_by_length.values(), key=lambda draft: self._get_scores(draft).min())

    @property
    def has_converged(self) -> bool:
        """Whether the best answer is probable, or most of several independent plans agree on it."""
        best_draft = self.best_draft
        agreeing_count = sum(draft.slots == best_draft.slots for draft in self.drafts)
        min_count = max(1, len(self.drafts) / 2, _MIN_AGREEING_SENTENCES / len(best_draft.slots))
        return self._get_scores(best_draft).sum() > _CONFIDENT_SCORE or agreeing_count > min_count

    def add_drafts(self, total_count: int, shape: ReasonerShape) -> list[Draft]:
        """Append empty drafts up to `total_count`, and return them. The first is greedy, and the others are sampled.

        Where answers vary in length, some follow a fixed direction: on a problem that is larger than any in training,
        the most confident slot may be wrong, and all drafts that settle it first would agree.
        """
        prompt, slots, start = self.canvas.prompt, self.canvas.slots, len(self.drafts)
        growth = min(max(2 * shape.longest_answer, len(prompt)), _MAX_LENGTH_FACTOR * shape.longest_answer)
        max_sentences = min(len(slots) + growth, MAX_SENTENCES)
        for number in range(start, total_count):
            rng = np.random.default_rng([self.seed, number]) if number else None
            direction = 0 if shape.has_fixed_length else _DIRECTIONS[number % len(_DIRECTIONS)]
            self.drafts.append(Draft(prompt, list(slots), max_sentences, rng, direction))
        return self.drafts[start:]

    def add_revision(self, max_steps: int | None) -> list[Draft]:
        """Append and return a copy of the best draft with its least probable sentences masked, if that is untried."""
        draft = self.best_draft
        pinned_indices = self.canvas.find_pinned_indices(len(draft.slots))
        indices = [index for index in self._get_scores(draft).argsort().tolist() if index not in pinned_indices]
        has_steps_left = len(draft.history) + 1 < (max_steps or math.inf)
        for fraction in _REVISED_FRACTIONS if indices and has_steps_left else ():
            masked_indices = set(indices[: math.ceil(fraction * len(indices))])
            slots = [SlotKind.MASKED if index in masked_indices else slot for index, slot in enumerate(draft.slots)]
            if tuple(slots) not in self.revised_slots:
                self.revised_slots.add(tuple(slots))
                history = [*draft.history, [*slots]]
                self.revisions.append(replace(draft, slots=slots, rng=None, direction=0, history=history))
                return self.revisions[-1:]
        return []

    def _get_scores(self, draft: Draft) -> np.ndarray:
        return self.renoising_scores[tuple(draft.slots)]


def iter_search_steps(
    sampler: DraftSampler, canvases: Sequence[Canvas], seeds: Sequence[int], settings: ReasonSettings
) -> Steps[list[Draft]]:
    """Return each canvas's draft whose sentences are the most probable when they are masked again."""
    active = searches = [_Search(canvas, seed) for canvas, seed in zip(canvases, seeds, strict=True)]
    shape = sampler.network.shape
    if settings.plans == 1:
        drafts = [draft for search in searches for draft in search.add_drafts(1, shape)]
        yield from sampler.iter_denoising_steps(drafts, settings.steps)
        return drafts
    for plan_count in (
        [settings.plans] if settings.plans else [2**power for power in range(_MAX_SEARCH_PLANS.bit_length())]
    ):
        drafts = []
        for search in active:
            limit = _MAX_SEARCH_SENTENCES // len(search.best_draft.slots) if search.drafts else plan_count
            drafts += search.add_drafts(min(plan_count, limit), shape)
        for revision_count in range(_MAX_REVISIONS + 1):
            if revision_count:
                drafts = [draft for search in active for draft in search.add_revision(settings.steps)]
            yield from sampler.iter_denoising_steps(drafts, settings.steps)
            yield from _iter_scoring_steps(sampler, active)
            active = [search for search in active if not search.has_converged]
    return [search.best_draft for search in searches]


def _iter_scoring_steps(sampler: DraftSampler, searches: Sequence[_Search]) -> Steps[None]:
    """Add the renoising scores of each distinct answer that has none, and update the best drafts."""
    unscored = [
        (search, answer, draft)
        for search in searches
        for answer, draft in {tuple(draft.slots): draft for draft in search.drafts + search.revisions}.items()
        if answer not in search.renoising_scores
    ]
    # Alternate sentences are masked. Alternate pairs are too, unless a slot sees only its neighbours.
    run_lengths = (1, 2) if sampler.network.shape.has_fixed_length else (1,)
    for run_length, parity in itertools.product(run_lengths, (0, 1)):
        log_probs = yield from sampler.iter_renoising_steps([draft for *_, draft in unscored], run_length, parity)
        for (search, answer, _), scores in zip(unscored, log_probs, strict=True):
            search.renoising_scores[answer] = search.renoising_scores.get(answer, 0.0) + scores
    for search in searches:
        search.update_best_draft()
