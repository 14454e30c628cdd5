"""Parquet, workbooks, the Messages database, and binary files in no known format."""

import contextlib
import gzip
import itertools
import random
import shutil
import sqlite3
import zipfile

import duckdb
import pytest

from tercet.corpus.readers.binary_tables import iter_sheet_lines, iter_table_rows
from tercet.corpus.readers.formats import FORMATS, find_exports
from tercet.errors import InputError

MARCH_9_1902 = 1_710_010_920
SCHEMAS = "http://schemas.openxmlformats.org"


def write_parquet(path, query):
    duckdb.sql(query).write_parquet(str(path))
    return path


def format_cell(reference, value):
    if isinstance(value, str):
        return f'<c r="{reference}" t="inlineStr"><is><t>{value}</t></is></c>'
    return f'<c r="{reference}"><v>{value}</v></c>'


def write_workbook(path, sheets):
    """Write `sheets`, which maps each name to the values by cell reference. The sheet `Hidden` is hidden."""
    relationships = f"{SCHEMAS}/officeDocument/2006/relationships"
    entries = links = ""
    with zipfile.ZipFile(path, "w") as archive:
        for index, (name, cells) in enumerate(sheets.items(), 1):
            state = "hidden" if name == "Hidden" else "visible"
            entries += f'<sheet name="{name}" sheetId="{index}" state="{state}" r:id="r{index}"/>'
            links += f'<Relationship Id="r{index}" Type="{relationships}/worksheet" Target="worksheets/{index}.xml"/>'
            rows = itertools.groupby(cells.items(), lambda item: item[0][1:])
            data = "".join(
                f'<row r="{number}">{"".join(itertools.starmap(format_cell, row))}</row>' for number, row in rows
            )
            archive.writestr(f"xl/worksheets/{index}.xml", f"<worksheet><sheetData>{data}</sheetData></worksheet>")
        archive.writestr(
            "xl/workbook.xml", f'<workbook xmlns:r="{relationships}"><sheets>{entries}</sheets></workbook>'
        )
        archive.writestr("xl/_rels/workbook.xml.rels", f"<Relationships>{links}</Relationships>")
        root = f'<Relationship Id="r" Type="{relationships}/officeDocument" Target="xl/workbook.xml"/>'
        archive.writestr("_rels/.rels", f"<Relationships>{root}</Relationships>")
    return path


def read_texts(path):
    return [message.text for message in find_exports(path).iter_messages()]


@pytest.mark.parametrize(
    "query",
    [
        "SELECT 'Lunch?' AS Question, 'At one.' AS Answer, '\\xFF'::BLOB AS image",
        "SELECT * FROM (VALUES ('Ann', 'Lunch?', 7), ('Bo', 'At one.', NULL)) t(speaker, text, conversation)",
        "SELECT ['Lunch?', 'At one.'] AS turns",
        "SELECT [{'from': 'human', 'value': 'Lunch?'}, {'from': 'gpt', 'value': 'At one.'}] AS conversations",
        "SELECT 'a' AS prompt, 'b' AS response, [{'role': 'system', 'content': 'Be brief.'}, "
        "{'role': 'user', 'content': 'Lunch?'}, {'role': 'assistant', 'content': 'At one.'}] AS messages",
    ],
)
def test_parquet_layouts_are_read(query, tmp_path):
    assert read_texts(write_parquet(tmp_path / "chat[1].parquet", query)) == ["Lunch?", "At one."]


def test_parquet_timestamp_is_read(tmp_path):
    query = "SELECT 'Ann' AS speaker, 'Lunch?' AS text, TIMESTAMPTZ '2024-03-09 20:02:00+01' AS created_at"
    assert next(find_exports(write_parquet(tmp_path / "a.parquet", query)).iter_messages()).time == MARCH_9_1902


def test_overlapping_parquet_chats_are_merged(tmp_path):
    query = "SELECT i % 2 AS speaker, 'message ' || i AS text, 1710010920 + 60 * i AS time FROM range({}, {}) t(i)"
    write_parquet(tmp_path / "old.parquet", query.format(0, 20))
    write_parquet(tmp_path / "new.parquet", query.format(10, 30))
    assert read_texts(tmp_path) == [f"message {index}" for index in range(30)]


def test_corrupt_parquet_row_is_reported(tmp_path):
    path = write_parquet(
        tmp_path / "a.parquet", "SELECT * FROM (VALUES (1, NULL), (2, ['Lunch?', 'At one.'])) t(id, turns)"
    )
    exports = find_exports(path)
    assert [message.text for message in exports.iter_messages()] == ["Lunch?", "At one."]
    assert "line 2: column `turns`" in exports.errors.examples[0]


def test_truncated_parquet_is_an_error(tmp_path):
    path = write_parquet(tmp_path / "a.parquet", "SELECT ['Lunch?', 'At one.'] AS turns")
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match="truncated or corrupt"):
        read_texts(path)


def test_table_of_documents_is_not_an_export(tmp_path):
    path = write_parquet(tmp_path / "a.parquet", "SELECT 'Kilns' AS title, 'Ann' AS author, E'Hot,\\nred' AS text")
    assert not find_exports(path, strict=False).sources
    assert [list(lines) for _, lines in iter_sheet_lines(path)] == [
        ["title,author,text\n", 'Kilns,Ann,"Hot,\n', 'red"\n']
    ]
    with pytest.raises(InputError, match="no columns of a chat"):
        find_exports(path)


def test_workbook_is_read_from_a_file_a_directory_a_zip_and_a_gzip(tmp_path):
    pairs = {"B2": "Studio chat", "B4": "Q", "C4": "A", "B5": "How many?", "C5": 12, "B7": "Lunch?", "C7": "At one."}
    (tmp_path / "export").mkdir()
    sheets = {"Notes": {"A1": "Draft"}, "Empty": {}, "Hidden": pairs, "Chat": pairs}
    path = write_workbook(tmp_path / "export/chat.xlsx", sheets)
    (tmp_path / "chat.xlsx.gz").write_bytes(gzip.compress(path.read_bytes()))
    archive = shutil.make_archive(str(path.parent), "zip", path.parent)
    for input_path in (path, path.parent, archive, tmp_path / "chat.xlsx.gz"):
        assert read_texts(input_path) == ["How many?", "12", "Lunch?", "At one."]
    assert [row.number for row in iter_table_rows(path) if "Lunch?" in row.cells] == [7]


def create_attributed_body(text):
    data = text.encode()
    length = bytes([len(data)]) if len(data) < 128 else b"\x81" + len(data).to_bytes(2, "little")
    return b"\x04\x0bstreamtyped\x81\xe8\x03\x84\x84\x08NSString\x01\x94\x84\x01+" + length + data + b"\x86\x84\x02iI"


@pytest.mark.parametrize("journal_mode", ["delete", "wal"])
def test_messages_database_is_read(journal_mode, tmp_path):
    rows = [  # text, attributedBody, is_from_me, associated_message_type
        ("\ufffcIs the kiln hot?", None, 1, 0),
        ("Loved a message", None, 0, 2000),
        (None, create_attributed_body("아직" * 50), 0, 0),
        (None, create_attributed_body("truncated")[:-9], 0, 0),
        (None, create_attributed_body("Call me."), 1, 0),
    ]
    with contextlib.closing(sqlite3.connect(tmp_path / "chat.db")) as database:
        database.executescript(f"""
            PRAGMA journal_mode = {journal_mode};
            CREATE TABLE message (guid, date, handle_id, text, attributedBody, is_from_me, associated_message_type);
            CREATE TABLE handle AS SELECT 'Bo' AS id;
            CREATE TABLE chat AS SELECT 'Bo' AS chat_identifier;
        """)
        date = (MARCH_9_1902 - 978_307_200) * 10**9
        database.executemany(f"INSERT INTO message VALUES (random() || '', {date}, 1, ?, ?, ?, ?)", rows)
        database.execute("CREATE TABLE chat_message_join AS SELECT 1 AS chat_id, ROWID AS message_id FROM message")
        database.execute("INSERT INTO message (guid, text) VALUES ('deleted', 'Secret')")
        database.commit()
        exports = find_exports(tmp_path)
        messages = list(exports.iter_messages())
    assert [(m.speaker, m.text) for m in messages] == [
        ("Me", "Is the kiln hot?"),
        ("Bo", "아직" * 50),
        ("Me", "Call me."),
    ]
    assert messages[0].time == MARCH_9_1902
    assert exports.errors.examples == [f"{tmp_path / 'chat.db'}, message 4: attributedBody is invalid: it is truncated"]


@pytest.mark.parametrize(
    "data", [random.Random(0).randbytes(4096), b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", b"%PDF-1.7\n%\xe2"]
)
def test_binary_file_lists_the_formats_and_no_encoding(data, tmp_path):
    (tmp_path / "export").write_bytes(data)
    with pytest.raises(InputError, match=f"binary file .* {', '.join(FORMATS)}") as error:
        find_exports(tmp_path / "export")
    assert "--encoding" not in str(error.value)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
def test_utf16_text_is_not_reported_as_binary(encoding, tmp_path):
    (tmp_path / "chat.csv").write_text("question,answer\nLunch?,At one.\n", encoding)
    with pytest.raises(InputError, match="--encoding"):
        find_exports(tmp_path / "chat.csv")
