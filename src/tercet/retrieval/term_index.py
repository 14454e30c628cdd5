"""The first stage of a search: an inverted index in which a query's term also matches similar terms.

A passage's score is the IDF-weighted mean, over the query's terms, of the highest similarity to a term of the passage.
This is ColBERT's MaxSim (Khattab and Zaharia, 2020), on static word vectors.
"""

import bisect
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from tercet.retrieval.embedding import Embedder, normalize_rows

_NEIGHBOUR_COUNT = 200  # similar terms per term of the query
_MAX_QUERY_TERMS = 12  # the rarest are kept
_STEM_SIMILARITY = 0.7  # of two terms with the same stem
_CENTER_SMOOTHING = 50  # zero vectors in the mean, so that a tiny vocabulary is not centred to zero


@dataclass(frozen=True)
class TermIndex:
    terms: list[str]  # sorted
    offsets: np.ndarray  # [terms + 1], into `postings`
    postings: np.ndarray  # the indices of the passages that contain each term
    vectors: np.ndarray  # [terms, dimension]: centred, with unit length. Without an embedder, the dimension is 0
    center: np.ndarray  # [dimension]

    @classmethod
    def from_passages(cls, passage_terms: Sequence[Sequence[str]], embedder: Embedder | None) -> Self:
        terms = sorted(set(itertools.chain.from_iterable(passage_terms)))
        index_by_term = {term: index for index, term in enumerate(terms)}
        term_indices = np.array([index_by_term[term] for row in passage_terms for term in row], np.int32)
        passage_indices = np.repeat(np.arange(len(passage_terms), dtype=np.int32), list(map(len, passage_terms)))
        offsets = np.concatenate([[0], np.bincount(term_indices, minlength=len(terms)).cumsum()])
        vectors = embedder.embed_terms(terms) if embedder else np.zeros((len(terms), 0), np.float32)
        center = vectors.sum(0) / (len(terms) + _CENTER_SMOOTHING)
        postings = passage_indices[np.argsort(term_indices, stable=True)]
        return cls(terms, offsets, postings, normalize_rows(vectors - center), center)

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, np.ndarray]) -> Self:
        terms = tensors["terms"].tobytes().decode().split()
        return cls(terms, *(tensors[f"terms.{name}"] for name in ("offsets", "postings", "vectors", "center")))

    def get_tensors(self) -> dict[str, np.ndarray]:
        arrays = {f"terms.{name}": values for name, values in vars(self).items() if name != "terms"}
        return arrays | {"terms": np.frombuffer(" ".join(self.terms).encode(), np.uint8)}

    def score_passages(self, query_terms: Sequence[str], passage_count: int, embedder: Embedder | None) -> np.ndarray:
        """Return a score from 0 to 1 for each passage."""
        scores, total_weight = np.zeros(passage_count, np.float32), 1e-9
        query_terms = sorted(query_terms, key=self._count_passages)[:_MAX_QUERY_TERMS]
        for similarities in self._compute_similarities(query_terms, embedder):
            neighbours = np.flatnonzero(similarities > 0)
            if len(neighbours) > _NEIGHBOUR_COUNT:
                neighbours = neighbours[np.argpartition(-similarities[neighbours], _NEIGHBOUR_COUNT)[:_NEIGHBOUR_COUNT]]
            best = np.zeros(passage_count, np.float32)
            for index in neighbours[np.argsort(similarities[neighbours])].tolist():  # so the most similar is last
                best[self.postings[self.offsets[index] : self.offsets[index + 1]]] = similarities[index]
            frequency = float((best[best > 0.5] ** 3).sum())  # a soft count of the passages that contain the term
            weight = float(np.log1p(passage_count / (frequency + 3)))
            scores += weight * best
            total_weight += weight
        return scores / total_weight

    def _compute_similarities(self, query_terms: Sequence[str], embedder: Embedder | None) -> np.ndarray:
        """Return an array of shape [query terms, terms]."""
        similarities = np.zeros((len(query_terms), len(self.terms)), np.float32)
        if embedder:
            similarities = (self.vectors @ normalize_rows(embedder.embed_terms(query_terms) - self.center).T).T.copy()
        for row, term in zip(similarities, query_terms, strict=True):
            stem_length = 2 if "가" <= term[0] <= "힣" else 5
            if len(term) >= stem_length and (stem_length == 2 or not embedder):
                inflections = row[self._find_range(term[:stem_length], "\U0010ffff")]
                np.maximum(inflections, _STEM_SIMILARITY, out=inflections)
            row[self._find_range(term)] = 1
        return similarities

    def compute_rarity(self, term: str, passage_count: int) -> float:
        """Return the IDF of `term` over its maximum, from 0 to 1."""
        return max(0.0, 1 - math.log1p(self._count_passages(term)) / math.log(passage_count + 2))

    def _count_passages(self, term: str) -> int:
        indices = self._find_range(term)
        return int(self.offsets[indices.stop] - self.offsets[indices.start])

    def _find_range(self, prefix: str, last_suffix: str = "") -> slice:
        """Return the indices of the terms from `prefix` to `prefix + last_suffix`, inclusive."""
        return slice(bisect.bisect_left(self.terms, prefix), bisect.bisect_right(self.terms, prefix + last_suffix))
