"""CSV and TSV with a header. Each row has a question and an answer, or a speaker and a text."""

import csv
import itertools
import re
from collections.abc import Callable, Iterator

from tercet.corpus import tables
from tercet.corpus.messages import Message
from tercet.corpus.readers.overlaps import merge_files
from tercet.corpus.readers.source import Format, SourceFile
from tercet.corpus.readers.timestamps import ParsedTimes, parse_time_column

# The column names of each role, ignoring case, spaces, hyphens and underscores. Earlier names take precedence.
_COLUMN_NAMES = {
    "question": "q question questions prompt query instruction input context source request user human 질문",
    "answer": "a answer answers response reply output target completion assistant bot 답변 대답 답 응답",
    "speaker": "speaker author sender from username user name role character person who "
    "화자 발화자 보낸사람 작성자 이름",
    "text": "text message content utterance body line dialogue msg 내용 메시지 발화 대사 텍스트",
    "time": "timestamp datetime date time createdat sentat 일시 날짜 시간 시각",
    "time_of_day": "time 시간 시각",
    "conversation": "conversationid dialogueid dialogid threadid sessionid chatid convid conversation thread session "
    "channel room chat 대화id 대화번호 대화방",
    "id": "messageid id",
    "parent": "replyto parentid inreplyto replytoid parent",
}
_DOCUMENT_COLUMNS = {"title", "headline", "label", "rating", "제목"}  # with one of these, `author,text` is not a chat

CHAT_COLUMNS = "question and answer, or speaker and text"
NumberedRows = Iterator[tuple[int, list[str]]]  # the line number and the cells
_Row = tuple[int, dict[str, str]]  # the line number, and the cells by role


def assign_roles(columns: list[str]) -> dict[str, int]:
    """Return the column index of each role, or an empty dictionary if `columns` are not those of a chat."""
    names = [re.sub(r"[\s_-]", "", column) for column in columns]
    matches = {role: [names.index(n) for n in aliases.split() if n in names] for role, aliases in _COLUMN_NAMES.items()}
    roles = {role: indices[0] for role, indices in matches.items() if indices}
    if {"speaker", "text"} <= roles.keys():
        return {role: index for role, index in roles.items() if role not in ("question", "answer")}
    if not {"question", "answer"} <= roles.keys():
        return {}
    pair_roles = {role: roles[role] for role in ("question", "answer")}
    if names[roles["question"]] == "instruction" and "input" in names:  # Alpaca's layout splits the question in two
        pair_roles["input"] = names.index("input")
    return pair_roles


def has_chat_columns(columns: list[str]) -> bool:
    """Return whether `columns` are those of a chat, and not of documents that have an author."""
    roles = assign_roles(columns)
    if "speaker" in roles and _DOCUMENT_COLUMNS & set(columns):
        return columns[roles["speaker"]] in ("speaker", "sender", "화자", "발화자")
    return bool(roles)


def read_csv_table(
    source: SourceFile, is_header: Callable[[list[str]], object], expected_columns: str
) -> tuple[list[str], NumberedRows]:
    """Return the columns and the valid rows. `expected_columns` describes the header in the error message."""
    first_lines, lines = tables.peek_header_lines(source.iter_lines())
    if (header := tables.find_header(first_lines, is_header)) is None:
        raise source.create_input_error(1, f"there is no known header. Name the columns {expected_columns}.")

    def iter_valid_rows() -> NumberedRows:
        for line_number, cells in tables.iter_rows(header, lines, source, source.record_error):
            if any(cells[len(header.columns) :]):
                source.record_error(
                    line_number, f"more cells than the header has; quote any cell that contains {header.separator!r}"
                )
            else:
                yield line_number, cells

    return header.columns, iter_valid_rows()


def iter_table_messages(source: SourceFile) -> Iterator[Message]:
    return iter_row_messages(source, *read_csv_table(source, assign_roles, CHAT_COLUMNS))


def iter_row_messages(source: SourceFile, columns: list[str], rows: NumberedRows) -> Iterator[Message]:
    roles = assign_roles(columns)
    role_rows = ((number, {role: cells[index].strip() for role, index in roles.items()}) for number, cells in rows)
    if "question" in roles:
        return _iter_pair_messages(source, role_rows)
    return _iter_timeline_messages(source, list(role_rows), roles)


def _iter_pair_messages(source: SourceFile, rows: Iterator[_Row]) -> Iterator[Message]:
    for line_number, row in rows:
        conversation_id = source.create_conversation_id(line_number)
        yield Message(conversation_id, "question", "\n\n".join(filter(None, (row["question"], row.get("input")))))
        yield Message(conversation_id, "answer", row["answer"])


def _parse_row_times(source: SourceFile, rows: list[_Row], roles: dict[str, int]) -> tuple[list[_Row], ParsedTimes]:
    """Return the `rows` with a valid or empty date, and their times. Errors omit the cell, which is unmasked."""
    time_roles = ("time",) if roles.get("time_of_day") == roles.get("time") else ("time", "time_of_day")
    cells = [" ".join(filter(None, map(row.get, time_roles))) for _, row in rows]
    parsed = parse_time_column(cells, source)
    # A time of day without a date is valid, but does not order the rows.
    is_valid = [
        time is not None or bool(re.fullmatch(r"(?:[\d:. ]+(?i:[ap]m)?)?", cell))
        for cell, time in zip(cells, parsed.times, strict=True)
    ]
    invalid_lines = [line_number for (line_number, _), flag in zip(rows, is_valid, strict=True) if not flag]
    if not invalid_lines:
        return rows, parsed
    if 2 * len(invalid_lines) > (cell_count := sum(map(bool, cells))):
        raise source.create_input_error(
            invalid_lines[0],
            f"{len(invalid_lines):,} of {cell_count:,} cells in the time column are not dates. "
            "Write them like 2024-03-09 19:02, or remove the column.",
        )
    for line_number in invalid_lines:
        source.record_error(line_number, "the cell in the time column is not a date")
    # The notation is inferred from all cells, so it is inferred again without the invalid ones.
    return list(itertools.compress(rows, is_valid)), parse_time_column(
        list(itertools.compress(cells, is_valid)), source
    )


def _iter_timeline_messages(source: SourceFile, rows: list[_Row], roles: dict[str, int]) -> Iterator[Message]:
    rows, (times, is_dated) = _parse_row_times(source, rows, roles)
    deltas = [later - earlier for earlier, later in itertools.pairwise(time for time in times if time is not None)]
    is_descending = sum(delta < 0 for delta in deltas) > sum(delta > 0 for delta in deltas)
    conversation_ids: dict[str, str] = {}
    for (line_number, row), time in list(zip(rows, times, strict=True))[:: -1 if is_descending else 1]:
        conversation_id = conversation_ids.setdefault(
            row.get("conversation", ""), source.create_conversation_id(line_number)
        )
        message_id, parent_id = (row.get("id") or None, row["parent"] or None) if "parent" in row else (None, None)
        if row["speaker"].casefold() != "system":
            yield Message(
                conversation_id, row["speaker"] or None, row["text"], time, message_id, parent_id, is_dated=is_dated
            )


def _is_chat_table(prefix: str) -> bool:
    lines = prefix.split("\n")
    if (header := tables.find_header(lines, assign_roles)) is None or not has_chat_columns(header.columns):
        return False
    roles = assign_roles(header.columns)
    if header.line == 1 and header.separator + " " not in lines[0]:
        return True
    # A line of prose may list such words too, but the following lines then have other numbers of cells.
    reader = csv.reader(lines[header.line :], delimiter=header.separator, skipinitialspace=True)
    rows = [row for row in itertools.islice(reader, 50) if any(row)]
    return 2 * sum(len(row) > max(roles.values()) and not any(row[len(header.columns) :]) for row in rows) >= len(rows)


CSV = Format(_is_chat_table, merge_files(iter_table_messages))
