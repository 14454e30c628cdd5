"""Tolerant parsing of CSV and TSV: any common separator, any case, empty rows, and a title above the header."""

import csv
import itertools
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from tercet.errors import InputError

_SEPARATORS = ",\t;|"
_MAX_HEADER_LINE = 20
_MAX_FIELD_CHARS = 1 << 24
_MAX_REPARSED_LINES = 1_000_000

csv.field_size_limit(max(csv.field_size_limit(), _MAX_FIELD_CHARS))


@dataclass(frozen=True)
class Header:
    columns: list[str]  # normalized
    separator: str
    line: int  # 1-based


def normalize_column_name(cell: str) -> str:
    return cell.strip().casefold()


def peek_header_lines(lines: Iterator[str]) -> tuple[list[str], Iterator[str]]:
    """Return the lines that `find_header` searches, and an iterator over all `lines`."""
    first_lines = list(itertools.islice(lines, _MAX_HEADER_LINE))
    return first_lines, itertools.chain(first_lines, lines)


def find_header(lines: list[str], predicate: Callable[[list[str]], object]) -> Header | None:
    """Return the first line whose columns, under some separator, satisfy `predicate`."""
    for line_number, line in enumerate(lines[:_MAX_HEADER_LINE], 1):
        for separator in _SEPARATORS if len(line) < _MAX_FIELD_CHARS else ():
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            if predicate(columns := list(map(normalize_column_name, cells))):
                return Header(columns, separator, line_number)
    return None


def iter_rows(
    header: Header,
    lines: Iterator[str],
    name: object,
    record_error: Callable[[int, str], None] | None = None,
    on_blank_row: Callable[[], object] = lambda: None,
) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and cells of each non-empty row below `header`. Short rows are padded with empty cells.

    A misplaced quotation mark raises `InputError`. With `record_error`, its line is passed to that and skipped instead.
    `on_blank_row` is called for each other row that is skipped: an empty one, or a repetition of the header.
    """
    unread_lines = itertools.islice(lines, header.line, None)
    row_lines: list[str] = []  # of the current row
    pending_lines = deque[str]()  # consumed by an unclosed quotation mark, and parsed again

    def read_line() -> str | None:
        if (line := pending_lines.popleft() if pending_lines else next(unread_lines, None)) is not None:
            row_lines.append(line)
        return line

    def create_reader() -> Iterator[list[str]]:
        return csv.reader(iter(read_line, None), delimiter=header.separator, skipinitialspace=True, strict=True)

    reader, line_number, column_count, reparse_count = create_reader(), header.line + 1, len(header.columns), 0
    while True:
        try:
            row = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            reason, is_tsv = f"a quotation mark is misplaced ({error})", header.separator == "\t"
            can_recover = record_error and reparse_count <= _MAX_REPARSED_LINES + line_number  # keeps time linear
            if not (can_recover or (is_tsv and len(row_lines) == 1)):
                raise InputError(
                    f"{name}, line {line_number}: {reason}. "
                    "Enclose the entire cell in quotation marks, and double those inside it."
                ) from None
            pending_lines.extendleft(reversed(row_lines[1:]))
            reader, reparse_count = create_reader(), reparse_count + len(row_lines) - 1
            del row_lines[1:]
            row = row_lines[0].rstrip("\n").split("\t") if is_tsv else []  # TSV is often written without quoting
            if record_error and not is_tsv:
                record_error(line_number, reason)
                line_number += 1
                row_lines.clear()
                continue
        # Concatenated files repeat the header. With a single column, it is indistinguishable from a cell.
        if any(map(str.strip, row)) and (column_count == 1 or list(map(normalize_column_name, row)) != header.columns):
            padding = [""] * (column_count - len(row))
            yield line_number, [row_lines[0].rstrip("\n")] if column_count == 1 < len(row) else row + padding
        else:
            on_blank_row()
        line_number += len(row_lines)
        row_lines.clear()
