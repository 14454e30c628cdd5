"""Documents from Python, and records whose prompt and response have other names."""

from pathlib import Path

import numpy as np
import pytest

from tercet.corpus.document_settings import DocumentSettings, FieldSettings
from tercet.corpus.documents import iter_documents
from tercet.corpus.input_conversion import convert_inputs
from tercet.corpus.problems import Problem, read_problems
from tercet.errors import InputError
from tercet.storage import read_manifest

FIELDS = FieldSettings(prompt_field="Question", response_field="answer")


@pytest.mark.parametrize("encoding", ["utf-8", "cp949", "utf-16"])
def test_texts_sentence_lists_and_records_become_documents(encoding):
    items = [
        "One.\n\nTwo 🙂.",
        ("비가 와요.", "추워요."),
        {"prompt": "Why?", "response": "Because."},
        np.array(["A b."]),
    ]
    with convert_inputs(iter(items), FieldSettings(encoding=encoding)) as files:
        actual = [document.parts for document in iter_documents(files, encoding)]
    assert actual == [["One.\n\nTwo 🙂."], ["비가 와요.", "추워요."], ["Why?", "Because."], ["A b."]]
    assert not files[0].exists()


@pytest.mark.parametrize(
    ("inputs", "are_paths"),
    [
        (["stories.txt"], True),
        (["My Stories.txt", "data/more"], True),
        ([Path("a b")], True),
        ("A single string is a path.", True),
        (["It rained.", "Hi", "Ann went home"], False),
        (["안녕하세요.", "반가워요!"], False),
    ],
)
def test_a_mistyped_path_is_not_taken_for_a_text(inputs, are_paths):
    with convert_inputs(inputs, FieldSettings()) as files:
        assert (files == ([inputs] if isinstance(inputs, str) else inputs)) == are_paths


def test_named_fields_are_read_from_json_tables_and_dicts(tmp_path, write_jsonl):
    record = {"Question": "What is 2 + 2?", "answer": 4, "text": "ignored", "size": 2}
    (tmp_path / "a.csv").write_text("text,Question,answer,size\nignored,What is 2 + 2?,4,2\n")
    for inputs in ([record], write_jsonl(tmp_path / "a.jsonl", [record]), tmp_path / "a.csv"):
        with convert_inputs(inputs, FIELDS) as files:
            assert read_problems(files, DocumentSettings()) == [Problem(["What is 2 + 2?"], ["4"], size="2")]


def test_errors_name_the_item_or_the_line(tmp_path, write_jsonl):
    for inputs, message in [
        (["A text.", 3], r"inputs\[1\] is of type int"),
        ([{"Question": "Why?"}], r"inputs\[0\]: .* 'answer'"),
        (write_jsonl(tmp_path / "a.jsonl", [{"question": "Why?"}]), r"a.jsonl, line 1: .* 'Question'.*--prompt-field"),
    ]:
        with pytest.raises(InputError, match=message), convert_inputs(inputs, FIELDS):
            pass


def test_chat_training_reads_named_fields(tmp_path, write_jsonl, answers, run_cli, save_base):
    file = write_jsonl(tmp_path / "a.jsonl", [{"q": key, "a": value} for key, value in answers.items()] * 5)
    options = "--prompt-field", "q", "--response-field", "a", "--valid", file, "--base", save_base()
    run_cli("chat", "train", file, "-o", tmp_path / "bot", *options, "--filters", "none", "--max-steps", 1)
    assert read_manifest(tmp_path / "bot").results["forward"]["steps"] == 1
