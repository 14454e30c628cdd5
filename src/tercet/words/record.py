"""The arrays of a word model, and their storage in a model directory."""

import dataclasses
import functools
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from tercet import storage
from tercet.storage.mapping import map_array, map_bytes
from tercet.words.settings import WordSettings, inherit_settings

_ARRAYS = ("vectors", "norms", "counts", "outputs", "ngram_vectors")
_RARE_COUNTS_FILE = "rare_counts.npy"
# In `data`, marks the rows of `ngram_vectors` as fastText's hash buckets.
HASHED_NGRAMS = {"ngram_hashing": "fasttext"}


@dataclass(frozen=True)
class WordRecord:
    words: list[str]  # most frequent first
    vectors: np.ndarray  # [words, dim]
    norms: np.ndarray  # [words]
    counts: np.ndarray  # [words]; zeros where they are not known
    outputs: np.ndarray  # [words or 0, dim]: the weights that further training needs
    ngram_vectors: np.ndarray  # [n-grams, dim]
    ngram_json: np.ndarray  # bytes, decoded only when an unseen word needs them
    settings: WordSettings
    data: dict[str, Any] = field(default_factory=dict)
    results: dict[str, Any] = field(default_factory=dict)
    rare_counts: np.ndarray | None = None  # see `RareCounter`

    @property
    def is_imported(self) -> bool:
        """Whether Tercet has never trained these vectors, and so has no count of their corpus."""
        return "words" not in self.data

    @property
    def has_hashed_ngrams(self) -> bool:
        return HASHED_NGRAMS.items() <= self.data.items()

    @functools.cached_property
    def ngrams(self) -> list[str]:
        return msgspec.json.decode(self.ngram_json.data)

    @property
    def manifest(self) -> storage.Manifest:
        return storage.Manifest("words", settings=self.settings.to_dict(), data=self.data, results=self.results)


def compute_row_norms(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", vectors, vectors))


def encode_json_array(strings: list[str]) -> np.ndarray:
    return np.frombuffer(msgspec.json.encode(strings), np.uint8)


def build_imported_record(words: list[str], vectors: np.ndarray) -> WordRecord:
    """Return a record for another tool's `vectors`, which has no counts or output weights."""
    dim = vectors.shape[1]
    empty_table = np.zeros((0, dim), np.float32)
    counts = np.zeros(len(words), np.int64)
    settings = WordSettings(dim=dim, tokens="spaces")
    data = {"vocabulary": len(words)}
    return WordRecord(
        words,
        vectors,
        compute_row_norms(vectors),
        counts,
        empty_table,
        empty_table,
        encode_json_array([]),
        settings,
        data,
    )


def select_rows(record: WordRecord, rows: np.ndarray | slice) -> WordRecord:
    """Return a record of only the words at `rows`. All n-grams are kept, and no rare counts."""
    words = record.words[rows] if isinstance(rows, slice) else [record.words[row] for row in rows.tolist()]
    return dataclasses.replace(
        record,
        words=words,
        vectors=record.vectors[rows],
        norms=record.norms[rows],
        counts=record.counts[rows],
        outputs=record.outputs[rows] if len(record.outputs) else record.outputs,
        data=record.data | {"vocabulary": len(words)},
        rare_counts=None,
    )


def replace_tokens(record: WordRecord, tokens: str | None) -> WordRecord:
    """Return `record` with the token style `tokens`, if that is not None. Only imported vectors may change theirs."""
    if tokens is None:
        return record
    return dataclasses.replace(
        record, settings=inherit_settings(record.settings, {"tokens": tokens}, record.is_imported)
    )


def save_record(record: WordRecord, directory: storage.PathLike, force: bool) -> None:
    with storage.write_directory_atomically(directory, record.manifest, force) as staging_directory:
        encode_json_array(record.words).tofile(staging_directory / "words.json")
        record.ngram_json.tofile(staging_directory / "ngrams.json")
        for name in _ARRAYS:
            np.save(staging_directory / f"{name}.npy", getattr(record, name))
        if record.rare_counts is not None:
            np.save(staging_directory / _RARE_COUNTS_FILE, record.rare_counts)


def load_record(directory: storage.PathLike) -> WordRecord:
    manifest = storage.read_manifest(directory, "words")
    return WordRecord(
        words=msgspec.json.decode(Path(directory, "words.json").read_bytes()),
        ngram_json=map_bytes(Path(directory, "ngrams.json")),
        settings=WordSettings.parse_keywords(manifest.settings),
        data=manifest.data,
        results=manifest.results,
        rare_counts=map_array(Path(directory, _RARE_COUNTS_FILE)) if _RARE_COUNTS_FILE in manifest.files else None,
        **{name: map_array(Path(directory, f"{name}.npy")) for name in _ARRAYS},
    )
