"""Any corpus argument, as chunks of text. A window never crosses a line end."""

import dataclasses
import functools
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tercet.corpus.documents import ChatMessage, PlainText, find_role_keys
from tercet.corpus.files import describe_files, list_files
from tercet.corpus.training_data import DocumentMasker, create_term_masker, iter_masked_chunks, iter_training_streams
from tercet.errors import InputError
from tercet.privacy.placeholders import PLACEHOLDERS
from tercet.words.frames import Frame, is_missing, open_frame
from tercet.words.settings import WordSettings
from tercet.words.tokens import iter_morpheme_lines

if TYPE_CHECKING:
    from tercet.privacy.masking import Masker

Corpus = str | os.PathLike[str] | Iterable[Any] | Any  # `Any` for tables, which have no common base class

_CHUNK_CHARS = 1 << 20
_MAX_RUN_CHARS = 1 << 22  # characters without a space
_KIWI_CHARS = 2000
_KIWI_SEGMENT = re.compile(rf"\S.{{0,{_KIWI_CHARS}}}(?!\S)|\S{{1,{_KIWI_CHARS}}}")
# In pretokenized input, a space or control character c is escaped as this surrogate and chr(c + 64).
_ESCAPE = "\udcff"
_CONTROL, _ESCAPED = re.compile(r"[\x00-\x20]"), re.compile(_ESCAPE + "(.)")
_ESCAPED_TOKEN = re.compile(rf"(?<![^ \n])[^ \n{_ESCAPE}]*+{_ESCAPE}[^ \n]*")
_PLACEHOLDER = re.compile("|".join(map(re.escape, PLACEHOLDERS)))


@dataclass(frozen=True)
class TextSource:
    name: str
    chunks: Iterator[str]  # none ends inside a token
    is_pretokenized: bool = False  # if so, the tokens are not normalised


def open_source(corpus: Corpus, settings: WordSettings, keeps_documents: bool = False) -> TextSource:
    """Open a path, a table, or an iterable of paths, strings or token lists. `corpus` is read once.

    With `keeps_documents`, each item, row, record or line of a text file becomes exactly one line.
    """
    if isinstance(corpus, str | os.PathLike):
        return _open_files([corpus], settings, keeps_documents)
    if isinstance(corpus, list | tuple) and corpus and isinstance(corpus[0], str) and _is_path_list(corpus):
        return _open_files(list(corpus), settings, keeps_documents)
    items = open_frame(corpus)
    if isinstance(items, Frame):
        items = _iter_frame_texts(items, settings)
    items, peeked_items = itertools.tee(items)
    first_item = next(itertools.filterfalse(_is_empty, peeked_items), "")
    del peeked_items  # which would otherwise buffer the entire corpus
    if isinstance(first_item, os.PathLike):
        return _open_files(list(items), settings, keeps_documents)
    is_pretokenized = not isinstance(first_item, str)
    lines: Iterator[str] = (_format_line(item, number, is_pretokenized) for number, item in enumerate(items, 1))
    masker = create_term_masker(settings)
    if is_pretokenized:
        if masker and keeps_documents:
            lines, masker = map(functools.partial(_remove_masked_tokens, masker=masker), lines), None
        chunks = _iter_joined_lines(lines)
        chunks = (_remove_masked_tokens(chunk, masker) for chunk in chunks) if masker else chunks
        return TextSource("the corpus", chunks, is_pretokenized=True)
    if keeps_documents:
        return TextSource("the corpus", _iter_document_chunks(lines, settings))
    chunks = _iter_joined_lines(lines)
    if masker:
        chunks = _iter_chunks_at_spaces(iter_masked_chunks(chunks, masker), "the corpus")
    return TextSource("the corpus", _apply_morphology(map(_remove_placeholders, chunks), settings))


def _iter_frame_texts(frame: Frame, settings: WordSettings) -> Iterator[Any]:
    """Yield the text column. If the columns are those of a chat, its strings are masked as in a file."""
    column = frame.find_text_column(settings.column)
    if column == "turns":  # each message would become one token, unmasked
        raise InputError("The column 'turns' holds dialogues, not texts or tokens. Pass their JSON Lines file instead.")
    columns_by_name = {str(name): name for name in frame.columns}
    role_keys = find_role_keys(tuple(columns_by_name), str(column))
    if not (settings.masking and role_keys):
        yield from frame.iter_cells(column)
        return
    context_columns = {
        role: columns_by_name[key] for role, key in zip(("speaker", "question"), role_keys, strict=True) if key
    }
    rows, message_rows = itertools.tee(frame.iter_rows([column, *context_columns.values()]))

    def create_message(row: Sequence[Any]) -> ChatMessage:
        text, *context = (cell if isinstance(cell, str) else "" for cell in row)
        return ChatMessage(text, **dict(zip(context_columns, context, strict=True)))  # type: ignore[arg-type]

    messages = DocumentMasker(settings).iter_masked_documents(map(create_message, message_rows))
    for row, message in zip(rows, messages, strict=True):
        yield message.text if isinstance(row[0], str) else row[0]


def _iter_document_chunks(texts: Iterator[str], settings: WordSettings) -> Iterator[str]:
    """Terms are masked in each text separately, since one that spans two lines would join them."""
    if masker := create_term_masker(settings):
        texts = map(masker.mask_text, texts)
    lines: Iterator[str] = (_remove_placeholders(text).replace("\n", " ") for text in texts)
    return _iter_joined_lines(
        map(" ".join, _iter_morpheme_segments(lines)) if settings.tokens == "morphemes" else lines
    )


def _is_empty(item: object) -> bool:
    """Return whether `item` stands for no text, among strings and token lists alike."""
    return not item if isinstance(item, str) else is_missing(item)


def _remove_placeholders(chunk: str) -> str:
    return _PLACEHOLDER.sub(" ", chunk) if "<" in chunk else chunk


def _remove_masked_tokens(chunk: str, masker: "Masker") -> str:
    """Remove the terms from a pretokenized `chunk`, and each escaped token that contains one."""

    def filter_token(match: re.Match[str]) -> str:
        token = unescape_token(match[0])
        return match[0] if masker.mask_text(token) == token else ""

    return _remove_placeholders(masker.mask_text(_ESCAPED_TOKEN.sub(filter_token, chunk)))


def _is_path_list(items: list[Any] | tuple[Any, ...]) -> bool:
    """Return whether the first item is a file, so that a later one may be a mistyped path, or all items exist."""
    return os.path.isfile(items[0]) or all(isinstance(item, str) and os.path.exists(item) for item in items)  # noqa: PTH110, PTH113


def unescape_token(text: str) -> str:
    return _ESCAPED.sub(lambda match: chr(ord(match[1]) - 64), text) if _ESCAPE in text else text


def _format_line(item: Any, number: int, is_pretokenized: bool) -> str:
    if isinstance(item, str) != is_pretokenized and not isinstance(item, bytes | dict):
        if not is_pretokenized:
            return item
        try:
            tokens = item if isinstance(item, list) else list(item)
            line = " ".join(tokens)
            if line.count(" ") < len(tokens) and line.isprintable():
                return line
            return " ".join(_CONTROL.sub(lambda match: _ESCAPE + chr(ord(match[0]) + 64), token) for token in tokens)
        except TypeError:
            pass
    if _is_empty(item):
        return ""
    raise InputError(
        f"Item {number} of the corpus is {repr(item)[:60]}. Pass only strings, or only lists of strings as tokens."
    )


def _open_files(inputs: list[Any], settings: WordSettings, keeps_documents: bool) -> TextSource:
    files = list_files(inputs)
    if keeps_documents:
        return TextSource(describe_files(files), _iter_document_chunks(_iter_file_texts(files, settings), settings))
    chunks = map(_remove_placeholders, _iter_file_chunks(files, settings))
    return TextSource(describe_files(files), _apply_morphology(chunks, settings))


def _iter_file_chunks(files: list[Any], settings: WordSettings) -> Iterator[str]:
    for name, content in iter_training_streams(files, settings, _CHUNK_CHARS):
        if isinstance(content, PlainText):
            yield from _iter_chunks_at_spaces(content.chunks, name)
            yield "\n"
        else:
            yield from _iter_joined_lines(document.unshared_text for document in content)


def _iter_file_texts(files: list[Any], settings: WordSettings) -> Iterator[str]:
    for _, content in iter_training_streams(
        files, dataclasses.replace(settings, mask=None), _CHUNK_CHARS, keeps_indices=True
    ):
        if isinstance(content, PlainText):
            yield from filter(None, _iter_lines(content.chunks))  # a blank line still has its line break
        else:
            yield from (document.unshared_text for document in content)


def _iter_lines(chunks: Iterable[str]) -> Iterator[str]:
    remainder: list[str] = []
    for chunk in chunks:
        *complete_lines, last = chunk.split("\n")
        for line in complete_lines:
            yield "".join([*remainder, line, "\n"])
            remainder = []
        remainder.append(last)
    yield "".join(remainder)


def _iter_joined_lines(lines: Iterable[str]) -> Iterator[str]:
    buffer, size = [], 0
    for line in lines:
        buffer.append(line)
        size += len(line) + 1
        if size >= _CHUNK_CHARS:
            yield "\n".join([*buffer, ""])
            buffer, size = [], 0
    yield "\n".join([*buffer, ""])


def _iter_chunks_at_spaces(chunks: Iterable[str], name: object) -> Iterator[str]:
    remainder = ""
    for chunk in chunks:
        end = max(chunk.rfind(" "), chunk.rfind("\n")) + 1 or max(map(chunk.rfind, "\t\u00a0\u3000")) + 1
        if end:
            yield remainder + chunk[:end]
            remainder = ""
        remainder += chunk[end:]
        if len(remainder) > _MAX_RUN_CHARS:
            raise InputError(
                f"{name} has over {_MAX_RUN_CHARS:,} characters without a space. Put spaces between words."
            )
    yield remainder


def _apply_morphology(chunks: Iterator[str], settings: WordSettings) -> Iterator[str]:
    if settings.tokens != "morphemes":
        return chunks
    return _iter_joined_lines(itertools.chain.from_iterable(_iter_morpheme_segments(_iter_lines(chunks))))


def _iter_morpheme_segments(lines: Iterable[str]) -> Iterator[list[str]]:
    """Yield the morphemes of each line, in segments that Kiwi analyses separately."""
    segments, queued_segments = itertools.tee(map(_KIWI_SEGMENT.findall, lines))
    analyses = iter(iter_morpheme_lines(itertools.chain.from_iterable(queued_segments)))
    return (list(itertools.islice(analyses, len(line_segments))) for line_segments in segments)
