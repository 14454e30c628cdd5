"""Documents from plain text, tables, chat exports, or JSON (`text`, `sentences`, `turns`, `prompt` and `response`)."""

import contextlib
import dataclasses
import functools
import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from tercet.corpus.document_record import Document
from tercet.corpus.document_settings import DocumentSettings
from tercet.corpus.files import Inputs, describe_files, iter_chunk_lines, list_files
from tercet.corpus.input_files import TEXT_COLUMN, InputFile
from tercet.corpus.readers.formats import Exports, find_exports, match_format
from tercet.corpus.readers.records import iter_records
from tercet.corpus.readers.source import SourceFile
from tercet.corpus.readers.spreadsheets import assign_roles, has_chat_columns
from tercet.corpus.readers.unknown_logs import reject_unknown_log
from tercet.corpus.report import NoDialoguesError
from tercet.corpus.settings import ExportSettings
from tercet.corpus.table_rows import iter_tables
from tercet.corpus.tables import normalize_column_name
from tercet.corpus.valid_records import iter_valid_records
from tercet.errors import InputError, report_missing_dependency
from tercet.progress import logger

_DOCUMENT_FORMATS = ("turns", "prompts")  # outside a zip, these are read as documents: unfiltered and in order
_CHUNK_CHARS = 1 << 20  # files are classified from chunks, because minified JSON may exceed the line limit
_SPEAKER_KEYS, _QUESTION_KEYS = ("speaker", "sender"), ("prompt", "instruction")  # imply a chat with any text field
_CODE_FENCE = re.compile(r"[ \t]*```+[^`]*")
_MAX_FENCED_LINES = 200  # after which a code fence is treated as unclosed
_MAX_PARAGRAPH_CHARS = 1_000_000  # after which the next line break ends the paragraph


class ChatMessage(Document):
    """The `text` of one message, from a column or field of a chat. It is masked like a turn of a dialogue."""

    speaker: str = ""
    question: str = ""  # that it answers, from the same row or record


class _Record(msgspec.Struct, gc=False):
    text: str | msgspec.UnsetType | None = msgspec.UNSET
    sentences: list[str] | None = None
    turns: list[str] | None = None
    weights: list[float] | None = None
    prompt: Any = None
    response: Any = None
    completion: Any = None
    document: Any = None  # set by `__post_init__`, so that an invalid record is a decoding error

    def __post_init__(self) -> None:
        response = self.completion if self.response is None else self.response
        text = None if self.text is msgspec.UNSET else self.text
        if self.text is None and not (isinstance(self.prompt, str) and isinstance(response, str)):
            text = ""  # null, which is an empty document
        if text and not (self.sentences or self.turns) and response is not None:
            self.document = ChatMessage(text)
        else:
            self.document = Document(text, self.sentences, self.turns, self.weights, self.prompt, response)


class Corpus(NamedTuple):
    files: list[Path]  # that `open_file` reads
    chat_files: set[Path]  # those of `files` that are chats
    export_documents: Iterator[Document]  # from all other files; filtered and masked


class PlainText(NamedTuple):
    chunks: Iterator[str]


def iter_documents(inputs: Inputs, encoding: str = "utf-8", column: str | None = None) -> Iterator[Document]:
    """Yield the non-blank documents of all files. Only chat exports are masked, so this is not for training."""
    settings, files = DocumentSettings(encoding=encoding, column=column), list_files(inputs)
    corpus = open_corpus(files, settings)
    documents = (document for path in corpus.files for document in iter_file_documents(path, corpus, settings))
    yield from iter_nonblank_documents(itertools.chain(documents, corpus.export_documents), files)


def iter_nonblank_documents(documents: Iterable[Document], files: list[Path]) -> Iterator[Document]:
    """Omit the blank `documents`. Raise `InputError`, naming `files`, if there is no other."""
    is_empty = True
    for document in documents:
        if any(part.strip() for part in document.parts):
            is_empty = False
            yield document
    if is_empty:
        raise InputError(f"There is no text in {describe_files(files)}. Pass a file that is not empty.")


def open_corpus(files: list[Path], settings: DocumentSettings) -> Corpus:
    """Separate the chat exports among `files`. With `settings.column`, a table or JSON file is not read as one."""
    exports = find_exports([file for file in files if file.is_file()], encoding=settings.encoding, strict=False)
    chat_files: set[Path] = set()
    for format, sources in list(exports.sources.items()):
        chat_files |= {s.path for s in sources if isinstance(s.path, Path) and _is_read_directly(s, format, settings)}
        exports.sources[format] = [source for source in sources if source.path not in chat_files]
        if not exports.sources[format]:
            del exports.sources[format]
    paths = [source.path for source in itertools.chain(exports.ignored, *exports.sources.values())]
    export_files = {path if isinstance(path, Path) else Path(path.root.filename or "") for path in paths}
    documents = _iter_export_documents(exports, settings) if exports.sources else iter(())
    return Corpus([file for file in files if file not in export_files], chat_files, documents)


def _is_read_directly(source: SourceFile, format: str, settings: DocumentSettings) -> bool:
    if not settings.column or format in ("mbox", "imessage-db"):  # these two cannot be decoded as text
        return format in _DOCUMENT_FORMATS
    file = InputFile(Path(str(source.path)), source.encoding, _CHUNK_CHARS)
    return format == "csv" or file.is_json or file.is_table


def _iter_export_documents(exports: Exports, settings: DocumentSettings) -> Iterator[Document]:
    with report_missing_dependency():
        from tercet.corpus.pipeline import DialoguePipeline

    export_settings = ExportSettings(
        encoding=settings.encoding, masking=settings.masking, mask=settings.mask, disable_rules=settings.disable_rules
    )
    if members := [str(source) for source in exports.skipped if not isinstance(source.path, Path)]:
        logger.warning(
            f"Skipped the zip members that are not chat exports ({len(members):,}): {', '.join(members[:10])}. "
            "To read them as documents, extract the zip and pass the directory."
        )
    exports.skipped.clear()  # the files outside zips are read as documents
    pipeline = DialoguePipeline(exports, export_settings, include_monologues=True)
    with contextlib.suppress(NoDialoguesError):  # the report shows the cause, and other files may have text
        for dialogue in itertools.chain.from_iterable(pipeline.iter_batches()):
            yield Document(turns=dialogue.turns, weights=dialogue.weights)
    logger.info(str(pipeline.report))


def iter_file_documents(path: Path, corpus: Corpus, settings: DocumentSettings) -> Iterator[Document]:
    """Yield the documents of one of `corpus.files`, unmasked. In plain text, each paragraph is a document."""
    content = open_file(path, corpus, settings, _CHUNK_CHARS)
    if isinstance(content, PlainText):
        content = map(Document, iter_paragraphs(iter_chunk_lines(content.chunks, describe_files([path]))))
    yield from content


def open_file(
    path: Path, corpus: Corpus, settings: DocumentSettings, chunk_size: int | None = None, keeps_indices: bool = False
) -> Iterator[Document] | PlainText:
    """Return the unmasked documents of a table or a JSON file, or else the lines or chunks of the text.

    With `keeps_indices`, each blank row and corrupt record becomes an empty document.
    """
    file, is_chat = InputFile(path, settings.encoding, chunk_size), path in corpus.chat_files
    if not path.is_file():
        format = match_format(file.prefix)
        # As plain text, the timestamps, names and phone numbers of a chat would be trained on.
        if format is None:
            reject_unknown_log(describe_files([path]), file.prefix)
        elif format not in _DOCUMENT_FORMATS and not settings.column:
            raise InputError(f"The piped text is a {format} export, which must be read twice. Pass it as a file.")
        is_chat = format is not None
    if settings.column or file.is_json or file.is_table:
        return _iter_record_documents(file, settings.column, is_chat, keeps_indices)
    return PlainText(file.text)


def _iter_record_documents(
    file: InputFile, column: str | None, is_chat: bool, keeps_indices: bool
) -> Iterator[Document]:
    placeholders: list[Document] = []  # of the records that were skipped since the last document
    with file.open_source() as source:
        if keeps_indices:
            source = dataclasses.replace(source, on_skip=lambda: placeholders.append(Document("")))
        if file.is_json:
            documents = iter_valid_records(
                _iter_json_documents(source, column, is_chat), source.errors, _describe_json_remedy(column)
            )
        else:
            documents = _iter_table_documents(source, column or TEXT_COLUMN, is_chat)
        for document in documents:
            if placeholders:
                yield from placeholders
                placeholders.clear()
            yield document
        yield from placeholders


def _describe_json_remedy(column: str | None) -> str:
    expected_fields = (
        f'a string in "{column}"; or name another --column'
        if column
        else '"text" (a string), "sentences" or "turns" (lists of strings), or "prompt" and "response"; '
        "or name another field with --column"
    )
    return f"Each record must be a JSON object with {expected_fields}."


def _iter_table_documents(source: SourceFile, column: str, is_chat: bool) -> Iterator[Document]:
    for columns, rows in iter_tables(source, [column], "Add a header, or name the text's column with --column."):
        index = columns.index(normalize_column_name(column))
        if not (is_chat or has_chat_columns(columns)):
            yield from (Document(cells[index]) for cells in rows)
            continue
        roles = {role: role_index for role, role_index in assign_roles(columns).items() if role_index != index}
        for cells in rows:
            speaker, question = (cells[roles[role]] if role in roles else "" for role in ("speaker", "question"))
            yield ChatMessage(cells[index], speaker=speaker, question=question)


def _iter_json_documents(source: SourceFile, field: str | None, is_chat: bool) -> Iterator[Document]:
    record_type: Any = msgspec.defstruct("Record", [("text", str | None)], rename={"text": field}) if field else _Record
    json_type: Any = dict[str, Any] if field else dict[str, Any] | str
    for line_number, values in iter_records(source, json_type):
        if isinstance(values, str):
            yield Document(values)
            continue
        try:
            record = msgspec.convert(values, record_type, strict=False)
        except msgspec.ValidationError as error:
            source.record_error(line_number, error)
            continue
        document = Document(record.text or "") if field else record.document
        role_keys = find_role_keys(tuple(values), field or TEXT_COLUMN)
        if document.text and not (document.sentences or document.turns) and (role_keys or (is_chat and field)):
            speaker, question = (_get_string(values.get(key)) for key in role_keys or (None, None))
            document = ChatMessage(document.text, speaker=speaker, question=question)
        yield document


@functools.lru_cache(maxsize=1024)
def find_role_keys(keys: tuple[str, ...], text_key: str) -> tuple[str | None, ...]:
    """Return the speaker's key and the question's key, or an empty tuple if `keys` are not those of a chat."""
    columns = list(map(normalize_column_name, keys))
    roles = assign_roles(columns) if has_chat_columns(columns) else {}
    role_keys = []
    for role, default_keys in (("speaker", _SPEAKER_KEYS), ("question", _QUESTION_KEYS)):
        candidates = [keys[roles[role]]] if role in roles else default_keys
        role_keys.append(next((key for key in candidates if key in keys and key != text_key), None))
    return tuple(role_keys) if roles or any(role_keys) else ()


def _get_string(value: object) -> str:
    return value if isinstance(value, str) else ""


def iter_paragraphs(lines: Iterable[str]) -> Iterator[str]:
    """Yield the blocks between blank lines. A blank line in fenced code does not end a block."""
    block: list[str] = []
    char_count = fenced_lines_left = 0
    for line in itertools.chain(lines, [""]):
        if _CODE_FENCE.fullmatch(line):
            fenced_lines_left = 0 if fenced_lines_left else _MAX_FENCED_LINES
        else:
            fenced_lines_left = max(0, fenced_lines_left - 1)
        if line.strip() or (fenced_lines_left and line):
            block.append(line)
            char_count += len(line)
            if char_count < _MAX_PARAGRAPH_CHARS:
                continue
        if block:
            yield "".join(block).rstrip("\n")
            block, char_count = [], 0
