"""The likeness classifiers, on texts whose origin is known."""

import random

import pytest
from scipy.stats import binomtest

from tercet.errors import InputError
from tercet.metrics.likeness import AuthorshipClassifier, Proportion, measure_discrimination

WORDS = ["tea", "rain", "bus", "late", "work", "film", "soup", "park", "book", "cold", "game", "song"]
KOREAN_WORDS = ["오늘", "학교", "점심", "영화", "친구", "주말", "커피", "버스"]


def sample_texts(seed, count, words=WORDS):
    rng = random.Random(seed)
    return [" ".join(rng.choices(words, k=rng.randint(2, 6))) for _ in range(count)]


@pytest.mark.parametrize(("successes", "count"), [(0, 10), (10, 10), (81, 263), (1, 29)])
def test_interval_matches_scipy(successes, count):
    actual, expected = Proportion.from_fraction(successes / count, count), binomtest(successes, count)
    assert (actual.low, actual.high) == pytest.approx(expected.proportion_ci(method="wilson"), abs=1e-4)


@pytest.mark.parametrize(
    ("words", "apply_style"), [(WORDS, str.capitalize), (WORDS, "{}!!".format), (KOREAN_WORDS, "{}요".format)]
)
def test_style_alone_identifies_a_rare_author(words, apply_style):
    styled = list(map(apply_style, sample_texts(0, 90, words)))
    classifier = AuthorshipClassifier({"rare": styled[:40], "frequent": sample_texts(1, 400, words)})
    assert classifier.measure_attribution(styled[40:], "rare").value > 0.85
    assert classifier.measure_attribution(sample_texts(2, 50, words), "rare").value < 0.15


def test_discriminator_is_at_chance_for_one_distribution_and_detects_a_style():
    real, generated = sample_texts(0, 150), sample_texts(1, 150)
    accuracy = measure_discrimination(real, generated)
    assert accuracy.low < 0.5 < accuracy.high and accuracy.count == 150
    assert measure_discrimination(real, [text + "." for text in generated]).value > 0.95


def test_replies_to_one_history_share_a_fold():
    """With a text in training and its copy in the test fold, the accuracy would be far below chance."""
    texts = sample_texts(0, 50)
    assert measure_discrimination(texts, texts).value == 0.5


def test_empty_texts_are_accepted():
    assert measure_discrimination([""] * 10, ["Hello."] * 10).value == 1


def test_too_few_texts_are_rejected():
    with pytest.raises(InputError, match="at least 5"):
        measure_discrimination(["a"] * 4, ["b"] * 4)
    with pytest.raises(InputError, match="two authors"):
        AuthorshipClassifier({"a": ["text"], "b": []})
