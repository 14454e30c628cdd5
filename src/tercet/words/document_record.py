"""The arrays of a document model, and their storage in a model directory."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from tercet import storage
from tercet.storage.mapping import map_array
from tercet.words.record import encode_json_array
from tercet.words.settings import DocumentVectorSettings

_KIND = "documents"
_ARRAYS = ("vectors", "norms", "counts", "outputs")


@dataclass(frozen=True)
class DocumentRecord:
    words: list[str]  # most frequent first
    vectors: np.ndarray  # [documents, dim]
    norms: np.ndarray  # [documents]
    counts: np.ndarray  # [words]
    outputs: np.ndarray  # [words, dim]
    settings: DocumentVectorSettings
    data: dict[str, Any]
    results: dict[str, Any]

    @property
    def manifest(self) -> storage.Manifest:
        return storage.Manifest(_KIND, settings=self.settings.to_dict(), data=self.data, results=self.results)


def save_document_record(record: DocumentRecord, directory: storage.PathLike, force: bool) -> None:
    with storage.write_directory_atomically(directory, record.manifest, force) as staging_directory:
        encode_json_array(record.words).tofile(staging_directory / "words.json")
        for name in _ARRAYS:
            np.save(staging_directory / f"{name}.npy", getattr(record, name))


def load_document_record(directory: storage.PathLike) -> DocumentRecord:
    manifest = storage.read_manifest(directory, _KIND)
    return DocumentRecord(
        words=msgspec.json.decode(Path(directory, "words.json").read_bytes()),
        settings=DocumentVectorSettings.parse_keywords(manifest.settings),
        data=manifest.data,
        results=manifest.results,
        **{name: map_array(Path(directory, f"{name}.npy")) for name in _ARRAYS},
    )
