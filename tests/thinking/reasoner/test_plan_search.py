"""The search over plans, with a sampler whose predictions and scores are known."""

from types import SimpleNamespace

import numpy as np
import pytest

from tercet.inference.steps import run_steps
from tercet.thinking.reasoner.canvas import GAP, Canvas, SlotKind
from tercet.thinking.reasoner.sampler import DraftSampler, Prediction
from tercet.thinking.reasoner.search import iter_search_steps
from tercet.thinking.reasoner.settings import ReasonSettings

CORRECT, WRONG, PIN = (2,), (3,), (4,)


class RevisingSampler(DraftSampler):
    """Predicts the third sentence wrongly unless it is revised, and gives a pin the lowest score."""

    def predict_sentences(self, drafts):
        return [
            [
                Prediction(0.0, index, WRONG if index == 2 and not draft.history else CORRECT)
                for index in draft.canvas.open_indices
            ]
            for draft in drafts
        ]

    def iter_renoising_steps(self, drafts, run_length, parity):
        yield
        return [np.array([{CORRECT: 0.0, WRONG: -1.0, PIN: -2.0}[slot] for slot in draft.slots]) for draft in drafts]


def search_plan(slots, **options):
    network = SimpleNamespace(shape=SimpleNamespace(longest_answer=4, has_fixed_length=True))
    steps = iter_search_steps(RevisingSampler(network, None), [Canvas([(2,)], slots)], [0], ReasonSettings(**options))
    return run_steps(steps)[0]


def test_revision_replaces_the_least_probable_sentence_and_keeps_pins():
    draft = search_plan([PIN, *[SlotKind.MASKED] * 3])
    assert draft.history == [
        [PIN, CORRECT, WRONG, CORRECT],
        [PIN, CORRECT, SlotKind.MASKED, CORRECT],
        [PIN, CORRECT, CORRECT, CORRECT],
    ]


@pytest.mark.parametrize("options", [{"plans": 1}, {"steps": 2}])
def test_one_plan_or_too_few_steps_prevent_revision(options):
    assert search_plan([SlotKind.MASKED] * 4, **options).history == [[CORRECT, CORRECT, WRONG, CORRECT]]


def test_pins_after_a_gap_count_from_the_end():
    canvas = Canvas([], [SlotKind.MASKED, PIN, *GAP, PIN, SlotKind.MASKED])
    assert [canvas.find_pinned_indices(count) for count in (4, 9)] == [{1, 2}, {1, 7}]
