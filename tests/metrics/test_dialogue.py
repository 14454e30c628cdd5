import math
import random

import pytest
from nltk.translate.bleu_score import corpus_bleu
from nltk.translate.nist_score import corpus_nist

from tercet.metrics.dialogue import score_replies
from tercet.metrics.ngrams import compute_copied_fraction


def generate_sentences(seed, min_length, max_length):
    rng = random.Random(seed)
    return [" ".join(rng.choices("abcde", k=rng.randint(min_length, max_length))) for _ in range(40)]


@pytest.mark.parametrize("max_length", [7, 14])
def test_bleu_and_nist_match_nltk(max_length):
    replies = generate_sentences(0, 5, max_length)
    references = list(zip(generate_sentences(1, 5, 10), generate_sentences(2, 5, 10), strict=True))
    reply_tokens = [reply.split() for reply in replies]
    expected_bleu = corpus_bleu([[first.split(), second.split()] for first, second in references], reply_tokens)
    assert score_replies(replies, references).bleu4 == pytest.approx(expected_bleu)
    # With several references, NLTK uses the best one, and mteval each n-gram's maximum count. With one, they agree.
    expected_nist = corpus_nist([[first.split()] for first, _ in references], reply_tokens, 4)
    assert score_replies(replies, [[first] for first, _ in references]).nist4 == pytest.approx(expected_nist)


def test_scores_match_closed_forms():
    scores = score_replies(["a b a b"], [["a c", "b d e f"]])
    assert scores.nist1 == pytest.approx(2 * math.log2(6) / 4)
    assert scores.bleu2 == pytest.approx(math.sqrt(2 / 4 * 0.5 / 3))  # an order with no match counts half a match
    assert (scores.dist1, scores.dist2, scores.length, scores.entropy1) == pytest.approx((0.5, 2 / 3, 4, math.log(2)))
    assert score_replies(["cats ran home"], [["cat ran home"]]).meteor == pytest.approx(1 - 0.5 / 27)
    assert compute_copied_fraction("Do you like tea? No.", "do YOU like coffee") == 0.5
