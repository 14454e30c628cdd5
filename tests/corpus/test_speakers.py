import hashlib
import json
import re
from pathlib import Path

import msgspec
import pytest

import tercet
from tercet.corpus.dialogues import Dialogue, group_turns_by_speaker, list_target_speakers
from tercet.corpus.personal_exports import count_speaker_messages
from tercet.corpus.settings import ExportSettings
from tercet.corpus.speaker_labels import SpeakerLabeler, get_short_name
from tercet.corpus.training_data import iter_training_dialogues
from tercet.privacy.masking import Masker
from tercet.training.fingerprint import FingerprintHasher

SAMPLES = Path(__file__).parent / "readers/samples"
NAMES = ["Wren Quill", "Wren Tolliver", "+44 7700 900123", "+44 7700 900124", "bo@example.org", "김민수", "Cy"]


def write_chat(path, messages):
    lines = [f"2024-03-09, {10 + n // 60}:{n % 60:02} - {message}\n" for n, message in enumerate(messages)]
    path.write_text("".join(lines), "utf-8")
    return path


def read_dialogues(path, **options):
    return list(iter_training_dialogues(path, ExportSettings(**options)))


def list_replies(dialogues):
    return [dialogue.turns[index] for dialogue in dialogues for index in dialogue.reply_indices]


@pytest.fixture
def group_chat(tmp_path):
    return write_chat(tmp_path / "chat.txt", ["Di: hello", *(f"{name}: reply {n}" for n, name in enumerate(NAMES))])


@pytest.fixture
def prepared_file(group_chat, tmp_path):
    tercet.prepare_dialogues(group_chat, tmp_path / "all.jsonl")
    return tmp_path / "all.jsonl"


def test_bursts_speakers_and_dates_survive_preparation(tmp_path):
    chat = write_chat(tmp_path / "chat.txt", ["Bo: u UP??", "Ann: yeah…", "Ann: WHY 👩‍👩‍👧", "Ann: ㅋㅋㅋ", "Bo: nvm"])
    tercet.prepare_dialogues(chat, tmp_path / "out.jsonl")
    dates = ["2024-03-09T10:00:00", "2024-03-09T10:01:00", "2024-03-09T10:04:00"]
    expected = Dialogue(["u UP??", "yeah…\nWHY 👩‍👩‍👧\nㅋㅋㅋ", "nvm"], None, 1, ["Bo", "Ann", "Bo"], dates)
    assert read_dialogues(tmp_path / "out.jsonl") == read_dialogues(chat) == [expected]


@pytest.mark.parametrize(
    "name",
    [
        *("claude.json", "discord.json", "google-chat.json", "imessage.txt", "kakao-pc-ko.txt", "line-phone-en.txt"),
        *("list.mbox", "messenger.json", "reddit", "slack", "teams.json", "telegram-chat.json", "whatsapp-ios.txt"),
    ],
)
def test_reader_supplies_speakers_and_dates(name):
    dialogues = read_dialogues(SAMPLES / name)
    assert all(all(dialogue.speakers) for dialogue in dialogues)
    assert all(re.fullmatch(r"20\d\d-\d\d-\d\dT[\d:]{8}", dialogue.dates[-1]) for dialogue in dialogues)


def test_chatgpt_and_convokit_supply_dates(tmp_path, write_jsonl):
    times, roles = [1_709_978_400, 1_709_978_460], ["user", "assistant"]
    messages = [{"author": {"role": roles[n]}, "content": {"parts": ["hi"]}, "create_time": times[n]} for n in (0, 1)]
    nodes = {str(n): {"message": messages[n], "parent": str(n - 1)} for n in (0, 1)}
    utterances = [
        {"id": n, "text": "hi", "speaker": roles[n], "reply_to": n - 1, "timestamp": times[n]} for n in (0, 1)
    ]
    for records in ([{"mapping": nodes}], utterances):
        [dialogue] = read_dialogues(write_jsonl(tmp_path / "in.json", records))
        assert dialogue.dates == ["2024-03-09T10:00:00", "2024-03-09T10:01:00"]


def test_labels_are_masked_and_distinct(prepared_file):
    labels = json.loads(prepared_file.read_text("utf-8"))["speakers"]
    prefixes = [label.partition("~")[0] for label in labels]
    assert prefixes == ["Di", "Wren", "Wren", "<phone>", "<phone>", "<email>", "민수", "Cy"]
    assert len(set(labels)) == len(labels)
    assert list(map(get_short_name, labels[1:])) == list(map(get_short_name, NAMES))
    assert get_short_name("Quill, Wren") == "Wren" and re.fullmatch("contact-[0-9a-f]{4}", get_short_name(NAMES[2]))


def test_labels_follow_the_masking_settings(group_chat, prepared_file, tmp_path):
    assert read_dialogues(group_chat, masking=False)[0].speakers[1:] == NAMES
    (tmp_path / "terms.txt").write_text("wren\ncy\n")
    for path in (group_chat, prepared_file):
        labels = read_dialogues(path, mask=tmp_path / "terms.txt")[0].speakers
        assert not re.search("Wren|Cy", str(labels)) and len(set(labels)) == len(labels)


def test_colliding_tags_are_lengthened():
    dialogue = Dialogue(["hi"] * 2000, speakers=[f"+44 7700 90{number:04}" for number in range(2000)])
    SpeakerLabeler(Masker()).label_dialogues([dialogue])
    assert len(set(dialogue.speakers)) == 2000 and len(set(map(len, dialogue.speakers))) > 1


@pytest.mark.parametrize("index", range(len(NAMES)))
def test_name_and_label_select_the_same_turns_in_export_and_prepared_file(group_chat, prepared_file, index):
    label = json.loads(prepared_file.read_text("utf-8"))["speakers"][index + 1]
    expected = read_dialogues(group_chat, speaker=NAMES[index])
    assert list_replies(expected) == [f"reply {index}"] and list_target_speakers(expected) == [label]
    for path, speaker in ((group_chat, label), (prepared_file, label), (prepared_file, NAMES[index].upper())):
        assert read_dialogues(path, speaker=speaker) == expected


def test_repeated_flag_selects_every_name(run_cli, tmp_path):
    first = write_chat(tmp_path / "a.txt", ["Bo: one", "Ann: two"])
    second = write_chat(tmp_path / "b.txt", ["Cy: three", "ann_k: four", "Cy: five"])
    run_cli("chat", "prepare", first, second, "-o", tmp_path / "out.jsonl", "--speaker", "Ann", "--speaker", "ann_k")
    dialogues = read_dialogues(tmp_path / "out.jsonl")
    assert sorted(list_replies(dialogues)) == ["four", "two"]
    assert dialogues == read_dialogues([first, second], speaker=["Ann", "ann_k"])
    assert group_turns_by_speaker(dialogues) == {"Bo": ["one"], "Ann": ["two"], "Cy": ["three"], "ann_k": ["four"]}


def test_each_name_must_match(group_chat, prepared_file, dialogues_file):
    for path in (group_chat, prepared_file):
        with pytest.raises(tercet.TercetError, match=r"no speaker is named 'Wren Smith'\. The speakers are Di, Wren"):
            read_dialogues(path, speaker=["Cy", "Wren Smith"])
        settings = ExportSettings(speaker=["Cy", "Wren Smith"])
        assert list_replies(iter_training_dialogues(path, settings, requires_all_speakers=False)) == ["reply 6"]
    with pytest.raises(tercet.TercetError, match="not named in this input"):
        read_dialogues(dialogues_file, speaker="Cy")
    with pytest.raises(tercet.TercetError, match="--speaker must be a string"):
        ExportSettings(speaker=["Cy", 3])


def test_file_prepared_for_another_speaker_is_rejected(group_chat, tmp_path):
    tercet.prepare_dialogues(group_chat, tmp_path / "cy.jsonl", speaker="Cy")
    with pytest.raises(tercet.TercetError, match="prepared for another speaker"):
        read_dialogues(tmp_path / "cy.jsonl", speaker="Wren Quill")


def test_preparing_again_changes_nothing(tmp_path):
    (tmp_path / "chat.txt").write_text("2024-03-09, 01:00 - Wren Quill: one\n2024-03-09, 09:00 - Bo: two\n")
    tercet.prepare_dialogues(tmp_path / "chat.txt", tmp_path / "a.jsonl", session_gap=600)
    tercet.prepare_dialogues(tmp_path / "a.jsonl", tmp_path / "b.jsonl")
    assert (tmp_path / "a.jsonl").read_text() == (tmp_path / "b.jsonl").read_text()


def test_counts_have_no_names_and_include_earlier_masks(tmp_path):
    chat = write_chat(tmp_path / "chat.txt", ["Bo: www.x.com", "Bo: number?", "Ann: 010-1234-5678", "Ann: call me"])
    tercet.prepare_dialogues(chat, tmp_path / "out.jsonl")
    reports = []
    for path in (chat, tmp_path / "out.jsonl"):
        list(iter_training_dialogues(path, ExportSettings(speaker="Ann"), on_report=reports.append))
    expected = {"not_speech": 0, "dialogues": 1, "turns": 2, "replies": 1, "masked": {"phone": 1}}
    assert reports[0].get_counts() == expected | {"messages": 4, "is_prepared": False, "removed": {"url": 1}}
    assert reports[1].get_counts() == expected | {"messages": 3, "is_prepared": True, "removed": {}}


def test_fingerprint_equals_that_of_format_5():
    assert ExportSettings(speaker=["Ann"]).to_dict() == ExportSettings(speaker="Ann").to_dict()
    assert ExportSettings(speaker=()).speaker is None
    expected = hashlib.sha256(rb'["chat",{},[{"turns":["a,\"dates\":["],"thread":1}]]').hexdigest()
    for fields in ({"speakers": ["Ann"], "dates": ["2024-03-09"]}, {"dates": ["2024-03-09"]}, {}):
        hasher = FingerprintHasher("chat", {})
        hasher.add_document(msgspec.json.encode(Dialogue(['a,"dates":['], thread=1, **fields)))
        assert hasher.finish_fingerprint() == expected


def test_paper_filters_split_a_long_chat(tmp_path):
    texts = [f"the note {n} is one of many" for n in range(120)]
    chat = write_chat(tmp_path / "chat.txt", [f"{['Bo', 'Ann'][n % 2]}: {text}" for n, text in enumerate(texts)])
    dialogues = read_dialogues(chat, filters="paper")
    assert list_replies(dialogues) == texts[1:]
    assert max(len(" ".join(dialogue.turns).split()) for dialogue in dialogues) <= 200


def test_only_personal_exports_have_speakers_to_choose(group_chat, prepared_file, run_cli, tmp_path):
    assert count_speaker_messages(group_chat) == dict.fromkeys(["Di", *NAMES], 1)
    for path in (prepared_file, SAMPLES / "reddit", SAMPLES / "pairs.csv", SAMPLES / "chatgpt.json"):
        assert not count_speaker_messages(path)
    output = run_cli("chat", "prepare", group_chat, "-o", tmp_path / "a.jsonl").stdout
    assert "Wren Quill (1)" in output and "pass --speaker" in output
    assert "--speaker" not in run_cli("chat", "prepare", SAMPLES / "pairs.csv", "-o", tmp_path / "b.jsonl").stdout


@pytest.mark.parametrize(
    ("answers", "expected"),
    [("2, 8\n", [0, 6]), ("wren tolliver\n", [1]), ("99\nWren\n8\n", [6]), ("\n", range(len(NAMES)))],
)
def test_terminal_prompt_selects_speakers(group_chat, run_cli, tmp_path, monkeypatch, answers, expected):
    monkeypatch.setattr("tercet.cli.speakers._is_interactive", lambda: True)
    result = run_cli("chat", "prepare", group_chat, "-o", tmp_path / "out.jsonl", input=answers)
    assert "2  Wren Quill, messages: 1" in result.stderr
    assert list_replies(read_dialogues(tmp_path / "out.jsonl")) == [f"reply {index}" for index in expected]
