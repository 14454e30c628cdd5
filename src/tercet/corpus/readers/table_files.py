"""Chats in Parquet files and workbooks: the columns of a CSV chat, or a column with a list of turns in each row."""

import dataclasses
import itertools
import operator
from collections.abc import Callable, Iterator

import msgspec

from tercet.corpus.dialogues import Dialogue
from tercet.corpus.messages import Message
from tercet.corpus.readers.assistants import Turn, iter_turn_messages
from tercet.corpus.readers.binary_tables import TableRow, is_parquet, is_workbook, iter_table_rows
from tercet.corpus.readers.overlaps import merge_files
from tercet.corpus.readers.prepared import iter_dialogue_messages
from tercet.corpus.readers.source import Format, SourceFile
from tercet.corpus.readers.spreadsheets import (
    CHAT_COLUMNS,
    NumberedRows,
    assign_roles,
    has_chat_columns,
    iter_row_messages,
)
from tercet.corpus.tables import normalize_column_name

_MAX_HEADER_ROW = 20
_LIST_COLUMNS = ("messages", "conversations", "conversation", "turns", "dialog", "dialogue")


@dataclasses.dataclass
class _Table:
    source: SourceFile
    columns: list[str]
    list_column: str | None
    rows: NumberedRows


def _find_list_column(columns: list[str], rows: list[TableRow]) -> str | None:
    """Return the column that holds lists of turns. The same names may also denote an id or a text."""
    for name in filter(columns.__contains__, _LIST_COLUMNS):
        if any(row.cells[columns.index(name)].replace(" ", "").startswith(('[{"', '["', "[\n")) for row in rows):
            return name
    return None


def _iter_data_rows(rows: Iterator[TableRow], columns: list[str]) -> NumberedRows:
    for row in rows:
        is_header = all(map(operator.eq, map(normalize_column_name, row.cells), columns))
        if any(map(str.strip, row.cells)) and not is_header:
            yield row.number, row.cells


def _iter_tables(source: SourceFile, is_header: Callable[[list[str]], object]) -> Iterator[_Table]:
    """Yield each sheet that has a list column, or a header that satisfies `is_header`."""
    for sheet, rows in itertools.groupby(iter_table_rows(source.path), operator.attrgetter("sheet")):
        first_rows = list(itertools.islice(rows, 2 * _MAX_HEADER_ROW))
        for row_count, row in enumerate(first_rows[: _MAX_HEADER_ROW if sheet else 1], 1):
            columns = list(map(normalize_column_name, row.cells))
            if (list_column := _find_list_column(columns, first_rows[row_count:])) or is_header(columns):
                data_rows = _iter_data_rows(itertools.chain(first_rows[row_count:], rows), columns)  # noqa: B031
                yield _Table(dataclasses.replace(source, sheet=sheet), columns, list_column, data_rows)
                break


def _iter_list_messages(table: _Table, list_column: str) -> Iterator[Message]:
    source = table.source
    for row_number, cells in table.rows:
        row = dict(zip(table.columns, cells, strict=True))
        conversation_id = source.create_conversation_id(row_number)
        try:
            turns = msgspec.json.decode(row[list_column] or "null", type=list[str | Turn], strict=False)
            weights = msgspec.json.decode(row.get("weights") or "null", type=list[float] | None)
            dialogue = Dialogue([turn for turn in turns if isinstance(turn, str)], weights)
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            source.record_error(row_number, f"column `{list_column}`: {error}")
            continue
        thread = f"{source} {row['thread']}" if row.get("thread") else None
        yield from iter_dialogue_messages(dialogue, conversation_id, thread)
        yield from iter_turn_messages(conversation_id, [turn for turn in turns if isinstance(turn, Turn)])


def _has_chat_table(source: SourceFile) -> bool:
    return any(_iter_tables(source, has_chat_columns))


def _iter_messages(source: SourceFile) -> Iterator[Message]:
    has_table = False
    for table in _iter_tables(source, assign_roles):
        has_table = True
        if table.list_column:
            yield from _iter_list_messages(table, table.list_column)
        else:
            yield from iter_row_messages(table.source, table.columns, table.rows)
    if not has_table:
        raise source.create_input_error(1, f"there is no known header. Name the columns {CHAT_COLUMNS}.")


def _iter_merged_messages(sources: list[SourceFile]) -> Iterator[Message]:
    """Merge overlapping chats. Datasets with a conversation per row are streamed instead."""
    chats = []
    for source in sources:
        if len(sources) == 1 or any(table.list_column for table in _iter_tables(source, assign_roles)):
            yield from _iter_messages(source)
        else:
            chats.append(source)
    yield from merge_files(_iter_messages)(chats)


PARQUET = Format(
    lambda prefix: False,
    _iter_merged_messages,
    is_binary_match=lambda source: is_parquet(source.path) and _has_chat_table(source),
)
XLSX = dataclasses.replace(PARQUET, is_binary_match=lambda source: is_workbook(source.path) and _has_chat_table(source))
