"""Classifiers on character n-grams that measure how much generated texts resemble an author's."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from tercet.errors import InputError, report_missing_dependency
from tercet.metrics.intervals import compute_wilson_interval

FOLD_COUNT = 5

_MAX_TEXT_CHARACTERS = 400
_START, _END = "\x02", "\x03"  # so that n-grams show how a text starts and ends


@dataclass(frozen=True)
class Proportion:
    """A fraction of `count` samples, with its 95% Wilson interval."""

    value: float
    low: float
    high: float
    count: int

    @classmethod
    def from_fraction(cls, fraction: float, count: int) -> Self:
        low, high = compute_wilson_interval(fraction * count, count)
        return cls(round(fraction, 4), round(low, 4), round(high, 4), count)

    def __str__(self) -> str:
        return f"{self.value:.0%} ({self.low:.0%} to {self.high:.0%})"


class AuthorshipClassifier[Author: Hashable]:
    """Each author has the same prior, however many texts they have."""

    def __init__(self, texts_by_author: Mapping[Author, Sequence[str]]) -> None:
        if len(texts_by_author) < 2 or not all(texts_by_author.values()):
            raise InputError("texts_by_author must have at least two authors, each with a text.")
        self.authors = list(texts_by_author)
        texts = [text for group in texts_by_author.values() for text in group]
        labels = np.repeat(range(len(self.authors)), list(map(len, texts_by_author.values())))
        self._pipeline = _create_pipeline().fit(texts, labels)

    def predict_authors(self, texts: Sequence[str]) -> list[Author]:
        return [self.authors[label] for label in self._pipeline.predict(texts)]

    def measure_attribution(self, texts: Sequence[str], author: Author) -> Proportion:
        """Return the fraction of `texts` that are attributed to `author`."""
        return Proportion.from_fraction(self.predict_authors(texts).count(author) / len(texts), len(texts))


def measure_discrimination(real: Sequence[str], generated: Sequence[str], seed: int = 0) -> Proportion:
    """Return the cross-validated accuracy of telling `generated` from `real` texts. Chance is 0.5.

    `real[i]` and `generated[i]` answer the same history, and share a fold: otherwise the topic of one would predict
    the wrong label for the other. The interval counts pairs, since the two predictions are not independent.
    """
    if len(real) != len(generated) or len(real) < FOLD_COUNT:
        raise InputError(
            f"real and generated must have one length, at least {FOLD_COUNT}, not {len(real)} and {len(generated)}."
        )
    pipeline = _create_pipeline()
    from sklearn.model_selection import GroupKFold, cross_val_predict

    labels, groups = np.repeat([0, 1], len(real)), np.tile(range(len(real)), 2)
    folds = GroupKFold(FOLD_COUNT, shuffle=True, random_state=seed)
    predictions = cross_val_predict(pipeline, [*real, *generated], labels, groups=groups, cv=folds)
    return Proportion.from_fraction(float(np.mean(predictions == labels)), len(real))


def _create_pipeline() -> Any:
    with report_missing_dependency():
        from sklearn.feature_extraction.text import TfidfVectorizer
        from sklearn.linear_model import LogisticRegression
        from sklearn.pipeline import make_pipeline

    return make_pipeline(
        TfidfVectorizer(analyzer="char", ngram_range=(1, 4), preprocessor=_mark_boundaries, sublinear_tf=True),
        LogisticRegression(alpha=0.1, class_weight="balanced", solver="newton-cg", tol=1e-3),
    )


def _mark_boundaries(text: str) -> str:
    """Replaces scikit-learn's preprocessor, so that case is preserved."""
    return _START + text[:_MAX_TEXT_CHARACTERS] + _END
