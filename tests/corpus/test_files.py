"""The limits on input, and the errors for a file that is not text."""

import gzip
import io
import json
import random
import zipfile

import pytest

import tercet
from tercet.corpus import files, json_input
from tercet.errors import InputError

RECORD = json.dumps({"turns": ["where is the hammer?", "it is in the shed."]})
DEEP_ARRAY = "[" * 1_000_000 + "]" * 1_000_000
READING_COMMANDS = ["chat prepare -o out", "concepts split", "words train -o out"]
LINE_LIMIT = 1 << 21


@pytest.fixture(autouse=True)
def small_limits(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(files, "MAX_LINE_LENGTH", LINE_LIMIT)
    monkeypatch.setattr(json_input, "_MIN_DOCUMENT_LIMIT", LINE_LIMIT)


def test_line_iterators_accept_the_limit_and_reject_more(tmp_path):
    lines = ["a\n", "b" * (LINE_LIMIT - 1) + "\n", "c" * LINE_LIMIT + "\n"]
    (path := tmp_path / "a").write_text("".join(lines))
    for iterator in (
        files.iter_text(path),
        files.iter_chunk_lines(files.iter_text(path, chunk_size=1 << 16), path),
        map(bytes.decode, files.iter_byte_lines(io.BytesIO(path.read_bytes()), path)),
    ):
        assert [next(iterator), next(iterator)] == lines[:2]
        with pytest.raises(InputError, match="a, line 3: the line exceeds the limit of 2,097,152"):
            next(iterator)


@pytest.mark.parametrize("command", READING_COMMANDS)
@pytest.mark.parametrize("container", ["gz", "zip"])
@pytest.mark.parametrize(
    "prefix",
    [
        '{"turns": ["',
        '[{"turns": ["',
        RECORD + '\n{"turns": ["',
        "3/9/24, 7:02 PM - Bo: hi\n3/9/24, 7:03 PM - Ann: ",
        "question,answer\nhi,",
        "From ann@example.org Mon Mar  4 09:00:00 2024\nFrom: ann@example.org\n\n",
    ],
    ids=["record", "array", "second-record", "whatsapp", "csv", "mbox"],
)
def test_huge_compressed_line_is_rejected(run_cli, tmp_path, command, container, prefix):
    content, path = prefix.encode() + b"a " * LINE_LIMIT, tmp_path / f"huge.{container}"
    if container == "gz":
        path.write_bytes(gzip.compress(content))
    else:
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("chat.txt", content)
    message = run_cli(*command.split(), path, should_succeed=False).stderr
    assert path.name in message and "exceeds the limit" in message


def test_words_train_reads_one_huge_line(tmp_path):
    (path := tmp_path / "text8").write_text("cat dog " * (LINE_LIMIT // 4))
    assert tercet.WordVectors.train(path, epochs=1, dim=16).counts.tolist() == [LINE_LIMIT // 4] * 2


@pytest.mark.parametrize("template", ["[{}]", "{}"], ids=["array", "object"])
def test_minified_json_may_exceed_the_line_limit(tmp_path, template):
    padding = random.Random(0).randbytes(LINE_LIMIT).hex()
    content = template.format(json.dumps(json.loads(RECORD) | {"padding": padding}))
    (path := tmp_path / "export.json.gz").write_bytes(gzip.compress(content.encode(), 1))
    assert tercet.prepare_dialogues(path, "out").dialogues == 1


def test_uncompressed_document_has_a_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(json_input, "_MAX_DOCUMENT_BYTES", 1 << 20)
    (tmp_path / "a.json").write_text(DEEP_ARRAY)
    with pytest.raises(InputError, match="limit of 1 MiB for a JSON document"):
        json_input.read_json_bytes(tmp_path / "a.json")


@pytest.mark.parametrize("command", READING_COMMANDS)
@pytest.mark.parametrize("template", ["{}", "[{}]"], ids=["line", "array"])
def test_deeply_nested_json_is_rejected(run_cli, tmp_path, command, template):
    (tmp_path / "deep.json").write_text(template.format(f'{RECORD[:-1]}, "extra": {DEEP_ARRAY}}}'))
    message = run_cli(*command.split(), "deep.json", should_succeed=False).stderr
    assert "deep.json, line 1: the JSON is nested too deeply (up to 500 levels" in message


def test_deeply_nested_record_is_skipped_and_the_rest_is_kept(tmp_path):
    records = [f'{RECORD[:-1]}, "extra": {extra}}}\n' for extra in ("[" * 499 + "]" * 499, DEEP_ARRAY)]
    (tmp_path / "a.jsonl").write_text("".join(records))
    report = tercet.prepare_dialogues("a.jsonl", "out")
    assert (report.dialogues, report.damaged.count) == (1, 1)
    assert report.damaged.examples[0].startswith("a.jsonl, line 2: the JSON is nested too deeply")


def test_deeply_nested_plan_and_manifest_are_rejected(tmp_path):
    (tmp_path / "tercet.json").write_text(f'{{"data": {{"a": {DEEP_ARRAY}}}}}')
    with pytest.raises(tercet.TercetError, match="nested too deeply"):
        tercet.Plan.load("tercet.json")
    with pytest.raises(tercet.TercetError, match=r"tercet\.json is corrupt"):
        tercet.load(tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize(
    "content",
    [random.Random(0).randbytes(5000), b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", b"%PDF-1.7\n%\x81\xe3\n", bytes(100)],
    ids=["random", "png", "pdf", "zeros"],
)
def test_binary_file_error_suggests_no_encoding(tmp_path, content, encoding):
    (tmp_path / "a").write_bytes(content)
    with pytest.raises(InputError, match="a binary file") as error:
        list(files.iter_text(tmp_path / "a", encoding))
    assert "encoding" not in str(error.value)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-be"])
@pytest.mark.parametrize("text", ["Hello there.\n", "오늘 날씨 어때?\n"])
def test_wide_text_error_names_its_encoding(tmp_path, encoding, text):
    (tmp_path / "a").write_text(text, encoding)
    with pytest.raises(InputError, match=rf"pass --encoding {encoding}\.$"):
        list(files.iter_text(tmp_path / "a"))
    assert list(files.iter_text(tmp_path / "a", encoding)) == [text]


@pytest.mark.parametrize(
    ("content", "expected"),
    [("hi\n오늘 날씨 어때?\n".encode("cp949"), "line 2: .*--encoding"), (b"hello\nthere\0\n", "line 2: .*NUL")],
)
def test_invalid_text_error_names_the_line_and_the_cause(tmp_path, content, expected):
    (tmp_path / "a").write_bytes(content)
    with pytest.raises(InputError, match=expected):
        list(files.iter_text(tmp_path / "a"))
