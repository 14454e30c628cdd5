"""The DSTC-7 task 2 metrics of replies against multiple references. NIST and BLEU follow mteval-v14."""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from nltk.translate.meteor_score import meteor_score
from sacrebleu.metrics.bleu import BLEU
from sacrebleu.tokenizers.tokenizer_13a import Tokenizer13a

from tercet.metrics.ngrams import compute_distinct_fraction, compute_entropy, count_ngrams

_ORDERS = range(1, 5)
_BETA = math.log(2) / math.log(1.5) ** 2  # the brevity penalty halves NIST at two thirds of the references' length


@dataclass(frozen=True)
class ReplyScores:
    nist1: float
    nist2: float
    nist3: float
    nist4: float
    bleu1: float
    bleu2: float
    bleu3: float
    bleu4: float
    meteor: float
    entropy1: float
    entropy2: float
    entropy3: float
    entropy4: float
    dist1: float
    dist2: float
    length: float


def score_replies(replies: Sequence[str], references: Sequence[Sequence[str]]) -> ReplyScores:
    """Score `replies`. `references[i]` holds one or more references for `replies[i]`."""
    tokenize = Tokenizer13a()
    reply_tokens = [tokenize(reply.lower()).split() for reply in replies]
    reference_tokens = [[tokenize(reference.lower()).split() for reference in group] for group in references]
    reply_words = [reply.split() for reply in replies]
    return ReplyScores(
        *compute_nist(reply_tokens, reference_tokens),
        *compute_bleu(replies, references),
        sum(
            meteor_score(group, reply, wordnet=_EmptyWordNet())
            for reply, group in zip(reply_tokens, reference_tokens, strict=True)
        )
        / len(replies),
        *(compute_entropy(reply_words, n) for n in _ORDERS),
        *(compute_distinct_fraction(reply_words, n) for n in (1, 2)),
        sum(map(len, reply_words)) / len(replies),
    )  # type: ignore[call-arg]


def compute_bleu(replies: Sequence[str], references: Sequence[Sequence[str]]) -> list[float]:
    """Return BLEU-1 to BLEU-4, from 0 to 1."""
    bleu = BLEU(lowercase=True, force=True).corpus_score(replies, list(itertools.zip_longest(*references)))
    return [
        BLEU.compute_bleu(bleu.counts[:n], bleu.totals[:n], bleu.sys_len, bleu.ref_len, "exp", max_ngram_order=n).score
        / 100
        for n in _ORDERS
    ]


def compute_nist(replies: Sequence[list[str]], references: Sequence[Sequence[list[str]]]) -> list[float]:
    """Return NIST-1 to NIST-4 (Doddington, 2002): matched n-grams, weighted by their surprisal given their prefix."""
    all_references = [reference for group in references for reference in group]
    frequencies = Counter[tuple[str, ...]]({(): sum(map(len, all_references))})
    length_ratio = sum(map(len, replies)) / max(frequencies[()] * len(replies) / len(all_references), 1e-9)
    brevity_penalty = math.exp(-_BETA * math.log(min(length_ratio, 1)) ** 2) if length_ratio else 0.0
    scores, total = [], 0.0
    for n in _ORDERS:
        frequencies.update(count_ngrams(all_references, n))
        information = 0.0
        for reply, group in zip(replies, references, strict=True):
            max_counts = functools.reduce(Counter.__ior__, (count_ngrams([reference], n) for reference in group))
            information += sum(
                count * math.log2(frequencies[ngram[:-1]] / frequencies[ngram])
                for ngram, count in (count_ngrams([reply], n) & max_counts).items()
            )
        total += information / max(1, sum(max(0, len(reply) - n + 1) for reply in replies))
        scores.append(total * brevity_penalty)
    return scores


class _EmptyWordNet:
    """Replaces WordNet, which needs a separate download and covers only English."""

    def synsets(self, word: str) -> list[str]:
        return []
