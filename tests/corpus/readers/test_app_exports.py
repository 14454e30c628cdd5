"""The particulars of Messenger, Google Chat, Teams, Discord, ChatGPT, Claude, LINE and imessage-exporter."""

import json
from pathlib import Path

import pytest

from tercet import prepare_dialogues
from tercet.corpus.pipeline import DialoguePipeline
from tercet.corpus.readers.formats import find_exports
from tercet.corpus.report import NoDialoguesError
from tercet.corpus.settings import ExportSettings

SAMPLES = Path(__file__).parent / "samples"
MARCH_9_1902 = 1_710_010_920


def write_file(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")
    return path


def read_messages(path):
    return [message for message in find_exports(path).iter_messages() if message.text]


def list_dialogues(inputs, **options):
    pipeline = DialoguePipeline(find_exports(inputs), ExportSettings(filters="none"), **options)
    return sorted(dialogue.turns for batch in pipeline.iter_batches() for dialogue in batch)


def create_messenger_chat(texts, start=0, directory="inbox"):
    messages = [
        {"sender_name": ("Ann Ash", "Bo Reed")[index % 2], "timestamp_ms": index * 1000, "content": text}
        for index, text in enumerate(texts, start)
    ]
    return {"participants": [], "messages": messages[::-1], "thread_path": f"{directory}/boreed_101"}


@pytest.mark.parametrize(
    "name",
    [
        *(f"{name}.json" for name in ("messenger", "messenger-encrypted", "google-chat", "teams", "teams-graph")),
        *("chatgpt.json", "claude.json", "discord-exporter.csv", "imessage.txt", "line-phone-en.txt", "line-pc-en.txt"),
    ],
)
def test_two_exports_of_one_chat_count_each_message_once(name, tmp_path):
    for directory in ("old", "new"):
        write_file(tmp_path / directory / f"[100000000000000001] {name}", (SAMPLES / name).read_text("utf-8"))
    assert list_dialogues(tmp_path) == list_dialogues(SAMPLES / name)


def test_split_and_overlapping_messenger_files_form_one_dialogue(tmp_path):
    write_file(tmp_path / "new/message_1.json", create_messenger_chat(["ok", "four"], 2, "archived_threads"))
    write_file(tmp_path / "new/message_2.json", create_messenger_chat(["ok", "two"], 0, "archived_threads"))
    write_file(tmp_path / "old/message_1.json", create_messenger_chat(["ok", "two", "ok"]))
    assert list_dialogues(tmp_path) == [["ok", "two", "ok", "four"]]


def test_messenger_names_are_decoded():
    assert read_messages(SAMPLES / "messenger.json")[0].speaker == "Zoë Ash"


@pytest.mark.parametrize(
    ("text", "is_kept"),
    [
        ("Ann named the group Kiln.", False),
        ("Ann Ash left the group.", False),
        ("You sent an attachment.", False),
        ("Ann a envoyé une pièce jointe.", False),
        ("Liked a message", False),
        ("My sister left the group.", True),
        ("I sent a photo", True),
        ("déjà vu", True),
    ],
)
def test_messenger_notices_are_distinguished_from_text(text, is_kept, tmp_path):
    path = write_file(tmp_path / "message_1.json", create_messenger_chat([text]))
    assert [message.text for message in read_messages(path)] == [text] * is_kept


@pytest.mark.parametrize(
    "date",
    [
        "Saturday, March 9, 2024 at 7:02:00\u202fPM UTC",
        "Saturday, 9 March 2024 at 19:02:00 UTC",
        "samedi 9 mars 2024 à 19:02:00 UTC",
        "sábado, 9 de marzo de 2024, 7:02:00 p. m. UTC",
        "Samstag, 9. März 2024 um 19:02:00 UTC",
        "суббота, 9 марта 2024 г. в 19:02:00 UTC",
        "2024년 3월 9일 토요일 오후 7시 2분 0초 UTC",
        "2024年3月9日土曜日 19時02分00秒 UTC",
    ],
)
def test_google_chat_dates_are_parsed_in_each_locale(date, tmp_path):
    path = write_file(tmp_path / "a.json", {"messages": [{"creator": {}, "created_date": date, "text": "hi"}]})
    assert read_messages(path)[0].time == MARCH_9_1902


def test_google_chat_thread_is_a_branch(tmp_path):
    rows = [("Ann", "a", "Lunch?"), ("Bo", "b", "Kiln is hot"), ("Bo", "a", "At one"), ("Ann", "c", "Good")]
    messages = [
        {"creator": {"name": name}, "created_date": f"2024-03-09T19:0{index}:00", "text": text, "topic_id": topic}
        for index, (name, topic, text) in enumerate(rows)
    ]
    path = write_file(tmp_path / "messages.json", {"messages": messages})
    assert list_dialogues(path) == [["Lunch?", "At one"], ["Lunch?", "Kiln is hot", "Good"]]


@pytest.mark.parametrize(
    "text",
    [
        "Fire it in Kyoto.【4:0†source】",
        "Fire it in Kyoto. :contentReference[oaicite:0]{index=0}",
        'Fire it in \ue200entity\ue202["city","Kyoto","Japan"]\ue201.\ue200navlist\ue202News\ue201',
        "\ue203Fire it in Kyoto.\ue204",
    ],
)
def test_chatgpt_markers_are_removed(text, tmp_path):
    message = {"author": {"role": "assistant"}, "content": {"content_type": "text", "parts": [text]}}
    path = write_file(tmp_path / "a.json", [{"mapping": {"a": {"parent": "a", "message": message}}}])
    assert [message.text for message in read_messages(path)] == ["Fire it in Kyoto."]


def test_claude_export_without_parents_is_linear(tmp_path):
    texts = [("human", "Lunch?"), ("assistant", "<antThinking>Noon is early.</antThinking>\nAt one.")]
    messages = [{"uuid": sender, "sender": sender, "text": text} for sender, text in texts]
    assert list_dialogues(write_file(tmp_path / "a.json", [{"chat_messages": messages}])) == [["Lunch?", "At one."]]


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("messenger.json", "1710010923000", '"noon"'),
        ("google-chat.json", "March 9, 2024 at 7:01", "Thermidor 9, 2024 at 7:01"),
        ("teams.json", '"id": "1"', '"id": []'),
        ("discord-exporter.csv", "2024-03-09T19:03", "yesterday"),
        ("imessage.txt", "Mar 09, 2024  7:04", "Mar 39, 2024  7:04"),
    ],
)
def test_corrupt_record_is_counted_and_the_rest_is_kept(name, old, new, tmp_path):
    path = write_file(tmp_path / name, (SAMPLES / name).read_text("utf-8").replace(old, new))
    report = prepare_dialogues(path, tmp_path / "out.jsonl", filters="none")
    assert (report.damaged.count, report.turns) == (1, 3)
    assert f"{name}, line " in report.damaged.examples[0]


@pytest.mark.parametrize(
    ("heading", "time", "placeholder"),
    [
        ("2024/03/09(土)", "19:02", "[スタンプ]"),
        ("2024/03/09（六）", "下午07:02", "[貼圖]"),
        ("2024/3/9 周六", "19:02", "☎ 通话时间 0:31"),
        ("ส. 09/03/2567", "19:02", "[สติกเกอร์]"),
        ("Sat, 03/09/2024", "7:02 PM", "[Photo]"),
        ("Sat, 9/3/2024", "7:02pm", "[Location] 1 Kiln Lane"),
    ],
)
def test_line_locales_are_parsed(heading, time, placeholder, tmp_path):
    text = f'[LINE] Kiln\n\n{heading}\n{time}\tAnn\t{placeholder}\n{time}\tBo\t"say ""when""\n2024/04/01"\n'
    (message,) = read_messages(write_file(tmp_path / "chat.txt", text))
    assert (message.speaker, message.text, message.time) == ("Bo", 'say "when"\n2024/04/01', MARCH_9_1902)


def test_line_pc_names_and_continuation_lines(tmp_path):
    lines = [
        "2024.03.09 土曜日",
        "19:02 山田 花子 予定です",
        "09:00 集合 駅前",
        "19:03 太郎 了解",
        "19:04 山田 花子 画像",
    ]
    lines += [
        "19:05 太郎がメッセージの送信を取り消しました",
        "19:06 山田 花子 また 明日",
        "19:07 太郎 はい",
        "19:08 太郎 では",
    ]
    actual = [(m.speaker, m.text) for m in read_messages(write_file(tmp_path / "chat.txt", "\n".join(lines)))]
    assert actual[:3] == [("山田 花子", "予定です\n09:00 集合 駅前"), ("太郎", "了解"), ("山田 花子", "また 明日")]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("First\n\nSecond\nReactions:\nLoved by Bo", ["First\n\nSecond"]),
        ("attachments/3/41.jpeg\nLook", ["Look"]),
        ("Bonjour\nTranslated from:\nHello", ["Hello"]),
        ("https://example.com\nA title\nA summary", ["https://example.com"]),
        ("This message was deleted from the conversation!\nSecret", []),
        ("GamePigeon message:\nYour move.", []),
        ("Liked “Not yet.”", []),
    ],
)
def test_imessage_generated_text_is_removed(body, expected, tmp_path):
    path = write_file(tmp_path / "chat.txt", f"Mar 09, 2024  7:02:00 PM\nMe\n{body}\n\n")
    assert [message.text for message in read_messages(path)] == expected


@pytest.fixture
def discord_package(tmp_path):
    messages = [
        {"ID": 2, "Timestamp": "2024-03-09 19:03:00", "Contents": "write to ann@example.com", "Attachments": ""},
        {"ID": 1, "Timestamp": "2024-03-09 19:02:00", "Contents": "<@77> the kiln is hot", "Attachments": ""},
    ]
    write_file(tmp_path / "package/Messages/c5/messages.json", messages)
    write_file(tmp_path / "package/Messages/c5/channel.json", {"id": "5"})
    write_file(tmp_path / "package/Account/user.json", {"email": "ann@example.com"})
    old_rows = "ID,Timestamp,Contents,Attachments\n1,2024-03-09 19:02:00+00:00,<@77> the kiln is hot,\n"
    write_file(tmp_path / "package/old/5/messages.csv", old_rows + "0,2024-01-01 10:00:00+00:00,happy new year,\n")
    return tmp_path / "package"


def test_one_sided_export_yields_masked_monologues(discord_package):
    expected = [["@unknown the kiln is hot", "write to <email>"], ["happy new year"]]
    assert list_dialogues(discord_package, include_monologues=True) == expected
    exports = find_exports(discord_package)
    assert ([source.path.name for source in exports.ignored], exports.skipped) == (["user.json", "channel.json"], [])


def test_prepare_explains_a_one_sided_export(discord_package, tmp_path):
    with pytest.raises(NoDialoguesError, match=r"only one side .* `tercet words train`"):
        prepare_dialogues(discord_package, tmp_path / "out.jsonl")
    report = prepare_dialogues([discord_package, SAMPLES / "teams.json"], tmp_path / "out.jsonl")
    assert "chats with one speaker: 3." in str(report)


def test_report_masks_speakers_that_are_phone_numbers(tmp_path):
    rows = "speaker,text\n+12025550143,Lunch?\n+12025550144,At one.\nAnn Ash,Good.\n"
    report = prepare_dialogues(write_file(tmp_path / "chat.csv", rows), tmp_path / "out.jsonl")
    assert list(report.speakers) == ["<phone>", "<phone> #2", "Ann Ash"]
