"""Orthogonal Procrustes alignment of two models, and semantic change by cosine (Hamilton et al., 2016)."""

import dataclasses
from collections.abc import Iterable, Mapping

import numpy as np

from tercet.errors import InputError, SettingError
from tercet.progress import logger
from tercet.words.frames import is_missing, iter_items
from tercet.words.lookup import WordLookup
from tercet.words.record import WordRecord
from tercet.words.search import normalize_rows

Anchors = Iterable[str | tuple[str, str]] | Mapping[str, str]

_MAX_ANCHORS = 10_000  # most frequent shared words; the vectors of rarer ones are noisier


def align_record(source: WordLookup, reference: WordLookup, anchors: Anchors | None) -> WordRecord:
    """Return `source`, rotated onto `reference`. All its tables are rotated, so further training still works."""
    record = source.record
    rows = (
        _find_shared_rows(source, reference)[:_MAX_ANCHORS]
        if anchors is None
        else _find_anchor_rows(source, reference, anchors)
    )
    rotation = _fit_rotation(record, reference.record, rows)
    tables = {name: getattr(record, name) @ rotation for name in ("vectors", "outputs", "ngram_vectors")}
    return dataclasses.replace(record, **tables)


def rank_changed_words(source: WordLookup, reference: WordLookup, min_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return rows of `source`, and each one's cosine with itself in `reference` after alignment, lowest first."""
    rows, records = _find_shared_rows(source, reference), (source.record, reference.record)
    rotation = _fit_rotation(*records, rows[:_MAX_ANCHORS])
    if not any(record.counts.all() for record in records):
        rows = rows[:_MAX_ANCHORS]
    for column, record in enumerate(records):
        if record.counts.all():
            rows = rows[record.counts[rows[:, column]] >= min_count]
    if not len(rows):
        raise SettingError(f"No word occurs {min_count} times in both models. Lower --min-count.", "min_count")
    first, second = (normalize_rows(record.vectors[rows[:, column]]) for column, record in enumerate(records))
    cosines = np.einsum("ij,ij->i", first @ rotation, second)
    order = np.argsort(cosines, kind="stable")
    return rows[order, 0], cosines[order]


def _find_shared_rows(source: WordLookup, reference: WordLookup) -> np.ndarray:  # [shared words, 2]
    """Return each shared word's row in both models, ordered by the lower of its two frequency ranks."""
    index = reference.word_index
    rows = np.array([(row, index[word]) for row, word in enumerate(source.record.words) if word in index], np.int64)
    rows = rows.reshape(-1, 2)
    return rows[np.argsort(rows.max(1), kind="stable")]


def _find_anchor_rows(source: WordLookup, reference: WordLookup, anchors: Anchors) -> np.ndarray:
    rows = []
    for number, anchor in enumerate(anchors.items() if isinstance(anchors, Mapping) else iter_items(anchors), 1):
        pair = list(anchor) if isinstance(anchor, Iterable) and not isinstance(anchor, str) else [anchor]
        if any(map(is_missing, pair)):
            continue
        if len(pair) not in (1, 2) or not all(isinstance(word, str) for word in pair):
            raise InputError(f"Anchor {number} is {repr(anchor)[:60]}. Pass a word, or a pair of words.")
        first, second = source.find_word(pair[0]), reference.find_word(pair[-1])
        if first and second and first.rows and second.rows:
            rows.append(first.rows + second.rows)
    return np.array(rows, np.int64).reshape(-1, 2)


def _fit_rotation(source: WordRecord, reference: WordRecord, rows: np.ndarray) -> np.ndarray:
    """Return the orthogonal Q that minimises ‖AQ − B‖ for the anchors' unit vectors: UVᵀ, where AᵀB = UΣVᵀ."""
    dim, reference_dim = source.vectors.shape[1], reference.vectors.shape[1]
    if dim != reference_dim:
        raise InputError(f"The models have {dim} and {reference_dim} dimensions. Train both with the same --dim.")
    if not len(rows):
        raise InputError("The models share no anchor word. In Python, pass pairs of corresponding words as anchors=.")
    if len(rows) < 2 * dim:
        logger.warning(f"Only {len(rows)} words align {dim} dimensions, so the rotation is overfitted.")
    a, b = normalize_rows(source.vectors[rows[:, 0]]), normalize_rows(reference.vectors[rows[:, 1]])
    u, _, v_transposed = np.linalg.svd((a.T @ b).astype(np.float64))
    return (u @ v_transposed).astype(np.float32)
