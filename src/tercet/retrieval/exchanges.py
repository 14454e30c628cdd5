"""The records that an index stores and returns, and their extraction from dialogues."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import msgspec
import xxhash

from tercet.corpus.dialogues import Dialogue


class Exchange(msgspec.Struct, frozen=True, array_like=True, gc=False):
    prompt: str  # the turn before `reply`; empty if `reply` opens the dialogue
    reply: str
    date: str | None = None  # of `reply`, in ISO 8601
    conversation_id: str | None = None


@dataclass(frozen=True)
class Source:
    """An exchange that matches a query. A long turn is reduced to the part that matches."""

    prompt: str
    reply: str
    date: str | None
    score: float  # from 0 to 1


def get_conversation_id(dialogue: Dialogue) -> str:
    """Return the dialogue's thread or, if it has none, a hash of its turns."""
    if dialogue.thread is not None:
        return str(dialogue.thread)
    return xxhash.xxh3_64_hexdigest(msgspec.json.encode(dialogue.turns))


def iter_exchanges(dialogues: Iterable[Dialogue]) -> Iterator[Exchange]:
    """Yield each training target of `dialogues` with the turn before it."""
    for dialogue in dialogues:
        conversation_id = get_conversation_id(dialogue)
        for index, is_trained in enumerate(dialogue.is_trained):
            if is_trained:
                prompt, date = dialogue.turns[index - 1] if index else "", dialogue.dates and dialogue.dates[index]
                yield Exchange(prompt, dialogue.turns[index], date or None, conversation_id)
