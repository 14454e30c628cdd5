"""Typed records from JSON Lines or from one JSON document. A record of the wrong type counts as a parse error."""

import codecs
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import IO, Any

import msgspec

from tercet.corpus.files import iter_byte_lines, open_bytes
from tercet.corpus.json_input import (
    JSON_ERRORS,
    check_document_size,
    describe_json_error,
    get_document_limit,
    read_json_bytes,
)
from tercet.corpus.readers.source import SourceFile


def has_keys(prefix: str, *key_patterns: str) -> bool:
    """Return whether `prefix` is JSON with all these keys. Text in a string cannot match: its quotes are escaped."""
    is_json = bool(re.match(r'(?:.*\n)?\s*(?:\[\s*)?\{\s*"', prefix.lstrip()))
    return is_json and all(re.search(rf'(?<!\\)"(?:{pattern})"\s*:', prefix) for pattern in key_patterns)


def iter_records[Record](source: SourceFile, record_type: type[Record]) -> Iterator[tuple[int, Record]]:
    """Yield each line number and record, from JSON Lines, from an array, or from a document that is one record."""
    prefix = source.read_prefix().lstrip()
    if not prefix.startswith("[") and not re.match(r"\{\s*\n|\{.*[,\[{]\s*\n(?!\{)", prefix):
        return _iter_line_records(source, record_type)
    document = JsonDocument(source)
    elements = (
        document.decode_root(list[msgspec.Raw]) if prefix.startswith("[") else [document.decode_root(msgspec.Raw)]
    )
    return document.iter_records(elements, record_type)


def _iter_line_records[Record](source: SourceFile, record_type: type[Record]) -> Iterator[tuple[int, Record]]:
    decode = msgspec.json.Decoder(record_type, strict=False).decode
    is_utf8 = codecs.lookup(source.encoding).name == "utf-8"
    with open_bytes(source.path) as stream:
        lines: Iterable[Any] = _iter_utf8_lines(stream, source) if is_utf8 else source.iter_lines()
        for line_number, line in enumerate(lines, 1):
            try:
                yield line_number, decode(line)
            except JSON_ERRORS as error:
                if line.strip():
                    source.record_error(line_number, describe_json_error(error))


def _iter_utf8_lines(stream: IO[bytes], source: SourceFile) -> Iterator[bytes]:
    # The first line is the entire file if that is one minified record, or if its lines end in a bare CR.
    limit = get_document_limit(source.path)
    first_line = stream.readline(limit + 1)
    check_document_size(source.path, len(first_line), limit)
    first_lines = first_line.removeprefix(codecs.BOM_UTF8).splitlines()
    return itertools.chain(first_lines, iter_byte_lines(stream, source, len(first_lines) + 1))


class JsonDocument:
    """A file that is one JSON document."""

    def __init__(self, source: SourceFile) -> None:
        self.source = source
        self.data = read_json_bytes(source.path, source.encoding)
        self.offset, self.line_number = 0, 1  # of the last record

    def decode_root(self, root_type: Any) -> Any:
        try:
            return msgspec.json.decode(self.data, type=root_type, strict=False)
        except JSON_ERRORS as error:
            position = re.search(r"\(byte (\d+)\)", str(error))
            is_truncated = not isinstance(error, msgspec.ValidationError | RecursionError)
            end = int(position[1]) if position else len(self.data) if is_truncated else 0
            raise self.source.create_input_error(
                self.data.count(b"\n", 0, end) + 1,
                f"{describe_json_error(error)}. The file is truncated or corrupt; export it again.",
            ) from None

    def iter_records[Record](
        self, elements: list[msgspec.Raw], record_type: type[Record]
    ) -> Iterator[tuple[int, Record]]:
        """Yield the line number and record of each of `elements`, which must be in document order."""
        decode = msgspec.json.Decoder(record_type, strict=False).decode
        for element in elements:
            start = max(self.data.find(element, self.offset), self.offset)
            self.line_number += self.data.count(b"\n", self.offset, start)
            self.offset = start
            try:
                yield self.line_number, decode(element)
            except JSON_ERRORS as error:
                self.source.record_error(self.line_number, describe_json_error(error))
