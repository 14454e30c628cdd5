"""Scoring word vectors on analogies and on human-rated word pairs, by gensim's conventions."""

from dataclasses import dataclass

import numpy as np

from tercet.corpus.files import list_files
from tercet.metrics.correlation import compute_pearson, compute_spearman
from tercet.storage import PathLike
from tercet.words.evaluation_files import fold_case, read_analogies, read_pairs
from tercet.words.search import find_nearest, normalize_rows
from tercet.words.settings import DEFAULT_RESTRICT, check_positive
from tercet.words.vectors import WordVectors

_CANDIDATE_COUNT = 5  # neighbours searched for one that is not a case variant of the question's words, as in gensim


@dataclass(frozen=True)
class Section:
    name: str
    correct: int
    answered: int  # questions whose four words are all known
    questions: int


@dataclass(frozen=True)
class AnalogyScore:
    accuracy: float | None  # over the questions answered
    coverage: float
    sections: list[Section]


@dataclass(frozen=True)
class PairScore:
    spearman: float | None  # over the pairs with both words known
    pearson: float | None
    coverage: float
    pairs: int


def evaluate_analogies(
    vectors: WordVectors, file: PathLike, restrict: int = DEFAULT_RESTRICT, encoding: str = "utf-8"
) -> AnalogyScore:
    """Score the lines `a b c d` of `file`, by `: section`. Only the `restrict` most frequent words are used."""
    sections, index = read_analogies(list_files(file)[0], encoding), _build_folded_index(vectors, restrict)
    table, norms = vectors.vectors[:restrict], vectors.record.norms[:restrict]
    first_variant = np.array([index[fold_case(word)] for word in vectors.words[:restrict]])
    section_scores = []
    for name, questions in sections.items():
        rows = np.array([[index[w] for w in q] for q in questions if all(w in index for w in q)], int).reshape(-1, 4)
        a, b, c = (normalize_rows(table[rows[:, column]]) for column in range(3))
        neighbour_rows = first_variant[find_nearest(table, norms, b - a + c, _CANDIDATE_COUNT + 3)[0]]
        is_allowed = (neighbour_rows[:, :, None] != rows[:, None, :3]).all(2)
        answers = neighbour_rows[np.arange(len(rows)), is_allowed.argmax(1)]
        section_scores.append(
            Section(name, int(((answers == rows[:, 3]) & is_allowed.any(1)).sum()), len(rows), len(questions))
        )
    answered = sum(section.answered for section in section_scores)
    accuracy = sum(section.correct for section in section_scores) / answered if answered else None
    return AnalogyScore(accuracy, answered / sum(section.questions for section in section_scores), section_scores)


def evaluate_pairs(
    vectors: WordVectors, file: PathLike, restrict: int = DEFAULT_RESTRICT, encoding: str = "utf-8"
) -> PairScore:
    """Correlate cosines with the ratings in `file`, whose lines have two words and a rating."""
    pairs, index = read_pairs(list_files(file)[0], encoding), _build_folded_index(vectors, restrict)
    known_pairs = [(index[a], index[b], rating) for a, b, rating in pairs if a in index and b in index]
    first, second = (
        normalize_rows(vectors.vectors[[a for a, _, _ in known_pairs]]),
        normalize_rows(vectors.vectors[[b for _, b, _ in known_pairs]]),
    )
    cosines, ratings = (first * second).sum(1), np.array([rating for _, _, rating in known_pairs])
    return PairScore(
        compute_spearman(ratings, cosines), compute_pearson(ratings, cosines), len(known_pairs) / len(pairs), len(pairs)
    )


def _build_folded_index(vectors: WordVectors, restrict: int) -> dict[str, int]:
    """Map each upper-cased word to the row of its most frequent variant."""
    check_positive(restrict=restrict)
    return {fold_case(word): row for row, word in reversed(list(enumerate(vectors.words[:restrict])))}
