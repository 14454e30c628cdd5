"""Overlapping exports of one chat give the result of one complete export."""

import datetime
import itertools
import random
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tercet import prepare_dialogues
from tercet.corpus.messages import Message
from tercet.corpus.readers.formats import find_exports
from tercet.corpus.readers.overlaps import merge_files
from tercet.corpus.readers.source import SourceFile

START = datetime.datetime(2024, 3, 4, 23, 30)
LAYOUTS = {
    "android": "{time:%d/%m/%Y, %H:%M} - {speaker}: {text}",
    "ios": "[{time:%m/%d/%y, %I:%M:%S %p}] {speaker}: {text}",
    "kakaotalk": "{time:%Y. %m. %d. %H:%M}, {speaker} : {text}",
    "csv": "{time:%Y-%m-%d %H:%M},{speaker},{text}",
    "line": "\n{time:%Y/%m/%d(%a)}\n{time:%H:%M}\t{speaker}\t{text}",
    "imessage": "{time:%b %d, %Y %I:%M:%S %p}\n{speaker}\n{text}\n",
}


def create_chat(message_count, seed=0, speakers=("Ann", "Bo"), intervals=(0, 0, 20, 70, 400, 30_000)):
    """Return (time, speaker, text) records, with repeated texts within one minute."""
    generator, time, records = random.Random(seed), START, []
    for index in range(message_count):
        time += datetime.timedelta(seconds=generator.choice(intervals))
        text = generator.choice(["ok", "ok", f"Shelf {seed}-{index} is glazed", f"Is batch {seed}-{index} dry?"])
        records.append((time, generator.choice(speakers), text))
    return records


@pytest.fixture
def write_export(tmp_path):
    counter = itertools.count()

    def write_file(records, layout="android", hours=0, names=None):
        lines = [
            LAYOUTS[layout].format(
                time=time + datetime.timedelta(hours=hours), speaker=(names or {}).get(speaker, speaker), text=text
            )
            for time, speaker, text in records
        ]
        path = tmp_path / f"export-{next(counter)}.txt"
        path.write_text("time,speaker,text\n" * (layout == "csv") + "\n".join(lines) + "\n", "utf-8")
        return path

    return write_file


def read_chats(*paths):
    chats = {}
    for message in find_exports(paths).iter_messages():
        chats.setdefault(message.conversation_id, []).append((message.speaker, message.text))
    return sorted(chats.values())


def list_expected(*chats):
    return sorted([(speaker, text) for _, speaker, text in chat] for chat in chats)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    "ranges",
    [[(0, 60), (0, 90)], [(0, 60), (40, 90)], [(0, 90), (0, 90)], [(0, 30), (60, 90), (20, 70)], [(0, 90), (30, 40)]],
)
def test_overlapping_exports_equal_the_complete_export(layout, ranges, write_export, tmp_path):
    chat = create_chat(90)
    paths = [write_export(chat[start:end], layout) for start, end in ranges]
    for ordered_paths in itertools.permutations(paths):
        assert read_chats(*ordered_paths) == list_expected(chat)
    expected = prepare_dialogues(write_export(chat, layout), tmp_path / "expected.jsonl")
    actual = prepare_dialogues(paths, tmp_path / "actual.jsonl")
    assert (tmp_path / "actual.jsonl").read_bytes() == (tmp_path / "expected.jsonl").read_bytes()
    assert (actual.messages, actual.speakers) == (expected.messages, expected.speakers)


@settings(deadline=None, max_examples=300)
@given(st.integers(0, 1000), st.integers(0, 29), st.integers(1, 30))
def test_any_overlap_with_a_distinct_text_is_merged(seed, start, overlap_length):
    chat = create_chat(60, seed, intervals=(0, 0, 0, 70))
    chat[start] = (*chat[start][:2], "The first shared text")
    exports = [chat[: start + overlap_length], chat[start:]]

    sources = [SourceFile(Path(str(index)), "utf-8") for index in range(2)]

    def iter_messages(source):
        index = sources.index(source)
        return (Message(str(index), name, text, time.timestamp() // 60 * 60) for time, name, text in exports[index])

    actual = [(message.speaker, message.text) for message in merge_files(iter_messages)(sources)]
    assert [actual] == list_expected(chat)


@pytest.mark.parametrize("hours", [0, -8, 5.5, 12.75])
@pytest.mark.parametrize("intervals", [(0, 20, 70), (0, 20, 400, 30_000)], ids=["ambiguous dates", "several days"])
def test_exports_from_both_phones_are_merged(hours, intervals, write_export):
    chat = create_chat(80, intervals=intervals)
    older = write_export(chat[:50], "ios", hours, {"Ann": "+44 7700 900123", "Bo": "Bo Lindqvist"})
    newer = write_export(chat[30:])
    assert read_chats(older, newer) == read_chats(newer, older) == list_expected(chat)
    times = [message.time for message in find_exports([older, newer]).iter_messages()]
    expected_intervals = [(time - chat[0][0]).total_seconds() for time, _, _ in chat]
    assert [time - times[0] for time in times] == pytest.approx(expected_intervals, abs=60)


def test_zone_offset_may_change_with_daylight_saving_time(write_export):
    chat = create_chat(120)
    shifted = [(time + datetime.timedelta(hours=index >= 70), *rest) for index, (time, *rest) in enumerate(chat)]
    assert read_chats(write_export(shifted[:100], hours=-9), write_export(chat[20:])) == list_expected(chat)


def test_clock_skew_and_crossed_messages_are_tolerated(write_export):
    chat = create_chat(60, intervals=(5, 20, 70))
    skewed = [(time + datetime.timedelta(seconds=80 * (name == "Bo")), name, text) for time, name, text in chat[:45]]
    assert read_chats(write_export(sorted(skewed)), write_export(chat)) == list_expected(chat)


def test_newer_export_has_edits_and_deletions(write_export):
    chat = create_chat(40, intervals=(70, 400))
    edited = list(chat)
    edited[10], edited[20] = (*chat[10][:2], "Edited text"), (*chat[20][:2], "This message was deleted")
    [actual] = read_chats(write_export(chat[:30]), write_export(edited[:5] + edited[6:]))
    edited[5], edited[20] = (*chat[5][:2], ""), (*chat[20][:2], "")
    assert [actual] == list_expected(edited)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("old_count", "deleted_indices"), [(30, (5, 6, 12)), (30, (28, 29)), (40, (5, 38))])
def test_message_that_a_covering_export_omits_is_deleted(layout, old_count, deleted_indices, write_export):
    chat = [
        (time, name, f"{text} {index}")
        for index, (time, name, text) in enumerate(create_chat(40, intervals=(200, 400)))
    ]
    remaining = [record for index, record in enumerate(chat) if index not in deleted_indices]
    for paths in itertools.permutations([write_export(chat[:old_count], layout), write_export(remaining[2:], layout)]):
        assert [[message for message in messages if message[1]] for messages in read_chats(*paths)] == list_expected(
            remaining
        )


def test_placeholder_wins_between_exports_with_the_same_end(write_export):
    chat = create_chat(20, intervals=(70,))
    edited, expected = ([*chat[:9], (*chat[9][:2], text), *chat[10:]] for text in ("This message was deleted", ""))
    for paths in itertools.permutations([write_export(chat), write_export(edited)]):
        assert read_chats(*paths) == list_expected(expected)


def test_repeated_message_at_the_boundary_is_retained(write_export):
    chat = [(START, "Ann", text) for text in ("ok", "hm", "ok", "ok")] + [(START, "Bo", "Done")]
    assert read_chats(write_export(chat[:3]), write_export(chat[2:])) == list_expected(chat)


@pytest.mark.parametrize("speakers", [("Ann", "Bo"), ("Ann", "Cy")])
@pytest.mark.parametrize("seed", range(1, 6))
def test_different_chats_with_a_broadcast_are_not_merged(speakers, seed, write_export):
    broadcast = [(START, "Ann", f"The studio opens on day {day}, please bring your own clay") for day in range(3)]
    chats = [
        [*broadcast, (START, names[1], "Thanks!"), *create_chat(20, chat_seed, names)]
        for chat_seed, names in ((0, ("Ann", "Bo")), (seed, speakers))
    ]
    assert read_chats(*map(write_export, chats)) == list_expected(*chats)


@pytest.mark.parametrize(("hours", "name"), [(0, "Cy"), (24, "Bo"), (3, "Bo")])
def test_equal_greetings_are_not_merged(hours, name, write_export):
    chat = [(START, "Ann", "Good morning"), (START, "Bo", "Morning!")]
    assert len(read_chats(write_export(chat), write_export(chat, hours=hours, names={"Bo": name}))) == 2


def test_reply_links_survive_when_row_ids_differ(tmp_path):
    chat = create_chat(12, intervals=(70,))
    for name, records in (("a.csv", chat[:8]), ("b.csv", chat[4:])):
        rows = [f"{row},{row - 1},{time},{speaker},{text}" for row, (time, speaker, text) in enumerate(records, 1)]
        (tmp_path / name).write_text("\n".join(["id,reply_to,time,speaker,text", *rows]))
    messages = list(find_exports(tmp_path).iter_messages())
    assert len({message.id for message in messages}) == len(messages) == 12
    assert [message.parent_id for message in messages[1:]] == [message.id for message in messages[:-1]]


@pytest.mark.parametrize("layout", ["android", "ios"])
@pytest.mark.parametrize("is_shared", [True, False])
def test_text_before_an_initial_placeholder_is_retained(layout, is_shared, write_export):
    text = (START - datetime.timedelta(seconds=50), "Ann", "The key is on the shelf")
    placeholder, chat = (START, "Ann", "<Media omitted>"), create_chat(20, intervals=(70,))
    paths = (
        write_export([text, *[placeholder] * is_shared, *chat[:10]], layout),
        write_export([placeholder, *chat], layout),
    )
    assert read_chats(*paths) == list_expected([text, (START, "Ann", ""), *chat])


def test_deletion_of_the_first_message_is_applied(write_export):
    chat = create_chat(20, intervals=(70,))
    older = write_export([(START, "Ann", "The key is on the shelf"), *chat[:10]])
    newer = write_export([(START, "Ann", "This message was deleted"), *chat])
    assert read_chats(older, newer) == list_expected([(START, "Ann", ""), *chat])
