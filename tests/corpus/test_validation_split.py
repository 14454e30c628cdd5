import itertools
import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tercet
from tercet.chat.train.splits import split_latest, split_latest_dialogues
from tercet.corpus.dialogues import Dialogue
from tercet.corpus.validation_split import count_validation_replies
from tercet.training import dataset as dataset_module
from tercet.training.distributed import DistributedContext
from tercet.training.fingerprint import FingerprintHasher


def list_replies(dialogues):
    return [dialogue.turns[index] for dialogue in dialogues for index in dialogue.reply_indices]


def collect_turns(dialogues):
    return {turn for dialogue in dialogues for turn in dialogue.turns}


def create_threads(seed, thread_count):
    """Return the paths of random trees, in which every turn has a unique text and is a target in its first path."""
    rng, numbers, dialogues = random.Random(seed), itertools.count(), []
    for thread in range(thread_count):
        turns = []
        for _ in range(rng.choice([1, 1, 2, 30])):
            shared_turns = turns[: rng.randint(1, len(turns))] if turns else []
            turns = shared_turns + [f"turn {next(numbers)}" for _ in range(rng.randint(2, 9))]
            weights = [0] * len(shared_turns) + [1] * (len(turns) - len(shared_turns))
            dialogues.append(Dialogue(turns, weights, thread))
    return dialogues


def test_latest_threads_are_held_out_whatever_the_file_order():
    days = random.Random(0).sample(range(1, 31), 30)
    dialogues = [Dialogue([f"q{day}", f"a{day}"], dates=[f"2024-03-{day:02}T09:00:00"] * 2) for day in days]
    training, validation = split_latest_dialogues(dialogues)
    assert list_replies(validation) == ["a28", "a29", "a30"] and len(training) == 27


def test_file_order_decides_without_dates():
    _, validation = split_latest_dialogues([Dialogue(["q", f"a{index}"]) for index in range(30)])
    assert list_replies(validation) == ["a27", "a28", "a29"]


def test_one_long_conversation_is_cut_without_overlap():
    dialogue = Dialogue([str(index) for index in range(200)], [0, 1] * 100, 1, ["Bo", "Ann"] * 100)
    [training], [validation] = split_latest_dialogues([dialogue])
    assert training.turns == dialogue.turns[:180] and validation.turns == dialogue.turns[180:]
    assert validation.weights == [0, 1] * 10 and validation.speakers == ["Bo", "Ann"] * 10


def test_tiny_input_has_no_validation_set():
    dialogues = [Dialogue(["q", "a"])] * 19
    assert split_latest_dialogues(dialogues) == (dialogues, [])


@pytest.mark.parametrize(
    ("reply_count", "fraction", "expected"),
    [(1, None, 0), (2, None, 1), (700, None, 70), (10**6, None, 1000), (10**6, 0.2, 200_000)],
)
def test_validation_size(reply_count, fraction, expected):
    assert count_validation_replies(reply_count, fraction) == expected


@given(st.integers(0, 10**6), st.integers(1, 12))
def test_held_out_replies_never_occur_in_training(seed, thread_count):
    dialogues = create_threads(seed, thread_count)
    training, validation = split_latest_dialogues(dialogues)
    assert not collect_turns(training) & set(list_replies(validation))
    assert collect_turns(training + validation) == collect_turns(dialogues)
    if (reply_count := len(list_replies(dialogues))) >= 20:
        assert round(reply_count / 10) <= len(list_replies(validation)) <= 1.25 * round(reply_count / 10) + 1


@pytest.mark.parametrize("seed", range(8))
def test_held_out_replies_occur_in_no_shard(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(dataset_module, "_SHARD_CHARACTERS", 2000)
    dialogues = create_threads(seed, 20)
    dataset, _ = dataset_module.build_dataset(
        tmp_path,
        DistributedContext("cpu", None),
        FingerprintHasher("chat", {}),
        lambda: dialogues,
        Dialogue,
        lambda dialogue: dataset_module.count_texts(dialogue.turns),
    )
    read_shard, validation = split_latest(dataset)
    training = [dialogue for index in range(dataset.shard_count) for dialogue in read_shard(index)]
    assert dataset.shard_count > 1 and len(list_replies(validation)) >= len(list_replies(dialogues)) // 10
    assert not collect_turns(training) & set(list_replies(validation))
    assert collect_turns(training + validation) == collect_turns(dialogues)


def test_prepare_holds_out_the_end_of_a_continuous_chat(tmp_path):
    lines = [f"2024-03-09, {10 + n // 60}:{n % 60:02} - {['Bo', 'Ann'][n % 2]}: note {n}\n" for n in range(200)]
    (tmp_path / "chat.txt").write_text("".join(lines))
    files = tmp_path / "train.jsonl", tmp_path / "valid.jsonl"
    report = tercet.prepare_dialogues(tmp_path / "chat.txt", *files, speaker="Ann")
    training, validation = (json.loads(file.read_text()) for file in files)
    assert training["turns"] == [f"note {n}" for n in range(180)]
    assert validation["turns"] == [f"note {n}" for n in range(180, 200)]
    assert validation["dates"][0] == "2024-03-09T13:00:00"
    assert (report.dialogues, report.validation_dialogues) == (2, 1)
