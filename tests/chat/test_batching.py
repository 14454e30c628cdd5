"""Pruning, the prefix cache and interleaving change no reply of an int8 chat model."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tercet.chat.model import ChatModel
from tercet.chat.settings import DECODING_METHODS
from tercet.engines import wrap_model

WORDS = ["cat", "the", "hammer", "is", "plums", "yes", "비가", "shed"]
HISTORIES = st.lists(st.lists(st.sampled_from(WORDS), min_size=1, max_size=9).map(" ".join), min_size=1, max_size=4)
SEEDS = st.integers(0, 1000)


@pytest.fixture(scope="module")
def models(build_random_model):
    return wrap_model(build_random_model(), "int8"), wrap_model(build_random_model("llama"), "int8")


@settings(max_examples=40)
@given(HISTORIES, SEEDS, st.sampled_from([0, 0.1, 1]), st.sampled_from([0, 0.3, 5]), st.booleans())
def test_pruning_never_changes_the_reply(models, turns, seed, backward_weight, forward_weight, is_fine_tuned):
    model = ChatModel(*models, 256 if is_fine_tuned else None, "int8", forward_weight, backward_weight)
    options = {"seed": seed, "candidates": 10, "max_tokens": 6, "top_k": 2 + seed % 2 * 300}
    actual, expected = model.reply(turns, **options), model.reply(turns, pruning=False, **options)
    assert actual.text == expected.text and actual.candidates[0] == expected.candidates[0]
    assert all(candidate in expected.candidates for candidate in actual.candidates if candidate.score is not None)
    unscored = [
        sorted(repr(replace(candidate, backward=None, score=None)) for candidate in reply.candidates)
        for reply in (actual, expected)
    ]
    assert unscored[0] == unscored[1]
    scores = model.backward_scores(turns, [candidate.text for candidate in expected.candidates])
    assert [candidate.backward for candidate in expected.candidates] == scores


def test_pruned_candidates_have_no_score_and_rank_after_the_scored_ones(models):
    model = ChatModel(*models, forward_weight=5)
    candidates = model.reply(["the cat"], min_tokens=8, max_tokens=8, repetition_guard=False).candidates
    pruned = [candidate for candidate in candidates if candidate.score is None]
    assert 0 < len(pruned) < len(candidates) and all(candidate.backward is None for candidate in pruned)
    assert candidates[-len(pruned) :] == sorted(pruned, key=lambda candidate: -candidate.forward)


@settings(max_examples=15)
@given(st.lists(st.tuples(HISTORIES, st.sampled_from(DECODING_METHODS), SEEDS), min_size=2, max_size=5), SEEDS)
def test_interleaved_replies_equal_uncached_replies_in_isolation(models, requests, schedule_seed):
    model, expected, generators = ChatModel(*models), [], {}
    for index, (turns, decode, seed) in enumerate(requests):
        options = {"decode": decode, "candidates": 3, "beams": 3, "max_tokens": 2 + seed % 9, "top_k": seed % 7}
        model.engine.clear_prefix_cache()
        expected.append([model.reply(turns, seed=seed, **options)])
        generators[index] = model.iter_reply_steps([turns], [seed], model.parse_reply_options(options))
    rng, actual = np.random.default_rng(schedule_seed), [None] * len(requests)
    while generators:
        index = rng.choice(list(generators))
        if (states := next(generators[index], None)) is None:
            del generators[index]
        else:
            actual[index] = states
    assert actual == expected


@pytest.mark.parametrize("decode", DECODING_METHODS)
def test_next_turn_finds_its_history_and_reply_cached_after_other_conversations(chat_directory, answers, decode):
    model = ChatModel.load(chat_directory, precision="int8")
    replies = [model.reply([question], decode=decode, temperature=0.5).text for question in answers]
    for turns in zip(answers, replies, strict=True):
        prompt, _ = model.layout.build_prompt([*turns, "and then?"], 90)
        expected_length = len(model.layout.build_prompt(turns[:1], 90)[0] + model.layout.encode_contents(turns)[1])
        assert len(model.engine.runner.pool.find_cached_slots(prompt)) == expected_length


@pytest.mark.parametrize("decode", DECODING_METHODS)
def test_closing_a_reply_frees_its_slots(models, decode):
    model = ChatModel(*models)
    reply_settings = model.parse_reply_options({"decode": decode, "min_tokens": 6, "max_tokens": 6})
    for step_count in (1, 3, 7):
        steps = model.iter_reply_steps([["the cat is asleep " * 20]], [0], reply_settings)
        assert list(itertools.islice(steps, step_count))
        steps.close()
        for engine in (model.engine, model.backward_model.engine):
            engine.clear_prefix_cache()
            assert not engine.runner.pool.count_used_slots()
