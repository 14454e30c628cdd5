"""The rows of a table with required columns: CSV, TSV, Parquet or a workbook."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tercet.corpus import tables
from tercet.corpus.input_files import iter_sheets
from tercet.corpus.readers.source import SourceFile
from tercet.corpus.valid_records import iter_valid_records
from tercet.errors import InputError
from tercet.progress import logger

_MAX_QUOTED_CHARS = 200
_COLUMN_NAME = re.compile(r"(?:[^\W\d]{1,30}(?:[ .-][^\W\d]{1,30})?\d?)?")  # one or two words, or empty


class Table(NamedTuple):
    columns: list[str]  # normalized
    rows: Iterator[list[str]]  # each has a cell for every column


def iter_tables(source: SourceFile, required_columns: Sequence[str], remedy: str) -> Iterator[Table]:
    """Yield each sheet that has `required_columns`. If there is none, raise `InputError` with `remedy`."""
    required_names = set(map(tables.normalize_column_name, required_columns))
    column_names = " and ".join(f"'{name}'" for name in required_columns)
    skipped_sheets, has_table = [], False
    for sheet, lines in iter_sheets(source):
        first_lines, lines = tables.peek_header_lines(lines)
        if header := tables.find_header(first_lines, required_names.issubset):
            has_table = True
            rows = _iter_complete_rows(sheet, header, lines)
            row_remedy = f"Quote any cell that contains {header.separator!r}, and double the quotation marks in it."
            yield Table(header.columns, iter_valid_records(rows, sheet.errors, row_remedy))
        elif nonblank_lines := list(filter(None, map(str.strip, first_lines))):
            skipped_sheets.append((sheet, nonblank_lines))
    for sheet, first_lines in skipped_sheets:
        if not has_table:
            raise InputError(f"{sheet} has no column {column_names}{_quote_header(first_lines)}. {remedy}")
        logger.warning(f"Skipped {sheet}, which has no column {column_names}.")


def _quote_header(lines: list[str]) -> str:
    """Return a clause that quotes `lines[0]`, or "" if that line may be data, which would be quoted unmasked."""
    header, *rows = ([cell.strip(' "') for cell in re.split(r"[,\t;|]", line[:_MAX_QUOTED_CHARS])] for line in lines)
    has_repeated_cell = any(set(header).intersection(filter(None, row)) for row in rows)  # such as a speaker
    if has_repeated_cell or not all(map(_COLUMN_NAME.fullmatch, header)):
        return ""
    return f"; it begins {lines[0][:_MAX_QUOTED_CHARS]!r}"


def _iter_complete_rows(source: SourceFile, header: tables.Header, lines: Iterator[str]) -> Iterator[list[str]]:
    column_count = len(header.columns)
    for line_number, cells in tables.iter_rows(header, lines, source, source.record_error, source.on_skip):
        if any(cells[column_count:]):
            source.record_error(line_number, "the row has more cells than the header")
        else:
            yield cells
