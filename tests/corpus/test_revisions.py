"""In formats with message ids, the latest revision of a message is used, in any order of the arguments."""

import itertools
import json

import pytest

from tercet import prepare_dialogues

START_TIME = 1_710_010_920
OLD_TEXTS = ["Is the kiln hot?", "The gate opens with marzipan", "Thanks"]
NEW_TEXTS = ["Is the kiln hot?", "Ask me in person", "Thanks", "See you"]


def list_records(texts):
    return [(index, ("Ann", "Bo")[index % 2], text) for index, text in enumerate(texts) if text is not None]


def format_time(index):
    return f"2024-03-09T19:02:{index:02}"


def create_discord_files(texts):
    messages = [
        {"id": str(index), "timestamp": format_time(index), "author": {"name": name}, "content": text}
        | {"timestampEdited": format_time(50) if text == NEW_TEXTS[1] else None}
        for index, name, text in list_records(texts)
    ]
    return {"chat.json": {"guild": {}, "channel": {"id": "1"}, "messages": messages}}


def create_telegram_files(texts):
    messages = [
        {"id": index, "type": "message", "date": format_time(index), "from": name, "text": text}
        | ({"edited": format_time(50)} if text == NEW_TEXTS[1] else {})
        for index, name, text in list_records(texts)
    ]
    return {"result.json": {"id": 1, "messages": messages}}


def create_slack_files(texts):
    messages = [
        {"user": name, "ts": f"{START_TIME + index}.000100", "text": text}
        | ({"edited": {"ts": f"{START_TIME + 50}.000000"}} if text == NEW_TEXTS[1] else {})
        for index, name, text in list_records(texts)
    ]
    return {"channels.json": [{"id": "C1", "name": "kiln"}], "kiln/2024-03-09.json": messages}


def create_teams_files(texts):
    messages = [
        {"id": str(index), "createdDateTime": format_time(index), "messageType": "message", "chatId": "1"}
        | {"from": {"user": {"displayName": name}}, "body": {"content": text}}
        | {"lastModifiedDateTime": format_time(50 if text == NEW_TEXTS[1] else index)}
        for index, name, text in list_records(texts)
    ]
    return {"page.json": {"value": messages}}


def create_google_chat_files(texts):
    messages = [
        {"creator": {"name": name}, "created_date": format_time(index), "text": text, "message_id": f"s/{index}"}
        for index, name, text in list_records(texts)
    ]
    return {"messages.json": {"messages": messages}}


def create_messenger_files(texts):
    """Split the export, so that the newer copy of message 1 is in a file that ends before the older export."""
    messages = [
        {"sender_name": name, "timestamp_ms": 1000 * (START_TIME + index), "content": text, "is_unsent": not text}
        for index, name, text in reversed(list_records(texts))
    ]
    parts = [messages[:2], messages[2:]]
    return {
        f"message_{number}.json": {"thread_path": "inbox/ann_1", "messages": part}
        for number, part in enumerate(parts, 1)
    }


def assert_turns(directory, exports, expected_turns):
    for index, contents in enumerate(exports):
        for name, content in contents.items():
            path = directory / str(index) / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(content))
    output_path = directory / "dialogues.jsonl"
    for paths in itertools.permutations(directory / str(index) for index in range(len(exports))):
        prepare_dialogues(list(paths), output_path, filters="none", force=True)
        assert [json.loads(line)["turns"] for line in output_path.read_bytes().splitlines()] == [expected_turns]


FACTORIES_WITH_EDIT_TIMES = [create_discord_files, create_telegram_files, create_slack_files, create_teams_files]
FACTORIES = [*FACTORIES_WITH_EDIT_TIMES, create_google_chat_files, create_messenger_files]


@pytest.mark.parametrize("create_files", FACTORIES)
def test_later_export_supplies_the_text(create_files, tmp_path):
    assert_turns(tmp_path, [create_files(OLD_TEXTS), create_files(NEW_TEXTS)], NEW_TEXTS)


@pytest.mark.parametrize("create_files", FACTORIES)
def test_later_export_removes_the_text(create_files, tmp_path):
    exports = [create_files(OLD_TEXTS), create_files([OLD_TEXTS[0], "", *NEW_TEXTS[2:]])]
    assert_turns(tmp_path, exports, ["Is the kiln hot?\nThanks", "See you"])


@pytest.mark.parametrize("create_files", FACTORIES)
@pytest.mark.parametrize(
    ("new_texts", "expected_turns"),
    [
        ([OLD_TEXTS[0], None, "Thanks", "See you"], ["Is the kiln hot?\nThanks", "See you"]),
        ([OLD_TEXTS[0], None, "Thanks", "See you", "Bye"], ["Is the kiln hot?\nThanks", "See you", "Bye"]),
        ([*OLD_TEXTS, None, None, "Bye"], [*OLD_TEXTS, "Bye"]),
        ([None, None, "Thanks", "See you", "Bye"], [*OLD_TEXTS, "See you", "Bye"]),
    ],
    ids=["same end", "later end", "last message of the older export", "later start"],
)
def test_message_that_a_covering_export_omits_is_deleted(create_files, new_texts, expected_turns, tmp_path):
    assert_turns(tmp_path, [create_files([*OLD_TEXTS, "See you"]), create_files(new_texts)], expected_turns)


@pytest.mark.parametrize("create_files", FACTORIES)
def test_export_of_one_speaker_deletes_nothing(create_files, tmp_path):
    texts = [f"Shelf {letter} is dry" for letter in "abcdefghijklmnopqrstuvwxy"]
    filtered_texts = [None if index % 2 else text for index, text in enumerate(texts)]
    assert_turns(tmp_path, [create_files(texts), create_files(filtered_texts)], texts)


def test_interleaved_pages_delete_nothing(tmp_path):
    texts = [f"Shelf {letter} is dry" for letter in "abcdefg"]
    pages = [
        [text if index % 2 == parity or index == 3 else None for index, text in enumerate(texts)] for parity in (0, 1)
    ]
    assert_turns(tmp_path, list(map(create_teams_files, pages)), texts)


@pytest.mark.parametrize("create_files", FACTORIES_WITH_EDIT_TIMES)
def test_edit_time_orders_exports_with_the_same_end(create_files, tmp_path):
    assert_turns(tmp_path, [create_files(OLD_TEXTS), create_files(NEW_TEXTS[:3])], NEW_TEXTS[:3])


def test_reply_link_survives_when_the_later_export_starts_inside_a_thread(tmp_path):
    older, newer = create_slack_files(OLD_TEXTS), create_slack_files([*OLD_TEXTS, "See you"])
    for message in older["kiln/2024-03-09.json"] + newer["kiln/2024-03-09.json"]:
        message["thread_ts"] = f"{START_TIME}.000100"
    del newer["kiln/2024-03-09.json"][:2]
    assert_turns(tmp_path, [older, newer], [*OLD_TEXTS, "See you"])
