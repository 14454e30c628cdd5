from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tercet.inference.decoding import (
    DecodingConstraints,
    Penalties,
    SamplingOptions,
    find_repeating_tokens,
    run_beam_search,
    sample_hypotheses,
)
from tercet.inference.top_tokens import TokenQuery, reduce_logits
from tercet.lm.sequences import reduce_device_logits
from tercet.lm.torch_engine import TorchEngine

PROMPTS = [[5, 9, 200, 31, 0], [7, 0], [300, 12, 44, 45, 46, 47, 48, 0]]
ARCHITECTURES = {
    "gpt2": {},
    "llama": {},
    "gemma2": {"final_logit_softcapping": 2.0},
    "granite": {"logits_scaling": 3.0},
}


@torch.no_grad()
def compute_plain_log_probs(model, tokens):
    return model.network(torch.tensor([tokens])).logits[0].log_softmax(-1)


@pytest.mark.parametrize("beam_count", [1, 4])
@pytest.mark.parametrize("family", ARCHITECTURES)
def test_greedy_and_beam_search_match_transformers(build_random_model, family, beam_count):
    model = build_random_model(family, **ARCHITECTURES[family])
    stop_token = compute_plain_log_probs(model, PROMPTS[0])[-1].topk(3).indices[2].item()  # so that a beam ends early
    batch, constraints = TorchEngine(model).prefill_batch(PROMPTS), DecodingConstraints(stop_token, 2, 12)
    if beam_count == 1:
        hypotheses = sample_hypotheses(batch, constraints, SamplingOptions(top_k=1), [0] * 3)
    else:
        hypotheses = [beams[0] for beams in run_beam_search(batch, constraints, beam_count)]
    options = {"num_beams": beam_count, "min_new_tokens": 2, "max_new_tokens": 12, "eos_token_id": stop_token}
    for prompt, hypothesis in zip(PROMPTS, hypotheses, strict=True):
        input_ids = torch.tensor([prompt])
        output = model.network.generate(input_ids, attention_mask=torch.ones_like(input_ids), **options)
        expected = output[0, len(prompt) :]
        assert hypothesis.tokens + [stop_token] * hypothesis.has_stop_token == expected.tolist()
        log_probs = compute_plain_log_probs(model, prompt + expected.tolist())[len(prompt) - 1 : -1]
        assert hypothesis.log_prob == pytest.approx(log_probs.gather(1, expected[:, None]).sum().item(), abs=1e-3)


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        (SamplingOptions(), [0.1, 0.4, 0.2, 0.3]),
        (SamplingOptions(top_k=2), [0, 0.4, 0, 0.3]),
        (SamplingOptions(top_p=0.8), [0, 0.4, 0.2, 0.3]),
        (SamplingOptions(temperature=0.5), [0.01, 0.16, 0.04, 0.09]),
    ],
)
def test_samples_follow_truncated_distribution(options, weights):
    batch = SimpleNamespace(logits=np.log(np.float32([[0.1, 0.4, 0.2, 0.3]])))
    hypotheses = sample_hypotheses(batch, DecodingConstraints(-1, 0, 1), options, [0], samples_per_prompt=20_000)
    frequencies = np.bincount([hypothesis.tokens[0] for hypothesis in hypotheses], minlength=4) / len(hypotheses)
    np.testing.assert_allclose(frequencies, np.array(weights) / sum(weights), atol=0.012)


@pytest.mark.parametrize("top_k", [0, 10, 300])
@pytest.mark.parametrize("top_p", [0.3, 0.95, 1.0])
def test_samples_invert_the_sorted_distribution_at_the_seeds_quantiles(top_k, top_p):
    logits = (np.random.default_rng(0).normal(size=(2, 40_000)) * [[5], [2]]).astype(np.float32)
    banned_tokens, seeds, original_logits = logits.argmax(1), [3, 4], logits.copy()
    constraints = DecodingConstraints(-1, 0, 1, lambda index, tokens: [banned_tokens[index]])
    hypotheses = sample_hypotheses(
        SimpleNamespace(logits=logits), constraints, SamplingOptions(top_k, top_p, 0.8), seeds, 30
    )
    for index, log_probs in enumerate(torch.tensor(logits).double().log_softmax(-1)):
        values, tokens = (tensor[1:][: top_k or None] for tensor in log_probs.sort(descending=True))
        probabilities = (values / 0.8).softmax(0)
        cumulative = probabilities[probabilities.cumsum(0) - probabilities < top_p].cumsum(0)
        ranks = np.searchsorted((cumulative / cumulative[-1]).numpy(), np.random.default_rng(seeds[index]).random(30))
        samples = hypotheses[30 * index :][:30]
        assert [sample.tokens[0] for sample in samples] == tokens[ranks].tolist()
        np.testing.assert_allclose([sample.log_prob for sample in samples], values[ranks], atol=1e-4)
    np.testing.assert_array_equal(logits, original_logits)


@pytest.mark.parametrize("k", [1, 10, 10**6])
def test_numpy_and_torch_reduce_logits_alike(k):
    logits = torch.randperm(9000, generator=torch.Generator().manual_seed(0)).view(3, -1) / 500
    query = TokenQuery(
        [2, 0], [[logits[2].argmax().item()], []], k, 0.7, [{5: -30.0, 6: 1.0}, {logits[0].argmax().item(): 0.3001}]
    )
    actual, expected = reduce_logits(logits.numpy(), query), reduce_device_logits(logits, query)
    np.testing.assert_array_equal(actual.tokens, expected.tokens)
    np.testing.assert_allclose(actual.log_probs, expected.log_probs, atol=1e-5)
    np.testing.assert_allclose(actual.total_weights, expected.total_weights, rtol=1e-5)


@given(st.integers(1, 5000), st.integers(1, 300))
def test_top_k_and_log_softmax_match_torch(vocabulary_size, k):
    scores = torch.randperm(3 * vocabulary_size, generator=torch.Generator().manual_seed(k)).float().view(3, -1)
    actual = reduce_logits(scores.numpy() / 128, TokenQuery(range(3), [[]] * 3, k))
    expected = (scores.double() / 128).log_softmax(-1).topk(min(k, vocabulary_size))
    np.testing.assert_array_equal(actual.tokens, expected.indices)
    np.testing.assert_allclose(actual.log_probs, expected.values, atol=2e-5)


@pytest.mark.parametrize("options", [SamplingOptions(1), SamplingOptions(10), SamplingOptions(temperature=1e-300)])
def test_only_allowed_token_is_sampled(options):
    batch = SimpleNamespace(logits=np.float32([[3, -np.inf, 2, -50]]))
    hypotheses = sample_hypotheses(batch, DecodingConstraints(0, 1, 1, lambda *_: [2]), options, [0], 20)
    assert [hypothesis.tokens for hypothesis in hypotheses] == [[3]] * 20


@pytest.mark.parametrize("beam_count", [1, 4])
@pytest.mark.parametrize(("frequency", "presence"), [(1.5, 0), (0, 2), (-0.4, -0.7), (-1, 1.5)])
def test_penalties_match_transformers_with_openais_formula(build_random_model, frequency, presence, beam_count):
    model, prompt = build_random_model(), PROMPTS[2]
    input_ids = torch.tensor([prompt])
    options = {"num_beams": beam_count, "min_new_tokens": 24, "max_new_tokens": 24, "eos_token_id": 0}
    options["attention_mask"] = torch.ones_like(input_ids)

    def apply_penalties(sequences, scores):
        counts = torch.nn.functional.one_hot(sequences[:, len(prompt) :], scores.shape[1]).sum(1)
        return scores - counts * frequency - (counts > 0) * presence

    expected = model.network.generate(input_ids, logits_processor=[apply_penalties], **options)[0].tolist()
    assert expected != model.network.generate(input_ids, **options)[0].tolist()
    batch = TorchEngine(model).prefill_batch([prompt])
    constraints = DecodingConstraints(0, 24, 24, penalties=Penalties(frequency, presence))
    if beam_count == 1:
        [hypothesis] = sample_hypotheses(batch, constraints, SamplingOptions(top_k=1), [0])
    else:
        [[hypothesis, *_]] = run_beam_search(batch, constraints, beam_count)
    assert prompt + hypothesis.tokens == expected
    log_probs = compute_plain_log_probs(model, expected)[len(prompt) - 1 : -1]
    assert hypothesis.log_prob == pytest.approx(log_probs[range(24), hypothesis.tokens].sum().item(), abs=1e-3)


@pytest.mark.parametrize("top_k", [0, 2])
def test_penalties_apply_before_temperature_and_truncation(top_k):
    logits, penalties = np.float32([[0, 3, 1, 2]]), Penalties(1.0, 0.5, earlier_tokens=[[1, 3, 1]])
    constraints, options = DecodingConstraints(-1, 0, 1, penalties=penalties), SamplingOptions(top_k, 1.0, 0.5)
    hypotheses = sample_hypotheses(SimpleNamespace(logits=logits), constraints, options, [0], 20_000)
    frequencies = np.bincount([hypothesis.tokens[0] for hypothesis in hypotheses], minlength=4) / len(hypotheses)
    weights = np.exp(np.array([0, 0.5, 1, 0.5]) / 0.5) * ([0, 1, 1, 0] if top_k else 1)
    np.testing.assert_allclose(frequencies, weights / weights.sum(), atol=0.012)


def test_repeating_tokens_complete_an_earlier_ngram():
    assert find_repeating_tokens([1, 2, 3, 1, 2, 4, 1, 2], 3) == [3, 4]
    assert find_repeating_tokens([1], 3) == []
