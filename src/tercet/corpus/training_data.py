"""The reader of all training text. The masking rules apply to dialogues, and the `--mask` terms to everything."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from tercet.corpus.dialogues import Dialogue
from tercet.corpus.document_record import Document
from tercet.corpus.document_settings import DocumentSettings
from tercet.corpus.documents import (
    ChatMessage,
    PlainText,
    iter_file_documents,
    iter_nonblank_documents,
    open_corpus,
    open_file,
)
from tercet.corpus.files import Inputs, copy_pipes_to_files, list_files
from tercet.corpus.readers.formats import find_exports
from tercet.corpus.report import PrepareReport
from tercet.corpus.sampling import iter_text_batches
from tercet.corpus.settings import ExportSettings, create_masker
from tercet.privacy.placeholders import PLACEHOLDER_BY_RULE
from tercet.progress import logger

if TYPE_CHECKING:
    from tercet.privacy.masking import Masker

_OVERLAP_CHARS = 4096  # of consecutive chunks; exceeds the length of a term
_BUILT_IN_RULES = ",".join(rule for rule in PLACEHOLDER_BY_RULE if rule != "term")


def create_term_masker(settings: DocumentSettings) -> "Masker | None":
    """Return a masker of the `--mask` terms alone, or None if there is no such file."""
    if not settings.mask:
        return None
    return create_masker(
        DocumentSettings(mask=settings.mask, encoding=settings.encoding, disable_rules=_BUILT_IN_RULES)
    )


class DocumentMasker:
    def __init__(self, settings: DocumentSettings) -> None:
        self.settings, self.term_masker = settings, create_term_masker(settings)

    @functools.cached_property
    def dialogue_masker(self) -> "Masker":
        return create_masker(self.settings)

    def iter_masked_documents(self, documents: Iterator[Document]) -> Iterator[Document]:
        """Yield the `documents` of one file in order, masked in place."""
        if not self.settings.masking:
            yield from documents
            return
        previous_messages: list[str] = []  # the last of the previous batch, as context
        for batch in iter_text_batches(documents, lambda document: document.parts):
            if dialogues := [document for document in batch if document.turns]:
                _mask_fields(dialogues, self.dialogue_masker)
            if messages := [document for document in batch if isinstance(document, ChatMessage)]:
                previous_messages = self._mask_messages(messages, previous_messages)[-1:]
            if self.term_masker:
                _mask_fields([document for document in batch if not document.turns], self.term_masker)
            yield from batch

    def _mask_messages(self, messages: list[ChatMessage], previous_texts: list[str]) -> list[str]:
        """Mask each message in the context of its question, or else of the previous messages. Return the texts."""
        speakers = {message.speaker for message in messages} - {""}
        masker = create_masker(self.settings, sorted(speakers)) if speakers else self.dialogue_masker
        if any(message.question for message in messages):
            texts = [text for _, text in masker.mask_dialogues([[m.question, m.text or ""] for m in messages])]
        else:
            texts = masker.mask_turns([*previous_texts, *(m.text or "" for m in messages)])[len(previous_texts) :]
        for message, text in zip(messages, texts, strict=True):
            message.text, message.speaker, message.question = text, "", ""
        return texts


def _mask_fields(documents: list[Document], masker: "Masker") -> None:
    fields = [([d.text] if d.text else None, d.sentences, d.turns) for d in documents]
    masked_fields = iter(masker.mask_dialogues([texts for group in fields for texts in group if texts]))
    for document in documents:
        document.text = document.text and next(masked_fields)[0]
        document.sentences = document.sentences and next(masked_fields)
        document.turns = document.turns and next(masked_fields)
        if document.turns and document.prompt is not None:
            document.prompt, document.response = document.turns


def iter_training_documents(inputs: Inputs, settings: DocumentSettings) -> Iterator[Document]:
    """Yield the non-blank documents of `inputs`, masked. In plain text, each paragraph is a document."""
    files, masker = list_files(inputs), DocumentMasker(settings)
    corpus = open_corpus(files, settings)
    streams = (masker.iter_masked_documents(iter_file_documents(path, corpus, settings)) for path in corpus.files)
    documents = itertools.chain(itertools.chain.from_iterable(streams), corpus.export_documents)
    yield from iter_nonblank_documents(documents, files)


def iter_training_streams(
    inputs: Inputs, settings: DocumentSettings, chunk_size: int, keeps_indices: bool = False
) -> Iterator[tuple[object, Iterator[Document] | PlainText]]:
    """Yield the name and the masked content of each file, and then of all exports. Plain text is in chunks."""
    masker = DocumentMasker(settings)
    corpus = open_corpus(list_files(inputs), settings)
    for path in corpus.files:
        content = open_file(path, corpus, settings, chunk_size, keeps_indices)
        if isinstance(content, PlainText):
            yield path, PlainText(iter_masked_chunks(content.chunks, masker.term_masker))
        else:
            yield path, masker.iter_masked_documents(content)
    yield "the exports", corpus.export_documents


def iter_masked_chunks(chunks: Iterator[str], term_masker: "Masker | None") -> Iterator[str]:
    """Yield the text of `chunks` with its terms masked, including those that cross a chunk boundary."""
    if term_masker is None:
        yield from chunks
        return
    overlap = ""
    for chunk in chunks:
        text = overlap + chunk
        # The last word may be incomplete, so it is not masked yet.
        word_start = _find_word_start(text, len(text))
        masked_text = term_masker.mask_text(text[:word_start])
        overlap_start = _find_word_start(masked_text, len(masked_text) - _OVERLAP_CHARS)
        yield masked_text[:overlap_start]
        overlap = masked_text[overlap_start:] + text[word_start:]
    yield term_masker.mask_text(overlap)


def _find_word_start(text: str, end: int) -> int:
    """Return the index after the last space or line break before `end`, searching `_OVERLAP_CHARS` characters."""
    end = max(end, 0)
    start = max(end - _OVERLAP_CHARS, 0)
    return max(text.rfind(" ", start, end) + 1, text.rfind("\n", start, end) + 1, start)


def iter_training_dialogues(
    inputs: Inputs,
    settings: ExportSettings,
    is_prepared: bool = False,
    on_report: Callable[[PrepareReport], object] | None = None,
    requires_all_speakers: bool = True,
    on_unanswered: Callable[[list[Dialogue]], object] | None = None,
) -> Iterator[Dialogue]:
    """Yield the dialogues of `inputs`. Exports are prepared; prepared files are masked, but not filtered again.

    `is_prepared` marks a file that accompanies the exports that `settings` describe, such as a validation file. Its
    format is always detected, `blocklist` and the paper's filters do not cause it to be filtered again, and it need
    not have every `speaker`. `on_report` is called after the last dialogue. Without `requires_all_speakers`, it is
    enough that one `speaker` matches. `on_unanswered` is that of `DialoguePipeline`.
    """
    from tercet.corpus.pipeline import DialoguePipeline
    from tercet.corpus.prepared_files import PreparedFileReader

    with copy_pipes_to_files(inputs) as paths:
        exports = find_exports(paths, None if is_prepared else settings.format, settings.encoding)
        should_refilter = settings.filters == "paper" or settings.blocklist
        reader: PreparedFileReader | DialoguePipeline
        if list(exports.sources) == ["turns"] and (is_prepared or not should_refilter):
            reader = PreparedFileReader(exports, settings, is_prepared, requires_all_speakers, on_unanswered)
        else:
            requires_all_speakers &= not is_prepared
            reader = DialoguePipeline(exports, settings, False, requires_all_speakers, on_unanswered)
        try:
            yield from itertools.chain.from_iterable(reader.iter_batches())
        finally:
            if isinstance(reader, DialoguePipeline):
                logger.info(str(reader.report))
        if on_report:
            on_report(reader.report)
