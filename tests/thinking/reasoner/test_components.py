"""The parts of a reasoning model, against formulas and against each other."""

import itertools
import math

import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st

from tercet.concepts.backends import numpy_backend, to_numpy, torch_backend
from tercet.inference.steps import run_steps
from tercet.thinking.reasoner.canvas import GAP, Canvas, SlotKind
from tercet.thinking.reasoner.network import ReasonerNetwork, ReasonerShape, RoleLinear
from tercet.thinking.reasoner.sampler import Draft, DraftSampler, Prediction
from tercet.thinking.reasoner.vocabulary import BLANK_TOKEN, Vocabulary, compute_number_features
from tercet.thinking.train.reasoner_objective import corrupt_answer, find_templates

WORDS = ["", "", *map(str, range(8))]
CANVASES = [
    Canvas([(2, 3), (4,)], [SlotKind.MASKED, (5, 6, 7), SlotKind.MASKED]),
    Canvas([(9, 8, 7, 6)] * 7, [(3,), *GAP, (4,), (5,)]),
]
DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]


def build_shape(templates=()):
    return ReasonerShape(
        vocabulary_size=len(WORDS), width=64, layers=2, longest_answer=3, longest_sentence=3, templates=templates
    )


def build_sampler(file, xp, shape, device="cpu"):
    torch.manual_seed(0)
    safetensors.torch.save_file(ReasonerNetwork(torch_backend, shape).state_dict(), file)
    network = ReasonerNetwork(xp, shape).load_weights(file, device)
    features = network.convert_array(compute_number_features(WORDS))
    return DraftSampler(network, network.embed_words(network.words, features))


@pytest.fixture
def sampler(tmp_path):
    return build_sampler(tmp_path / "weights.safetensors", numpy_backend, build_shape())


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("templates", [(), ((2, BLANK_TOKEN), (3,), (4,), (5,))])
def test_backends_agree_and_padding_has_no_effect(tmp_path, templates, device):
    shape = build_shape(templates)
    batched = build_sampler(tmp_path / "a.safetensors", numpy_backend, shape)
    single = build_sampler(tmp_path / "b.safetensors", torch_backend, shape, device)
    expected = np.concat([to_numpy(single.network.plan_slots([canvas], single.word_table)) for canvas in CANVASES])
    np.testing.assert_allclose(batched.network.plan_slots(CANVASES, batched.word_table), expected, atol=1e-4)


def test_role_linear_is_a_dense_matrix_plus_a_kronecker_product():
    linear, x = RoleLinear(torch_backend, build_shape()), torch.randn(5, 64)
    expected = x @ (linear.dense + torch.kron(linear.mixing + 0.7 * torch.eye(2), torch.eye(32)))
    torch.testing.assert_close(linear(x), expected)


def test_a_slot_sees_one_neighbour_per_layer_where_lengths_vary(sampler):
    def plan_first_slot(changed_index):
        slots = [SlotKind.MASKED, *((5,) if index == changed_index else (4,) for index in range(1, 6))]
        return sampler.network.plan_slots([Canvas([(2,)], slots)], sampler.word_table)

    assert not np.allclose(plan_first_slot(2), plan_first_slot(None), atol=1e-5)
    np.testing.assert_allclose(plan_first_slot(3), plan_first_slot(None), atol=1e-5)


def test_sampled_log_probability_equals_the_teacher_forced_one(sampler):
    drafts = [Draft([(2, 3)], [SlotKind.MASKED], 1, np.random.default_rng(seed)) for seed in range(100)]
    predictions = [prediction for [prediction] in sampler.predict_sentences(drafts)]
    assert all(prediction.sentence and BLANK_TOKEN not in prediction.sentence for prediction in predictions)
    ended = [prediction for prediction in predictions if len(prediction.sentence) < 3]
    expected = run_steps(sampler.iter_renoising_steps([Draft([(2, 3)], [p.sentence], 1) for p in ended], 1, 0))
    assert ended and [prediction.log_prob for prediction in ended] == pytest.approx(np.concat(expected), abs=1e-4)


@pytest.mark.parametrize(("empty_probability", "is_closed"), [(0.4, False), (0.6, True)])
def test_a_gap_closes_only_if_the_empty_sentence_outweighs_all_others(sampler, empty_probability, is_closed):
    probabilities = np.array([empty_probability, 1e-9, *[(1 - empty_probability) / 8] * 8])
    table = np.eye(len(WORDS), 32, dtype=np.float32)
    sampler.network.decoder = lambda state, *_: (state, np.tile(np.log(probabilities) @ table, (len(state), 1)))
    [predictions] = DraftSampler(sampler.network, table).predict_sentences([Draft([(2,)], [(3,), *GAP], 9)])
    assert [not prediction.sentence for prediction in predictions] == [is_closed] * 2


def test_the_most_confident_slot_and_all_certain_ones_are_settled():
    def settle(probabilities, remaining_steps):
        draft = Draft([], [SlotKind.MASKED] * len(probabilities), 9)
        draft.settle_slots([Prediction(math.log(p), i, (7,)) for i, p in enumerate(probabilities)], remaining_steps)
        return draft.canvas.open_indices

    assert settle([0.2, 0.6, 0.5], math.inf) == [0, 2]
    assert settle([0.995, 0.6, 0.999], math.inf) == [1]
    assert settle([0.2, 0.6, 0.5], 2) == [0]


@given(st.integers(1, 12), st.booleans(), st.integers(0, 10_000))
def test_settling_the_targets_restores_the_answer(length, has_gap, seed):
    answer = [(index + 2,) for index in range(length)]
    slots, targets = corrupt_answer(answer, has_gap, np.random.default_rng(seed))
    remaining = iter(targets)
    filled = [slot if isinstance(slot, tuple) else next(remaining) for slot in slots]
    if has_gap:
        start = slots.index(SlotKind.GAP_START)
        first, last = filled[start : start + 2]
        filled[start : start + 2] = answer[answer.index(first) : answer.index(last) + 1] if first else []
    assert targets and filled == answer and next(remaining, None) is None


def test_templates_keep_the_tokens_that_all_answers_share():
    assert find_templates([[(2, 3, 4), (5,)], [(2, 6, 4), (5,)]]) == ((2, BLANK_TOKEN, 4), (5,))
    assert find_templates([[(2,)], [(2,), (3,)]]) == ()


@given(st.lists(st.text(min_size=1, max_size=40), max_size=4), st.text(max_size=40))
def test_vocabulary_round_trips_any_sentence(training_sentences, sentence):
    vocabulary = Vocabulary.from_sentences(training_sentences)
    assert vocabulary.decode_sentence(vocabulary.encode_sentence(sentence)) == " ".join(sentence.split())


def test_a_name_is_one_token_at_any_position_and_before_any_particle():
    vocabulary = Vocabulary.from_sentences(["Rome leads to Rome.", "서울에서 서울로 제주도에서 제주도 갑니다."])
    assert {" Rome", " 서울", " 제주도", "에서", "로", " 갑니다"} <= set(vocabulary.words)
    assert [vocabulary.words[token] for token in vocabulary.encode_sentence("부산에서")] == [" 부산", "에서"]


def test_number_features_of_a_sum_and_a_product_follow_from_the_operands():
    for a, b in itertools.product([3, 17], [4, 96]):
        sines, cosines = np.split(compute_number_features([f" {n}" for n in (a, b, a + b, a * b)]), 2, 1)
        phases = cosines + 1j * sines
        np.testing.assert_allclose(phases[0] * phases[1], [*phases[2, :16], *phases[3, 16:]], atol=1e-5)
    assert not compute_number_features([" Rome", ""]).any()
