"""Classification of an input file or pipe as JSON, a table or plain text."""

import csv
import itertools
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tercet.corpus import tables
from tercet.corpus.files import describe_files, get_suffix, iter_text
from tercet.corpus.readers.binary_tables import is_binary_table, iter_sheet_lines
from tercet.corpus.readers.source import SourceFile

TEXT_COLUMN = "text"
_PREFIX_CHARS = 1 << 16
_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_TABLE_SUFFIXES = (".csv", ".tsv")
_JSON_START = re.compile(r'\s*(?:(?:\[\s*)?\{\s*"|\[\s*"(?:[^"\\\n]|\\.)*"\s*,\s*")')
_SAMPLE_ROWS = 20  # that confirm the header of a file without a table's suffix


@dataclass(frozen=True)
class _PipeCopy(SourceFile):
    name: str = ""

    def __str__(self) -> str:
        return self.name


class InputFile:
    """A file or pipe whose `prefix` has been read. `text` yields all of it, in lines or chunks of `chunk_size`."""

    def __init__(self, path: Path, encoding: str, chunk_size: int | None = None) -> None:
        self.path, self.encoding, self.is_binary_table = path, encoding, is_binary_table(path)
        text = iter(()) if self.is_binary_table else iter_text(path, encoding, chunk_size)
        first_chunks, char_count = [], 0
        while char_count < _PREFIX_CHARS and (chunk := next(text, None)) is not None:
            first_chunks.append(chunk)
            char_count += len(chunk)
        self.prefix = "".join(first_chunks)[:_PREFIX_CHARS]
        self.text: Iterator[str] = itertools.chain(first_chunks, text)

    @property
    def is_json(self) -> bool:
        return get_suffix(self.path) in _JSON_SUFFIXES or bool(_JSON_START.match(self.prefix))

    @property
    def is_table(self) -> bool:
        return self.is_binary_table or get_suffix(self.path) in _TABLE_SUFFIXES or _has_text_header(self.prefix)

    @contextmanager
    def open_source(self) -> Iterator[SourceFile]:
        """Yield a source that can be read repeatedly. A pipe is copied to a temporary file."""
        if self.path.is_file():
            yield SourceFile(self.path, self.encoding)
            return
        with tempfile.TemporaryDirectory() as temporary_directory:
            copy_path = Path(temporary_directory, "input")
            with copy_path.open("w", encoding="utf-8") as copy:
                copy.writelines(self.text)
            yield _PipeCopy(copy_path, "utf-8", name=describe_files([self.path]))


def _has_text_header(prefix: str) -> bool:
    """Return whether the first line names several columns, including `text`, and the next rows have as many cells."""
    lines = prefix.lstrip("\n").split("\n")
    header = tables.find_header(lines[:1], lambda columns: len(columns) > 1 and TEXT_COLUMN in columns)
    if header is None or header.separator + " " in lines[0]:
        return False
    rows = list(itertools.islice(filter(any, csv.reader(lines[1:], delimiter=header.separator)), _SAMPLE_ROWS))
    return 2 * sum(len(row) == len(header.columns) for row in rows) > len(rows)


def iter_sheets(source: SourceFile) -> Iterator[tuple[SourceFile, Iterator[str]]]:
    """Yield the source and the CSV lines of each sheet. Only a workbook has more than one."""
    if is_binary_table(source.path):
        for sheet, lines in iter_sheet_lines(source.path):
            yield SourceFile(source.path, source.encoding, sheet=sheet, on_skip=source.on_skip), lines
    else:
        yield source, source.iter_lines()
