import json
import zipfile

import duckdb
import pytest

from tercet.corpus import tables
from tercet.corpus.documents import iter_documents
from tercet.corpus.labels import read_labelled_texts
from tercet.errors import InputError

TEXTS = ["The oven is warm.", "We walked, then rested."]
TABLE = f'id,text,score\n1,{TEXTS[0]},1.5\n2,"{TEXTS[1]}",2.5\n'
UNKNOWN_LOG = "".join(
    f"[19:0{index}] <{name}> are you there? call 010-1234-5678\n" for index, name in enumerate(["ann", "bo"] * 3)
)


def read_texts(path, **options):
    return [part for document in iter_documents(path, **options) for part in document.parts]


def write_workbook(path, sheets):
    """Write an OpenDocument spreadsheet from the rows of each sheet name."""
    body = "".join(
        f'<table:table table:name="{name}">'
        + "".join(
            "<table:table-row>"
            + "".join(
                f'<table:table-cell office:value-type="string"><text:p>{c}</text:p></table:table-cell>' for c in row
            )
            + "</table:table-row>"
            for row in rows
        )
        + "</table:table>"
        for name, rows in sheets.items()
    )
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f"<office:spreadsheet>{body}</office:spreadsheet>")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", TABLE),
        ("a.txt", TABLE),
        ("a.csv", f"My notes\n\nID; Text\n1;{TEXTS[0]}\n;\n2;\n3;{TEXTS[1]}\n"),
        ("a.tsv", f"text\tid\n{TEXTS[0]}\t1\n{TEXTS[1]}\t2\n"),
        ("a.csv", f"text\n{TEXTS[0]}\n{TEXTS[1]}\n"),
        ("a.jsonl", "\n".join(json.dumps({"text": text}) for text in [TEXTS[0], None, None, None, TEXTS[1]])),
        ("a.json", json.dumps([{"text": text} for text in [*TEXTS, None]], indent=2)),
        ("a.json", json.dumps(TEXTS)),
        ("a.txt", json.dumps(TEXTS)),
    ],
)
@pytest.mark.parametrize("is_piped", [False, True])
def test_each_row_or_record_is_a_document(name, content, is_piped, tmp_path, run_cli):
    (tmp_path / name).write_text(content)
    if is_piped:
        flags = ["--column", "text"] if name.endswith("sv") else []
        result = run_cli("concepts", "split", "-", *flags, input=content)
    else:
        result = run_cli("concepts", "split", tmp_path / name)
    assert list(map(json.loads, result.stdout.splitlines())) == [{"sentences": [text]} for text in TEXTS]
    assert result.stderr == ""


def test_parquet_row_is_a_document(tmp_path):
    with duckdb.connect() as database:
        rows = database.sql("SELECT 1 AS id, unnest(?) AS text", params=[[TEXTS[0], None, 'Two\n"lines"']])
        rows.write_parquet(str(tmp_path / "a.parquet"))
    assert read_texts(tmp_path / "a.parquet") == [TEXTS[0], 'Two\n"lines"']
    assert read_texts(tmp_path / "a.parquet", column="ID") == ["1"] * 3


def test_workbook_sheet_without_the_column_is_reported_and_skipped(tmp_path, caplog):
    sheets = {"One": [["Notes"], ["id", "Text"], [1, TEXTS[0]]], "Totals": [["sum"], [3]], "Two": [["text"], TEXTS[1:]]}
    write_workbook(tmp_path / "a.ods", sheets)
    assert read_texts(tmp_path / "a.ods") == TEXTS
    assert "(sheet Totals), which has no column 'text'" in caplog.text


def test_table_without_a_text_column_is_rejected(tmp_path):
    (tmp_path / "a.csv").write_text(TABLE.replace("text", "essay"))
    with pytest.raises(InputError, match=r"a\.csv has no column 'text'; it begins 'id,essay,score'.*--column"):
        read_texts(tmp_path / "a.csv")
    assert read_texts(tmp_path / "a.csv", column="Essay") == TEXTS


@pytest.mark.parametrize("text", ["Images, text, sound\nand more, of it, too", "[1] A note.", "text\nis a word"])
def test_prose_is_not_mistaken_for_a_table_or_json(text, tmp_path):
    (tmp_path / "a.txt").write_text(text)
    assert read_texts(tmp_path / "a.txt") == [text]


@pytest.mark.parametrize(
    ("name", "content", "line_number"),
    [
        ("a.jsonl", '{"text": "a"}\n{"text": \n{"text": "b"}\n', 2),
        ("a.jsonl", '{"text": "a"}\n\n{"title": "x"}\n{"text": "b"}\n', 3),
        ("a.jsonl", '{"text": "a"}\n{"x": ' + "[" * 200_000 + "]" * 200_000 + '}\n{"text": "b"}\n', 2),
        ("a.json", '[\n{"text": "a"},\n{"text": 1},\n"b"\n]', 3),
        ("a.csv", "id,text\n1,a\n2,x,y\n3,b\n", 3),
        ("a.csv", 'id,text\n1,"unclosed\n2,a\n3,b\n', 2),
        ("a.csv", 'id,text\n1,a\n2,"x" y\n3,b\n', 3),
    ],
    ids=lambda value: str(value)[:20],
)
def test_corrupt_record_is_reported_and_skipped(name, content, line_number, tmp_path, caplog):
    (tmp_path / name).write_text(content)
    assert read_texts(tmp_path / name) == ["a", "b"]
    assert "Skipped 1 of 3 records" in caplog.text and f"{name}, line {line_number}:" in caplog.text


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('\n{"title": "x"}\n', "line 2: .*1 of 1 records.*--column"),
        ('{"text": "a"}\n{"text": 1}\n{"text": 2}\n', "line 2: .*2 of 3 records"),
        ("[" * 200_000 + "]" * 200_000, "line 1: "),
    ],
    ids=["all", "most", "nested"],
)
def test_mostly_corrupt_file_is_rejected(content, expected, tmp_path):
    (tmp_path / "a.jsonl").write_text(content)
    with pytest.raises(InputError, match=expected):
        read_texts(tmp_path / "a.jsonl")


def test_unquoted_tsv_keeps_an_unclosed_quotation_mark(tmp_path):
    (tmp_path / "a.tsv").write_text('id\ttext\n1\t"Stop\n2\tGo\n')
    assert read_texts(tmp_path / "a.tsv") == ['"Stop', "Go"]


def test_repeated_unclosed_quotation_marks_are_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "_MAX_REPARSED_LINES", 100)
    (tmp_path / "a.csv").write_text("id,text\n" + 'a","b\n' * 200)
    with pytest.raises(InputError, match="line 3: a quotation mark is misplaced"):
        read_texts(tmp_path / "a.csv")


@pytest.mark.parametrize("command", [("words", "train"), ("concepts", "split")], ids=" ".join)
@pytest.mark.parametrize("is_piped", [False, True])
def test_chat_log_in_an_unknown_dialect_is_rejected(command, is_piped, tmp_path, run_cli):
    (tmp_path / "a.log").write_text(UNKNOWN_LOG)
    arguments = ["-" if is_piped else tmp_path / "a.log", *(["-o", tmp_path / "model"] if "train" in command else [])]
    message = run_cli(*command, *arguments, input=UNKNOWN_LOG, should_succeed=False).stderr
    assert "chat log in no known format" in message and "Convert it to a CSV" in message


def test_incomplete_labelled_records_are_skipped(tmp_path, caplog):
    (tmp_path / "a.csv").write_text("text,label\nWe won,glad\nNo label,\nOh no,sad\n")
    assert read_labelled_texts(tmp_path / "a.csv") == {"glad": ["We won"], "sad": ["Oh no"]}
    assert "text or label is empty: 1" in caplog.text
