import json

import pytest

from tercet.corpus.prepare import prepare_dialogues


def prepare_chat(directory, texts, **settings):
    speakers = ["Wren Quill", "Bo"]
    lines = [f"14/05/2024, 18:{10 + index} - {speakers[index % 2]}: {text}\n" for index, text in enumerate(texts)]
    (directory / "chat.txt").write_text("".join(lines), "utf-8")
    report = prepare_dialogues(directory / "chat.txt", directory / "train.jsonl", **settings)
    return [json.loads(line)["turns"] for line in (directory / "train.jsonl").read_text("utf-8").splitlines()], report


@pytest.mark.parametrize("filters", ["standard", "none"])
def test_masking_is_independent_of_filters(tmp_path, filters):
    dialogues, report = prepare_chat(tmp_path, ["wifi password?", "tulip77", "wren quill here"], filters=filters)
    assert dialogues == [["wifi password?", "<password>", "<name> here"]]
    assert report.masked == {"password": 1, "name": 1}


def test_answer_to_removed_question_and_report_examples_are_masked(tmp_path):
    dialogues, report = prepare_chat(tmp_path, ["a@b.kr on https://a.example, what's the password?", "tulip77", "ta"])
    assert dialogues == [["<password>", "ta"]]
    assert report.removed["url"].examples == ["<email> on https://a.example, what's the password?"]


def test_disabled_filter_removes_nothing(tmp_path):
    dialogues, report = prepare_chat(tmp_path, ["see https://a.example", "ok"], disable_rules="url")
    assert dialogues == [["see https://a.example", "ok"]]
    assert "url" not in report.removed


def test_terms_are_read_from_mask_file(tmp_path):
    (tmp_path / "terms.txt").write_text("bluebird\n\n", "utf-8")
    dialogues, _ = prepare_chat(tmp_path, ["Bluebird is late", "ok"], mask=tmp_path / "terms.txt")
    assert dialogues == [["<private> is late", "ok"]]
