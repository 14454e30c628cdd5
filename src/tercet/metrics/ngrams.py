"""Metrics of diversity and copying, based on n-grams."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence

_WORD = re.compile(r"\w+(?:['’]\w+)*")


def list_ngrams(tokens: Sequence[str], n: int) -> list[tuple[str, ...]]:
    return [tuple(tokens[i : i + n]) for i in range(len(tokens) - n + 1)]


def count_ngrams(texts: Iterable[Sequence[str]], n: int) -> Counter[tuple[str, ...]]:
    return Counter(ngram for tokens in texts for ngram in list_ngrams(tokens, n))


def split_words(text: str) -> list[str]:
    """Return the words of `text`, in lower case and without punctuation."""
    return _WORD.findall(text.lower())


def compute_entropy(texts: Iterable[Sequence[str]], n: int) -> float:
    """Return the entropy of the pooled n-grams of `texts`, in nats."""
    counts = count_ngrams(texts, n)
    total = counts.total()
    return sum((count / total * math.log(total / count) for count in counts.values()), 0.0)


def compute_distinct_fraction(texts: Iterable[Sequence[str]], n: int) -> float:
    """Return Dist-n: the number of distinct n-grams divided by the number of all n-grams."""
    counts = count_ngrams(texts, n)
    return len(counts) / max(1, counts.total())


def compute_copied_fraction(text: str, source: str, n: int = 2) -> float:
    """Return the fraction of the word n-grams of `text` that also occur in `source`."""
    ngrams, source_ngrams = list_ngrams(split_words(text), n), set(list_ngrams(split_words(source), n))
    return sum(ngram in source_ngrams for ngram in ngrams) / max(1, len(ngrams))


def is_parroting(reply: str, previous_turn: str) -> bool:
    """Return whether `reply` copies over half of its bigrams from `previous_turn`."""
    return compute_copied_fraction(reply, previous_turn) > 0.5


def compute_repeated_fraction(text: str, n: int = 4) -> float:
    """Return REP-n: the fraction of the word n-grams of `text` that also occur earlier in it."""
    ngrams = list_ngrams(split_words(text), n)
    return (len(ngrams) - len(set(ngrams))) / max(1, len(ngrams))
