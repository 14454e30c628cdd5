"""Chats as training documents: each message is masked and retained, or else reported or rejected."""

import json
import zipfile

import pytest

from tercet.corpus.document_settings import DocumentSettings
from tercet.corpus.documents import iter_documents
from tercet.corpus.files import MAX_LINE_LENGTH
from tercet.corpus.readers.formats import find_exports
from tercet.corpus.training_data import iter_training_documents
from tercet.errors import InputError

TEXT, MASKED_TEXT = "Call 010-1234-5678 today.", "Call <phone> today."
WHATSAPP_LOG = f"3/19/24, 7:02 PM - Ann: {TEXT}\n3/19/24, 7:03 PM - Bo: The kiln is hot.\n"
HTML_EXPORTS = {
    "Telegram": '<!DOCTYPE html>\n<html><head><title>Exported Data</title></head>\n<body onload="CheckLocation();">',
    "Messenger": '<html><body><div class="pam _3-95 _2pi0 _2lej uiBoxWhite noborder">',
    "Instagram": '<html><body><section class="_3-95 _a6-g">',
    "DiscordChatExporter": "\ufeff\n<!DOCTYPE html><html><head><style>.chatlog__message-group{margin:0}</style>",
}


def read_texts(inputs, **options):
    return [
        text for document in iter_training_documents(inputs, DocumentSettings(**options)) for text in document.parts
    ]


def write_zip(path, members):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


@pytest.mark.parametrize("column", [None, "text"])
@pytest.mark.parametrize("key", ["author", "user", "from", "username", "role", "User_Name", "작성자"])
def test_record_with_a_speaker_key_is_masked(key, column, tmp_path, write_jsonl):
    file = write_jsonl(tmp_path / "a.jsonl", [{"text": TEXT}, {key: "Ann", "text": TEXT}])
    assert read_texts(file, column=column) == [TEXT, MASKED_TEXT]


@pytest.mark.parametrize(
    ("record", "column", "expected"),
    [
        ({"question": "Which number?", "answer": TEXT}, "answer", MASKED_TEXT),
        ({"question": TEXT, "answer": "Sure."}, "question", MASKED_TEXT),
        ({"Q": "What is your password?", "A": "hunter2x"}, "A", "<password>"),
        ({"author": {"id": 1}, "content": TEXT}, "content", MASKED_TEXT),
        ({"sender": "Ann", "note": TEXT}, "note", MASKED_TEXT),
        ({"author": "Ann", "title": "Kilns", "text": TEXT}, None, TEXT),
    ],
)
def test_record_keys_are_classified_like_a_header(record, column, expected, tmp_path, write_jsonl):
    assert read_texts(write_jsonl(tmp_path / "a.jsonl", [record]), column=column) == [expected]


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("app", HTML_EXPORTS)
def test_html_export_is_rejected(app, strict, tmp_path):
    members = {"messages.html": HTML_EXPORTS[app] + TEXT, "chat.txt": WHATSAPP_LOG}
    (directory := tmp_path / "export").mkdir()
    for name, content in members.items():
        (directory / name).write_text(content)
    for path in (directory, directory / "messages.html", write_zip(tmp_path / "a.zip", members)):
        with pytest.raises(InputError, match=rf"messages\.html is an HTML export of .*{app}.* as JSON"):
            find_exports(path, strict=strict)


def test_piped_html_export_is_rejected(run_cli):
    result = run_cli("concepts", "split", "-", input=HTML_EXPORTS["Telegram"] + TEXT, should_succeed=False)
    assert "HTML export of Telegram" in result.stderr


def test_other_html_is_plain_text(tmp_path):
    html = '<html><title>Exported Data</title><div class="page_wrap chatlog">Select _a6-g.</div></html>'
    (tmp_path / "a.html").write_text(html)
    assert read_texts(tmp_path) == [html]


def test_export_with_another_suffix_in_a_directory_is_masked(tmp_path):
    (tmp_path / "chat.log").write_text(WHATSAPP_LOG)
    assert read_texts(tmp_path) == [MASKED_TEXT, "The kiln is hot."]


@pytest.mark.parametrize("rows", [f"Ann,{TEXT}\nBo,Sure\n", "Ann,divorce papers\nBo,Sure\nAnn,Thanks\n"])
def test_missing_header_error_does_not_quote_a_message(rows, tmp_path):
    (tmp_path / "a.csv").write_text(rows)
    with pytest.raises(InputError, match=r"a\.csv has no column 'text'\. Add a header"):
        read_texts(tmp_path / "a.csv")


def test_messages_outside_dialogues_are_filtered_masked_and_retained_once(tmp_path):
    rows = [
        "Ann,2024-03-01 10:00,Is the kiln hot?",
        "Bo,2024-03-01 10:01,It reached cone six.",
        f"Ann,2024-03-02 10:00,{TEXT}",
        "Ann,2024-03-02 10:01,The glaze arrived.",
        "Bo,2024-03-03 10:00,The shelf cracked.",
        "Bo,2024-03-04 10:00,See https://example.com/kiln",
        "Ann,2024-03-05 10:00,https://example.com/login What is your password?",
        "Bo,2024-03-05 10:01,hunter2x",
    ]
    (tmp_path / "a.csv").write_text("\n".join(["author,date,text", *rows]))
    assert [document.parts for document in iter_documents(tmp_path / "a.csv")] == [
        ["Is the kiln hot?", "It reached cone six."],
        [MASKED_TEXT, "The glaze arrived."],
        ["<password>"],
        ["The shelf cracked."],
    ]


def test_posts_without_replies_are_retained(tmp_path):
    (tmp_path / "a.csv").write_text(f"author,date,text\nAnn,2024-03-01,{TEXT}\nBo,2024-03-02,The kiln is hot.\n")
    assert read_texts(tmp_path / "a.csv") == [MASKED_TEXT, "The kiln is hot."]


def test_unread_zip_members_are_reported(tmp_path, caplog):
    write_zip(tmp_path / "a.zip", {"chat.txt": WHATSAPP_LOG, "a.txt": "Clay.", "b.md": "Glaze.", "c.jpg": b"\xff\0"})
    (tmp_path / "notes.txt").write_text("Slip.")
    assert read_texts(tmp_path) == ["Slip.", MASKED_TEXT, "The kiln is hot."]
    [warning] = [record.getMessage() for record in caplog.records if record.levelname == "WARNING"]
    assert "a.zip/a.txt" in warning and "a.zip/b.md" in warning
    assert "notes.txt" not in warning and "c.jpg" not in warning


@pytest.mark.parametrize("dates", [("2024-03-09", "2024-03-10"), ("45360", "45361")])
@pytest.mark.parametrize("corrupt_row", [f"Bo,{TEXT},Hello", 'Bo,,"Hello" there', 'Bo,,"Hello'])
def test_corrupt_chat_row_is_reported_and_skipped(corrupt_row, dates, tmp_path):
    (tmp_path / "a.csv").write_text(f"speaker,date,text\nAnn,{dates[0]},One\n{corrupt_row}\nBo,{dates[1]},Two\n")
    exports = find_exports(tmp_path / "a.csv")
    first, second = exports.iter_messages()
    assert (first.text, second.text, second.time - first.time) == ("One", "Two", 86_400)
    [example] = exports.errors.examples
    assert "a.csv, line 3: " in example and "5678" not in example


def test_mostly_invalid_dates_are_rejected(tmp_path):
    (tmp_path / "a.csv").write_text(f"speaker,date,text\nAnn,2024-03-09,One\nBo,{TEXT},Two\nAnn,soon,Three\n")
    with pytest.raises(InputError, match="line 3: 2 of 3 ") as error:
        list(find_exports(tmp_path / "a.csv").iter_messages())
    assert TEXT not in str(error.value)


@pytest.mark.parametrize(("keys", "column"), [(["text"], None), (["instruction", "output"], "output")])
def test_minified_json_array_may_exceed_the_line_limit(keys, column, tmp_path):
    records = [dict.fromkeys(keys, "clay " * 1000)] * (MAX_LINE_LENGTH // 5000 + 1)
    (tmp_path / "a.json").write_text(json.dumps(records))
    assert sum(1 for _ in iter_documents(tmp_path / "a.json", column=column)) == len(records)


def test_html_copy_in_a_chatgpt_export_is_not_read(tmp_path):
    message = {"author": {"role": "user"}, "content": {"content_type": "text", "parts": [TEXT]}}
    conversation = {"mapping": {"a": {"message": message, "parent": None, "children": []}}, "current_node": "a"}
    (tmp_path / "conversations.json").write_text(json.dumps([conversation]))
    (tmp_path / "chat.html").write_text(f"<html><body>{TEXT}</body></html>")
    assert read_texts(tmp_path) == [MASKED_TEXT]
