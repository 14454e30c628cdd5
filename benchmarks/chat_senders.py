"""The chats of the most talkative senders of the Chit-Chat Challenge, split by date. No sender id is written."""

import collections
import csv
import functools
import itertools
import random
from dataclasses import dataclass
from pathlib import Path

import tercet
from benchmarks import memory_facts
from tercet.storage import is_model, read_manifest

PERSON = "Me"
_TEST_FRACTION = 0.12  # of a sender's turns
_HISTORY_TURNS = 3


@dataclass(frozen=True)
class Turn:
    speaker: str
    messages: list[str]
    dates: list[str]

    @property
    def text(self):
        return "\n".join(self.messages)


@functools.cache
def _read_dataset():
    chats = sorted(memory_facts.read_chats(), key=lambda chat: chat["start"])
    counts = collections.Counter(message["sender"] for chat in chats for turn in chat["messages"] for message in turn)
    return chats, {sender: rank for rank, (sender, _) in enumerate(counts.most_common())}


def read_chats(rank):
    """Return the chats of the sender with the `rank`-th most messages, oldest first. That sender is named `PERSON`."""
    chats, ranks = _read_dataset()

    def convert_turn(messages):
        sender_rank = ranks[messages[0]["sender"]]
        messages = [message for message in messages if message["text"].strip()]
        texts = [" ".join(message["text"].split()) for message in messages]
        return Turn(PERSON if sender_rank == rank else f"P{sender_rank}", texts, [m["timestamp"] for m in messages])

    return [
        [turn for turn in map(convert_turn, chat["messages"]) if turn.messages]
        for chat in chats
        if len(chat["messages"]) > 1 and any(ranks[turn[0]["sender"]] == rank for turn in chat["messages"])
    ]


def split_chats(chats, fraction=1 - _TEST_FRACTION):
    """Return the earliest `chats`, with `fraction` of the turns, and the later ones."""
    totals = list(itertools.accumulate(map(len, chats)))
    count = sum(total <= fraction * totals[-1] for total in totals)
    return chats[:count], chats[count:]


def list_exchanges(chats):
    """Return each of the person's replies after its history, in a seeded random order."""
    exchanges = [
        ([turn.text for turn in chat[max(0, index - _HISTORY_TURNS) : index]], chat[index].text)
        for chat in chats
        for index in range(1, len(chat))
        if chat[index].speaker == PERSON
    ]
    random.Random(0).shuffle(exchanges)
    return exchanges


def write_export(chats, path):
    with Path(path).open("w", encoding="utf-8", newline="") as stream:
        writer = csv.writer(stream)
        writer.writerow(["conversation", "time", "speaker", "text"])
        for index, chat in enumerate(chats):
            for turn in chat:
                writer.writerows(
                    [index, d, turn.speaker, text] for d, text in zip(turn.dates, turn.messages, strict=True)
                )


def train_bot(chats, directory, minutes, **options):
    """Train on an export of `chats`, unless `directory` holds a model already. Return its manifest."""
    if not is_model(directory):
        export = Path(f"{directory}.csv")
        export.parent.mkdir(parents=True, exist_ok=True)
        write_export(chats, export)
        tercet.train_chat(export, directory, speaker=PERSON, minutes=minutes, **options)
    return read_manifest(directory)
