"""Every full name that an export declares is masked, and the report shows no phone number."""

import json

import pytest

from tercet import prepare_dialogues
from tercet.corpus.report import NoDialoguesError

NAME = "Zorba Quillfeather"
QUESTION, ANSWER = "is zorba quillfeather at the kiln", "not yet"
MASKED_TURNS = ["is <name> at the kiln", ANSWER]


def prepare_files(directory, contents, **options):
    """Write `contents` by file name, and return the report and the turns of all dialogues."""
    for name, content in contents.items():
        path = directory / "input" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")
    output_path = directory / "dialogues.jsonl"
    report = prepare_dialogues(directory / "input", output_path, filters="none", force=True, **options)
    return report, [turn for line in output_path.read_bytes().splitlines() for turn in json.loads(line)["turns"]]


def format_log(*records):
    return "".join(f"24/03/2024, 19:{index:02} - {speaker}: {text}\n" for index, (speaker, text) in enumerate(records))


@pytest.mark.parametrize("number", ["+33 6 12 34 56 78", "+45 20 12 34 56", "20 12 34 56", "06.12.34.56.78"])
def test_phone_number_of_a_speaker_is_masked(number, tmp_path):
    contents = {"chat.txt": format_log((number, "Is it hot?"), ("Agent 007", ANSWER))}
    assert prepare_files(tmp_path, contents)[0].speakers == {"<phone>": 1, "Agent 007": 1}
    assert number in prepare_files(tmp_path, contents, masking=False)[0].speakers
    assert number in prepare_files(tmp_path, contents, disable_rules="phone")[0].speakers
    with pytest.raises(NoDialoguesError, match="The speakers are <phone>, Agent 007"):
        prepare_files(tmp_path, contents, speaker="Cy")


def create_discord_files():
    user = {"id": "3", "name": "zq", "nickname": NAME}
    messages = [
        {"id": name, "timestamp": "2024-03-09T19:02:00", "author": {"name": name}, "content": text, "mentions": [user]}
        for name, text in (("ann", QUESTION), ("bo", ANSWER))
    ]
    return {"chat.json": {"guild": {}, "messages": messages}}


def create_slack_files(user, user_profile):
    messages = [
        {"user": "U1", "ts": "1710010920.000100", "text": QUESTION},
        {"user": "U2", "ts": "1710010921.000100", "text": ANSWER, "user_profile": user_profile},
    ]
    return {"users.json": [{"id": "U2", **user}], "kiln/2024-03-09.json": messages}


def create_telegram_files(last_message):
    records = [("Ann", QUESTION), ("Bo", ANSWER)]
    messages = [{"from": name, "from_id": name, "text": text} for name, text in records] + [last_message]
    common_fields = {"type": "message", "date": "2024-03-09T19:02:00"}
    return {"result.json": {"messages": [{"id": index, **common_fields, **m} for index, m in enumerate(messages)]}}


def create_messenger_files():
    records = [(2, "Bo", ANSWER), (1, "Ann", QUESTION)]
    messages = [{"sender_name": name, "timestamp_ms": time, "content": text} for time, name, text in records]
    return {"message_1.json": {"participants": [{"name": NAME}], "messages": messages}}


def create_teams_files():
    messages = [
        {"id": name, "createdDateTime": "2024-03-09T19:02:00", "messageType": "message", "body": {"content": text}}
        | {"from": {"user": {"displayName": name}}, "mentions": [{"mentioned": {"user": {"displayName": NAME}}}]}
        for name, text in (("Ann", QUESTION), ("Bo", ANSWER))
    ]
    return {"page.json": {"value": messages}}


def create_mail_files():
    separator = "From a@example.org Sat Mar  9 19:02:00 2024\n"
    return {
        "list.mbox": f"{separator}From: Ann <a@example.org>\nCc: {NAME} <z@example.org>\nMessage-ID: <1@x>\n\n"
        f"{QUESTION}\n\n{separator}From: Bo <b@example.org>\nMessage-ID: <2@x>\nIn-Reply-To: <1@x>\n\n{ANSWER}\n"
    }


EXPORTS = {
    "discord nickname": create_discord_files(),
    "slack real_name": create_slack_files({"real_name": NAME, "profile": {"display_name": "zq"}}, {}),
    "slack profile": create_slack_files({"profile": {"display_name": "zq", "real_name": NAME}}, {}),
    "slack user_profile": create_slack_files({}, {"display_name": "zq", "real_name": NAME}),
    "telegram rename": create_telegram_files({"from": NAME, "from_id": "Bo"}),
    "telegram member": create_telegram_files({"type": "service", "actor": "Ann", "members": [NAME, None]}),
    "messenger participant": create_messenger_files(),
    "teams mention": create_teams_files(),
    "mail recipient": create_mail_files(),
    "media sender": {"chat.txt": format_log(("Ann", QUESTION), ("Bo", ANSWER), (NAME, "<Media omitted>"))},
}


@pytest.mark.parametrize("export_name", EXPORTS)
def test_declared_name_is_masked(export_name, tmp_path):
    assert prepare_files(tmp_path, EXPORTS[export_name])[1] == MASKED_TURNS


def test_contact_name_of_the_older_export_is_masked(tmp_path):
    texts = [QUESTION, "the shelves are still wet", "then we fire on Monday", "that suits the glaze", "good"]
    contents = {
        f"{count}.txt": format_log(*zip(["Ann", name] * 3, texts[:count], strict=False))
        for count, name in ((4, NAME), (5, "Zo"))
    }
    assert prepare_files(tmp_path, contents)[1] == [MASKED_TURNS[0], *texts[1:]]
