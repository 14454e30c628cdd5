"""Irregular records in Telegram, Slack and Reddit exports."""

import json

import pytest

from tercet.corpus.readers.formats import find_exports


def read_messages(path):
    exports = find_exports(path)
    messages = list(exports.iter_messages())
    assert not exports.errors.count
    return messages


def format_telegram_chat(*records):
    messages = [
        {"id": index, "type": "message", "date": "2024-03-09T19:02:00", "from": name, "from_id": user_id, "text": text}
        for index, (user_id, name, text) in enumerate(records)
    ]
    return json.dumps({"id": 1, "messages": messages})


@pytest.mark.parametrize("escape", ["\\x", "\\u00"])
def test_telegram_control_characters_are_decoded(escape, tmp_path):
    document = format_telegram_chat(("user1", "Ann", "a\x0bb\x1b c\\x0b \\\x01d"))
    (tmp_path / "result.json").write_text(document.replace("\\u00", escape))
    assert [message.text for message in read_messages(tmp_path)] == ["a\nb c\\x0b \\d"]


def test_telegram_users_with_one_name_are_distinct_across_files(tmp_path):
    (tmp_path / "a.json").write_text(format_telegram_chat(("user1", "Sam", "a"), ("user2", "Sam", "b")))
    (tmp_path / "b.json").write_text(format_telegram_chat((2, "Sam", "c"), ("user1", "Sam", "d")))
    assert [message.speaker for message in read_messages(tmp_path)] == ["Sam", "Sam (2)", "Sam (2)", "Sam"]


def test_slack_bots_are_omitted_and_users_with_one_name_are_distinct(tmp_path):
    users = [{"id": "U1", "name": "sam"}, {"id": "U2", "real_name": "sam"}, {"id": "U3", "is_bot": True}]
    senders = [{"user": user} for user in ("U1", "U3", "USLACKBOT", "U2")] + [{"user": "U4", "bot_id": "B1"}]
    records = [{**sender, "ts": f"171001092{index}.000100", "text": "hi"} for index, sender in enumerate(senders)]
    (tmp_path / "kiln").mkdir()
    (tmp_path / "users.json").write_text(json.dumps(users))
    (tmp_path / "kiln" / "2024-03-09.json").write_text(json.dumps(records))
    assert [message.speaker for message in read_messages(tmp_path)] == ["sam", "sam (2)"]


@pytest.mark.parametrize("link_id", ["t3_p9", "p9", int("p9", 36)])
@pytest.mark.parametrize(
    ("parent_id", "expected"),
    [(int("k2z", 36), "t1_k2z"), ("k2z", "t1_k2z"), ("t1_p9", "t1_p9"), (int("p9", 36), "t3_p9"), (None, "t3_p9")],
)
def test_reddit_ids_are_normalized(link_id, parent_id, expected, tmp_path):
    (tmp_path / "RC.jsonl").write_text(json.dumps({"id": "a", "body": "b", "parent_id": parent_id, "link_id": link_id}))
    assert [(m.conversation_id, m.parent_id) for m in read_messages(tmp_path)] == [("t3_p9", expected)]


@pytest.mark.parametrize(("old", "new"), [('"message"', '"Message"'), ("2024-03-09T19:02:00", "09/03/2024")])
def test_telegram_record_with_an_unknown_type_or_date_is_reported(old, new, tmp_path):
    document = format_telegram_chat(("user1", "Ann", "a"), ("user2", "Bo", "b"))
    (tmp_path / "result.json").write_text(document.replace(old, new, 1))
    exports = find_exports(tmp_path)
    assert ([message.text for message in exports.iter_messages()], exports.errors.count) == (["b"], 1)
