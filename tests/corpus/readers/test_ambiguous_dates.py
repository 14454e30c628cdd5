"""Dates that are valid in both day-first and month-first order."""

import json

import pytest

from tercet.corpus.settings import ExportSettings
from tercet.corpus.training_data import iter_training_dialogues
from tercet.corpus.validation_split import ValidationSplit

LAYOUTS = [("chat.txt", "", "{}, {} - {}: {}\n"), ("chat.csv", "date,speaker,text\n", "{} {},{},{}\n")]


@pytest.fixture(params=LAYOUTS, ids=["log", "table"])
def write_chat(request, tmp_path):
    name, header, line = request.param

    def write_file(dates, times=("19:02", "19:03")):
        messages = list(zip(times, ("Bo", "Ann"), ("hi", "hello"), strict=True))
        (tmp_path / name).write_text(header + "".join(line.format(d, *message) for d in dates for message in messages))
        return tmp_path / name

    return write_file


def read_records(path):
    return list(map(json.loads, path.read_text().splitlines()))


@pytest.mark.parametrize(
    ("dates", "expected_dates"),
    [
        (["3/9/2024"], [None]),
        (["3/9/2024", "5/10/2024"], [None, None]),  # 32 or 62 days
        (["3/9/2024", "3/10/2024"], ["2024-03-09", "2024-03-10"]),  # 30 days or 1
        (["3/9/2024", "13/9/2024"], ["2024-09-03", "2024-09-13"]),
        (["3/4/2024", "4/3/2024"], ["2024-03-04", "2024-04-03"]),  # the times of day ascend
        (["03.09.2024"], ["2024-09-03"]),
        (["3/3/2024"], ["2024-03-03"]),
        (["2024-03-09"], ["2024-03-09"]),
    ],
)
def test_dates_are_inferred_or_omitted(dates, expected_dates, write_chat, tmp_path, run_cli):
    result = run_cli("chat", "prepare", write_chat(dates), "-o", tmp_path / "dialogues.jsonl", "--filters", "none")
    records = read_records(tmp_path / "dialogues.jsonl")
    assert [record["dates"][0][:10] if "dates" in record else None for record in records] == expected_dates
    assert [record["turns"] for record in records] == [["hi", "hello"]] * len(dates)
    assert result.output.count("do not show whether") == (None in expected_dates)


def test_dates_that_would_decide_the_sequence_are_rejected(write_chat, tmp_path, run_cli):
    file = write_chat(["3/4/2024", "4/3/2024"], times=("19:02", "19:02"))
    result = run_cli("chat", "prepare", file, "-o", tmp_path / "dialogues.jsonl", should_succeed=False)
    assert str(file) in result.stderr and "Write them like 2024-03-09" in result.stderr


def test_ambiguous_chat_is_not_held_out_as_the_latest(write_chat, tmp_path):
    """Read day-first, March 9 would follow every date of the other chat."""
    other_file = tmp_path / "other.txt"
    other_file.write_text(
        "".join(f"6/{day}/2024, 9:00 - Cy: tea?\n6/{day}/2024, 9:01 - Ann: yes\n" for day in (20, 21))
    )
    dialogues = list(enumerate(iter_training_dialogues([write_chat(["3/9/2024"]), other_file], ExportSettings())))
    split = ValidationSplit(lambda: dialogues, reply_count=1)
    held_out = [dialogue for index, dialogue in dialogues if split.split_dialogue(index, dialogue).validation]
    assert [dialogue.dates[0][:10] for dialogue in held_out] == ["2024-06-21"]
