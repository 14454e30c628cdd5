import math

import numpy as np
import pytest
import torch

from tercet.concepts.evaluation.context_scorer import ContextScorer
from tercet.metrics import vectors
from tercet.metrics.ngrams import compute_copied_fraction, compute_repeated_fraction
from tercet.metrics.texts import compute_rouge_l


def test_rouge_l_matches_published_examples_and_supports_korean():
    reference = "police killed the gunman"
    assert compute_rouge_l("police kill the gunman", reference) == 0.75
    assert compute_rouge_l("the gunman kill police", reference) == 0.5
    assert compute_rouge_l("오늘 비가 와요", "오늘 눈이 와요") == pytest.approx(2 / 3)
    assert compute_rouge_l("", "") == 0


def test_overlap_and_repetition_are_fractions_of_word_ngrams():
    """The LCM reference code pools character n-grams, and its repetition is total/unique − 1, which is unbounded."""
    assert compute_repeated_fraction("a b c d a b c d") == 1 / 5
    assert compute_repeated_fraction("go " * 103) == 0.99
    assert compute_repeated_fraction("banana bandana cabana savanna havana") == 0
    assert compute_copied_fraction("the cat sat on the mat", "so the cat sat down", 3) == 1 / 4


def test_vector_metrics_match_closed_forms():
    targets, predicted = np.array([[1.0, 0], [0, 1], [-1, 0]]), np.array([[1.0, 0], [0, -1], [-1, 1]])
    assert vectors.compute_mean_distance(predicted, targets) == 1
    assert vectors.compute_contrastive_accuracy(predicted, targets, ~np.eye(3, dtype=bool)) == 3 / 6
    ratio = vectors.compute_paraphrasing_ratio(predicted[:1], np.array([[1.0, 1]]), [targets])
    assert ratio == pytest.approx(math.sqrt(2))
    assert vectors.compute_retrieval_accuracy(targets[[0, 2, 2]], targets) == pytest.approx(2 / 3)


def test_contrastive_accuracy_of_random_vectors_is_one_half():
    predicted, targets = np.random.default_rng(0).standard_normal((2, 600, 16))
    accuracy = vectors.compute_contrastive_accuracy(predicted, targets, ~np.eye(600, dtype=bool))
    assert accuracy == pytest.approx(0.5, abs=0.03)


@torch.no_grad()
def test_mutual_information_is_log_probability_gain_per_token(build_random_model):
    model = build_random_model()

    def compute_total_loss(prompt, text):
        prompt_tokens, target_tokens = model.encode_texts([prompt, text])
        ids = torch.tensor([[model.eos_token, *prompt_tokens, *target_tokens]])
        labels = ids.masked_fill(torch.arange(ids.shape[1]) <= len(prompt_tokens), -100)
        return model.network(ids, labels=labels).loss.item() * len(target_tokens), len(target_tokens)

    conditional_loss, token_count = compute_total_loss("where is the hammer?", " in the shed.")
    unconditional_loss, _ = compute_total_loss("", "in the shed.")
    score = ContextScorer(model, "float32").score_sentences([["where is the hammer?"]], ["in the shed."])
    assert score.mutual_information == pytest.approx((unconditional_loss - conditional_loss) / token_count, abs=1e-4)
    assert score.loss == pytest.approx(conditional_loss / token_count, abs=1e-4)
