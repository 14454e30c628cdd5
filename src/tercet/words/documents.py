"""Document vectors and their queries."""

import functools
import numbers
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple, Self, Unpack

import numpy as np

from tercet.errors import InputError
from tercet.keywords.words import DocumentVectorKeywords
from tercet.storage import PathLike
from tercet.words.document_record import DocumentRecord, load_document_record, save_document_record
from tercet.words.frames import iter_texts
from tercet.words.lookup import build_index
from tercet.words.search import find_nearest
from tercet.words.settings import DocumentVectorSettings, check_positive

if TYPE_CHECKING:
    from tercet.words.document_training import DocumentTrainer
    from tercet.words.sources import Corpus


class DocumentNeighbour(NamedTuple):
    document: int  # its index in the corpus
    similarity: float


class DocumentVectors:
    def __init__(self, record: DocumentRecord) -> None:
        self.record, self.vectors, self.settings, self.dim = (
            record,
            record.vectors,
            record.settings,
            record.settings.dim,
        )

    @classmethod
    def train(cls, corpus: "Corpus", **options: Unpack[DocumentVectorKeywords]) -> Self:
        """Train a vector for each item, row, record or line of `corpus`. It is zero if no word is frequent enough."""
        settings = DocumentVectorSettings.parse_keywords(options)
        from tercet.words.document_training import train_document_vectors

        return cls(train_document_vectors(corpus, settings))

    @classmethod
    def load(cls, directory: PathLike) -> Self:
        return cls(load_document_record(directory))

    def save(self, directory: PathLike, force: bool = False) -> None:
        save_document_record(self.record, directory, force)

    @property
    def losses(self) -> list[float | None]:
        """The mean loss of a prediction in each epoch."""
        return self.record.results["loss"]

    def __repr__(self) -> str:
        return f"<DocumentVectors: {len(self):,} documents, {self.dim} dimensions>"

    def __len__(self) -> int:
        return len(self.vectors)

    def __getitem__(self, indices: Any) -> np.ndarray:
        return np.array(self.vectors[indices])

    def __reduce__(self) -> tuple[Any, ...]:
        """Omit the cached trainer, whose table would lose its alignment."""
        return type(self), (self.record,)

    def infer_vector(self, text: str | Iterable[str]) -> np.ndarray:
        """Return the vector of a new string or token list, or zeros if it has no known word."""
        return self._trainer.infer_vectors(iter([text]), self._word_index)[0]

    def infer_vector_batch(self, texts: Iterable[Any]) -> np.ndarray:
        return self._trainer.infer_vectors(iter_texts(texts, self.settings.column), self._word_index)

    def similar(self, query: int | str | Iterable[str], top: int = 10) -> list[DocumentNeighbour]:
        """Return the documents nearest to the one at an index, or to a new string or token list."""
        check_positive(top=top)
        index = None
        if isinstance(query, int | numbers.Integral):
            if not 0 <= (index := int(query)) < len(self):
                raise InputError(f"There is no document {index}. Pass an index from 0 to {len(self) - 1}.")
            vector = self.vectors[index]
        else:
            vector = self.infer_vector(query)
        if not vector.any():
            raise InputError("No word of the document is in the vocabulary.")
        [rows], [cosines] = find_nearest(self.vectors, self.record.norms, vector[None], top + 1)
        neighbours = map(DocumentNeighbour, rows.tolist(), cosines.tolist())
        return [neighbour for neighbour in neighbours if neighbour.document != index][:top]

    @functools.cached_property
    def _word_index(self) -> dict[str, int]:
        return build_index(self.record.words)

    @functools.cached_property
    def _trainer(self) -> "DocumentTrainer":
        from tercet.words.document_training import DocumentTrainer

        return DocumentTrainer(np.array(self.record.counts), self.settings, self.record.outputs)
