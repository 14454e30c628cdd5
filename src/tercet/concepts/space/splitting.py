"""Splitting documents into the segments that a space encodes: sentences, or segments of equal surprisal."""

import dataclasses
import functools
import itertools
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Self

from tercet.corpus.document_record import Document
from tercet.corpus.document_settings import DocumentSettings
from tercet.corpus.files import Inputs
from tercet.corpus.sampling import sample_reservoir
from tercet.corpus.sentences import SegmentedDialogue, SegmentedText, split_document
from tercet.corpus.settings import SplitSettings
from tercet.lm.names import SCORING_MODEL
from tercet.progress import logger
from tercet.storage import Manifest, PathLike, read_manifest

if TYPE_CHECKING:
    from tercet.concepts.space.surprisal import SurprisalModel

_SAMPLE_CHARACTERS = 100_000  # on which the mean surprisal of a sentence is measured
_CHARACTERS_PER_MINUTE = 150_000  # of `--minutes`; a CPU needs about a fifth of that time to split them by density


class Splitter:
    """Every training reads its inputs through `iter_training_texts` or `iter_training_documents`."""

    def __init__(self, settings: SplitSettings, device: str = "auto") -> None:
        self.settings, self.device = settings, device

    @classmethod
    def from_space(cls, directory: PathLike, device: str = "auto") -> Self:
        """Return a splitter with the settings and the models that split the training text of a saved space."""
        return cls.from_manifest(read_manifest(directory), directory, device)

    @classmethod
    def from_manifest(cls, manifest: Manifest, directory: PathLike, device: str) -> Self:
        """Like `from_space`, for a `manifest` that is already read and verified."""
        stored_settings = dict(manifest.settings)
        if sat_directory := next(Path(directory, "sat").glob("*/"), None):
            stored_settings["sat"] = sat_directory
        if Path(directory, "surprisal").is_dir():
            stored_settings["surprisal_model"] = Path(directory, "surprisal")
        return cls(SplitSettings.pop_keywords(stored_settings), device)

    def save_models(self, directory: Path) -> None:
        """Copy the SaT model and the surprisal model, if they are used, into the `directory` of a space."""
        if self.settings.sat and (sat_directory := Path(self.settings.sat)).is_dir():
            shutil.copytree(sat_directory, directory / "sat" / sat_directory.resolve().name)
        if self.settings.by == "density":
            self.surprisal_model.save_pretrained(directory / "surprisal")

    @functools.cached_property
    def surprisal_model(self) -> "SurprisalModel":
        from tercet.concepts.space.surprisal import SurprisalModel  # imports NumPy

        return SurprisalModel.load_pretrained(self.settings.surprisal_model or SCORING_MODEL, self.device)

    def split_document(self, document: Document) -> list[str]:
        """Return the segments of `document`, stripped of surrounding whitespace."""
        if self.settings.by == "sentence":
            return split_document(document, self.settings)
        from tercet.concepts.space.density import split_by_density  # imports NumPy

        assert self.settings.nats, "nats is stored in a space, or estimated when documents are read"
        parts = [" ".join(document.parts)] if document.sentences else document.parts
        return [
            segment.strip()
            for part in parts
            for segment in split_by_density(part, self.surprisal_model.compute_surprisal(part), self.settings)
            if segment.strip()
        ]

    def iter_training_documents(
        self, inputs: Inputs, settings: DocumentSettings, minutes: float | None
    ) -> Iterator[Document]:
        """Yield the documents, masked. Splitting by density is slow, so `minutes` limits their size."""
        from tercet.corpus import training_data  # imports every reader

        documents = training_data.iter_training_documents(inputs, settings)
        if minutes and self.settings.by == "density":
            max_characters = max(1, int(minutes * _CHARACTERS_PER_MINUTE))
            sample, document_count = sample_reservoir(documents, max_characters, get_size=_count_characters)
            if len(sample) < document_count:
                logger.warning(
                    f"The time limit allows splitting {len(sample) / document_count:.0%} of the text by density. "
                    "Raise --minutes to train on more."
                )
            documents = iter(sample)
        return self._estimate_missing_nats(documents)

    def iter_training_texts(
        self, inputs: Inputs, settings: DocumentSettings, minutes: float | None
    ) -> Iterator[SegmentedText]:
        """Yield the segments of each document of `iter_training_documents`."""
        return map(self._build_text, self.iter_training_documents(inputs, settings, minutes))

    def iter_texts(
        self, inputs: Inputs, encoding: str = SplitSettings.encoding, column: str | None = None
    ) -> Iterator[SegmentedText]:
        """Yield the segments of each document, without masking. This is not for training."""
        from tercet.corpus.documents import iter_documents  # imports every reader

        return map(self._build_text, self._estimate_missing_nats(iter_documents(inputs, encoding, column)))

    def _build_text(self, document: Document) -> SegmentedText:
        if document.prompt is None:
            return (SegmentedDialogue if document.turns else SegmentedText)(self.split_document(document))
        prompt, response = (self.split_document(Document(part)) for part in document.parts)
        return SegmentedDialogue(prompt + response, len(prompt))

    def _estimate_missing_nats(self, documents: Iterator[Document]) -> Iterator[Document]:
        """Default `settings.nats` to the mean surprisal per sentence of the first `documents`. Return all of them."""
        if self.settings.by == "sentence" or self.settings.nats is not None:
            return documents
        sample, character_count = [], 0
        while character_count < _SAMPLE_CHARACTERS and (document := next(documents, None)) is not None:
            sample.append(document)
            character_count += _count_characters(document)
        nats = sum(self.surprisal_model.compute_surprisal(" ".join(document.parts)).sum() for document in sample)
        sentence_count = sum(len(split_document(document, self.settings)) for document in sample)
        self.settings = dataclasses.replace(self.settings, nats=max(round(float(nats) / sentence_count, 2), 0.01))
        return itertools.chain(sample, documents)


def _count_characters(document: Document) -> int:
    return sum(map(len, document.parts))
