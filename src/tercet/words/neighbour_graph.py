"""Every word's nearest neighbours: exact in a small vocabulary, and through a FAISS index in a large one."""

import itertools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, cast

import msgspec
import numpy as np

from tercet.corpus.files import write_compressed_file
from tercet.errors import InputError, SettingError, report_missing_dependency
from tercet.progress import logger, track_progress
from tercet.words.search import find_nearest, normalize_rows
from tercet.words.settings import check_positive

_MAX_EXACT_WORDS = 50_000
_BATCH_QUERIES = 1 << 14
_SAMPLE_QUERIES = 1000  # for tuning, and as many others for the reported recall
_TRAINING_ROWS_PER_LIST = 64
_TOLERANCE = 1e-6  # within which two cosines are tied
_STANDARD_ERRORS = 2  # by which the tuning sample must exceed the requested recall

Search = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]  # from query rows to neighbours' rows and cosines


class NeighbourGraph(NamedTuple):
    indices: np.ndarray  # [words, top]: rows of the model, nearest first, without the word itself
    similarities: np.ndarray  # [words, top]
    recall: float  # the fraction of the exact neighbours that were found, estimated on a sample of words


def build_neighbour_graph(vectors: np.ndarray, norms: np.ndarray, top: int, recall: float) -> NeighbourGraph:
    check_positive(top=top)
    if not 0 < recall <= 1:
        raise SettingError(f"--recall must be above 0 and at most 1, not {recall}.", "recall")
    if (word_count := len(vectors)) < 2:
        raise InputError("Neighbours need a vocabulary of at least two words.")
    top = min(top, word_count - 1)

    def search_exactly(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return _drop_queries(rows, *find_nearest(vectors, norms, vectors[rows], top + 1))

    if word_count > _MAX_EXACT_WORDS and recall < 1:
        sample_rows = np.random.default_rng(0).choice(word_count, min(2 * _SAMPLE_QUERIES, word_count), replace=False)
        tuning_rows, test_rows = np.array_split(sample_rows, 2)
        tuning_cosines, test_cosines = np.array_split(search_exactly(sample_rows)[1], 2)
        index = _ApproximateIndex(normalize_rows(vectors), top)
        if index.tune_search(tuning_rows, tuning_cosines, recall):
            indices, cosines = _search_all(index.search_rows, index.query_order, top)
            if len(incomplete_rows := np.flatnonzero((indices < 0).any(1))):  # their lists had too few words
                indices[incomplete_rows], cosines[incomplete_rows] = search_exactly(incomplete_rows)
            return NeighbourGraph(indices, cosines, float(_compute_recalls(cosines[test_rows], test_cosines).mean()))
        logger.warning(f"The index does not reach a recall of {recall} on these vectors, so the search is exact.")
    return NeighbourGraph(*_search_all(search_exactly, np.arange(word_count), top), 1.0)


def write_neighbour_graph(path: Path, words: Sequence[str], graph: NeighbourGraph, force: bool) -> None:
    """Write JSON Lines of `word`, `neighbours` and `similarities`."""
    with write_compressed_file(path, force) as stream:
        for word, rows, cosines in zip(words, graph.indices, graph.similarities, strict=True):
            neighbours, similarities = [words[row] for row in rows.tolist()], cosines.astype(float).round(6).tolist()
            stream.write(msgspec.json.encode({"word": word, "neighbours": neighbours, "similarities": similarities}))
            stream.write(b"\n")


class _ApproximateIndex:
    """An inverted file of 4-bit product codes, whose best candidates are re-ranked by their exact cosines."""

    def __init__(self, unit_vectors: np.ndarray, top: int) -> None:
        with report_missing_dependency():
            import faiss

        word_count, dim = unit_vectors.shape
        self.vectors = np.pad(unit_vectors, ((0, 0), (0, 1))) if dim % 2 else unit_vectors  # two dimensions per code
        self.top, self.candidate_count, self.list_count = top, top + 1, int(word_count**0.5)
        dim = self.vectors.shape[1]
        self.index = cast(Any, faiss.index_factory(dim, f"IVF{self.list_count},PQ{dim // 2}x4fsr"))
        self.index.cp.min_points_per_centroid = self.index.pq.cp.min_points_per_centroid = 1  # only silences warnings
        training_count = min(word_count, _TRAINING_ROWS_PER_LIST * self.list_count)
        self.index.train(self.vectors[np.random.default_rng(0).choice(word_count, training_count, replace=False)])
        self.index.add(self.vectors)
        lists = self.index.invlists
        # Queries of one list probe mostly the same lists, which then stay in the cache.
        self.query_order = np.concatenate(
            [faiss.rev_swig_ptr(lists.get_ids(i), size) for i in range(self.list_count) if (size := lists.list_size(i))]
        )

    def search_rows(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        import faiss

        queries = self.vectors[rows]
        candidates = self.index.search(queries, self.candidate_count)[1]
        cosines = np.empty(candidates.shape, np.float32)  # -inf where a candidate is -1, for none
        pointers = map(faiss.swig_ptr, (cosines, queries, self.vectors, candidates))
        faiss.fvec_inner_products_by_idx(*pointers, queries.shape[1], *candidates.shape)  # type: ignore[attr-defined]
        order = np.argsort(-cosines, 1)[:, : self.top + 1]
        return _drop_queries(rows, np.take_along_axis(candidates, order, 1), np.take_along_axis(cosines, order, 1))

    def tune_search(self, rows: np.ndarray, exact_cosines: np.ndarray, recall: float) -> bool:
        """Widen the search until it reaches `recall` on the queries `rows`. Return whether it does."""
        for step in itertools.count():
            self.index.nprobe = min(round(4 * 1.25**step), self.list_count)
            self.candidate_count = round((self.top + 1) * 4 * 1.15**step)
            recalls = _compute_recalls(self.search_rows(rows)[1], exact_cosines)
            if recalls.mean() - _STANDARD_ERRORS * recalls.std() / len(rows) ** 0.5 >= recall:
                return True
            if self.index.nprobe == self.list_count:
                break
        return False


def _search_all(search_rows: Search, query_order: np.ndarray, top: int) -> tuple[np.ndarray, np.ndarray]:
    indices, cosines = np.empty((len(query_order), top), np.int64), np.empty((len(query_order), top), np.float32)
    with track_progress("searching") as report_progress:
        for start in range(0, len(query_order), _BATCH_QUERIES):
            rows = query_order[start : start + _BATCH_QUERIES]
            indices[rows], cosines[rows] = search_rows(rows)
            report_progress((start + len(rows)) / len(query_order))
    return indices, cosines


def _drop_queries(rows: np.ndarray, indices: np.ndarray, cosines: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Remove one column: each query's own row, or its last neighbour if ties displaced that row."""
    order = np.argsort(indices == rows[:, None], 1, kind="stable")[:, :-1]
    return np.take_along_axis(indices, order, 1), np.take_along_axis(cosines, order, 1)


def _compute_recalls(cosines: np.ndarray, exact_cosines: np.ndarray) -> np.ndarray:
    return (cosines >= exact_cosines[:, -1:] - _TOLERANCE).mean(1)
