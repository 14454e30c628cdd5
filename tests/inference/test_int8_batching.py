"""Results of the int8 engine are bit-identical however sequences are batched, chunked, shared and cached."""

import concurrent.futures

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tercet.engines import create_engine
from tercet.inference.examples import Example
from tercet.inference.int8.engine import Int8Engine
from tercet.inference.int8.runner import STEP_TOKENS

SEEDS = st.integers(0, 2**32 - 1)


@pytest.fixture(scope="module", params=["gpt2", "llama"])
def network(request, build_random_model):
    return create_engine(build_random_model(request.param), "int8").network


def compute_logits_alone(network, tokens):
    return Int8Engine(network).prefill_batch([tokens]).logits[0]


def sample_prompt(rng, earlier_sequences):
    """Return a prefix of an earlier sequence, followed by new tokens."""
    base = earlier_sequences[rng.integers(len(earlier_sequences))]
    return base[: rng.integers(len(base) + 1)][:200] + rng.integers(300, size=rng.choice([1, 5, 150])).tolist()


def record_pass_sizes(engine, monkeypatch):
    """Return a list that receives the token count of each forward pass."""
    pass_sizes, compute_residuals = [], engine.runner.compute_residuals

    def compute_and_record(chunks, *arguments):
        pass_sizes.append(sum(map(len, chunks)))
        return compute_residuals(chunks, *arguments)

    monkeypatch.setattr(engine.runner, "compute_residuals", compute_and_record)
    return pass_sizes


@settings(max_examples=12)
@given(SEEDS, st.sampled_from([40, 300, 100_000]))
def test_logits_do_not_depend_on_other_batches_or_on_the_cache(network, seed, max_idle_slots):
    engine, rng, history, batches = Int8Engine(network), np.random.default_rng(seed), [[1]], []
    engine.runner.pool.max_idle_slots = max_idle_slots
    for _ in range(30):
        action = rng.choice(["start", "append", "append", "read", "drop"]) if batches else "start"
        if action == "start":
            prompts = [sample_prompt(rng, history)]
            prompts += [sample_prompt(rng, prompts) for _ in range(rng.integers(3))]
            batches.append((engine.prefill_batch(prompts), prompts))
            next(batches[-1][0].iter_prefill_steps(), None)
            history += prompts
            continue
        batch, sequences = batches.pop(rng.integers(len(batches)))
        if action == "append":
            parents = rng.integers(len(sequences), size=rng.integers(1, 5)).tolist()
            tokens = rng.integers(2, size=len(parents)).tolist()
            batch.append_tokens(parents, tokens)
            sequences = [[*sequences[parent], token] for parent, token in zip(parents, tokens, strict=True)]
            history += sequences
        elif action == "read":
            np.testing.assert_array_equal(batch.logits, [compute_logits_alone(network, s) for s in sequences])
            batch.cache_continuation(0, rng.integers(2, size=3).tolist())
        if action != "drop":
            batches.append((batch, sequences))
    batches = batch = None
    engine.clear_prefix_cache()
    assert not engine.runner.pool.count_used_slots()


def test_residual_offsets_affect_neither_other_batches_nor_the_cache(network):
    engine, prompt = Int8Engine(network), [5, 6, 7]
    offsets = np.random.default_rng(0).normal(size=(len(network.blocks), 1, 128)).astype(np.float32)
    expected = Int8Engine(network).prefill_batch([prompt], offsets).logits
    plain_batch, offset_batch = engine.prefill_batch([[8, 9]]), engine.prefill_batch([prompt], offsets)
    np.testing.assert_array_equal(offset_batch.logits, expected)
    np.testing.assert_array_equal(plain_batch.logits[0], compute_logits_alone(network, [8, 9]))
    offset_batch.append_tokens([0], [8])
    offset_batch.cache_continuation(0, [8])
    longer_prompt = [*prompt, 8, 9]
    np.testing.assert_array_equal(
        engine.prefill_batch([longer_prompt]).logits[0], compute_logits_alone(network, longer_prompt)
    )
    assert not np.allclose(expected[0], compute_logits_alone(network, prompt), atol=0.1)


def test_pending_tokens_share_a_pass_that_omits_long_prefills_and_abandoned_batches(network, monkeypatch):
    engine = Int8Engine(network)
    batches = [engine.prefill_batch([[token]]) for token in range(4)]
    for batch in batches:
        batch.append_tokens([0, 0], [9, 9])
    assert all(batch.logits.shape[0] == 2 for batch in batches)
    for batch in batches:
        batch.append_tokens([1], [9])
    long_batch, pass_sizes = engine.prefill_batch([[7] * 300]), record_pass_sizes(engine, monkeypatch)
    del batches[0]
    assert all(batch.logits.shape[0] == 1 for batch in batches) and pass_sizes == [3]
    assert len(list(long_batch.iter_prefill_steps())) == 300 // STEP_TOKENS and max(pass_sizes) == STEP_TOKENS


def test_invalid_batch_fails_alone(network):
    engine = Int8Engine(network)
    invalid_batch, batch = engine.prefill_batch([[10**6]]), engine.prefill_batch([[3, 4]])
    np.testing.assert_array_equal(batch.logits[0], compute_logits_alone(network, [3, 4]))
    with pytest.raises(IndexError):
        invalid_batch.append_tokens([0], [1])


def test_threads_share_an_engine(network):
    def decode_greedily(engine, token):
        batch = engine.prefill_batch([[1, 2, 3] + [token] * 40])
        for _ in range(15):
            batch.append_tokens([0], batch.logits.argmax(1).tolist())
        return batch.logits.tolist(), engine.compute_log_probs([Example.from_continuation([1, 2], [token] * 9)])

    shared_engine = Int8Engine(network)
    with concurrent.futures.ThreadPoolExecutor(8) as executor:
        actual = list(executor.map(lambda token: decode_greedily(shared_engine, token), range(16)))
    assert actual == [decode_greedily(Int8Engine(network), token) for token in range(16)]


@settings(max_examples=12)
@given(SEEDS, st.booleans())
def test_scores_do_not_depend_on_other_examples_or_on_checkpoints(network, seed, is_high_precision):
    engine, rng, sequences = Int8Engine(network), np.random.default_rng(seed), [[1]]
    for _ in range(8):
        sequences.append(sample_prompt(rng, sequences))
    examples = [
        Example(
            tokens, ((np.arange(len(tokens)) >= rng.integers(len(tokens))) & (rng.random(len(tokens)) < 0.8)).tolist()
        )
        for tokens in sequences
    ]
    expected = [engine.compute_token_log_probs([example], 1 + is_high_precision)[0].tolist() for example in examples]
    assert list(map(len, expected)) == [sum(example.is_scored[1:]) for example in examples]
    steps = engine.iter_scoring_steps(examples, is_high_precision, lambda index, partial_sum: False)
    assert {index: values.tolist() for step in steps for index, values in step.items()} == dict(enumerate(expected))
    assert not engine.runner.pool.count_used_slots()


def test_scoring_computes_a_shared_context_once_and_skips_pruned_tokens(network, monkeypatch):
    engine = Int8Engine(network)
    pass_sizes = record_pass_sizes(engine, monkeypatch)
    examples = [Example.from_continuation([1] * 51, [token] * 8) for token in range(4)]
    steps = engine.iter_scoring_steps(examples, False, lambda index, total: index == 1 or (index == 2 and total < 0))
    assert [index for step in steps for index in step] == [0, 3]
    assert sum(pass_sizes) == 50 + 8 + 0 + 4 + 8
