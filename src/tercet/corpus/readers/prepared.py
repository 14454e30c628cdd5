"""Prepared files: Tercet's own JSON Lines of `{"turns": [...]}`."""

import re
from collections.abc import Iterator

from tercet.corpus.dialogues import Dialogue
from tercet.corpus.messages import Message
from tercet.corpus.readers.records import has_keys, iter_records
from tercet.corpus.readers.source import Format, SourceFile, chain_files
from tercet.corpus.readers.timestamps import parse_iso_or_unix_time


def iter_dialogue_messages(dialogue: Dialogue, conversation_id: str, thread: str | None) -> Iterator[Message]:
    """Yield a message for each turn."""
    for index, (turn, is_trained) in enumerate(zip(dialogue.turns, dialogue.is_trained, strict=True)):
        speaker = dialogue.speakers[index] or None if dialogue.speakers else None
        message = Message(conversation_id, speaker, turn, is_trained=is_trained, thread=thread)
        if dialogue.dates:  # explicit links, so that `--session-gap` does not split the dialogue again
            message.time = parse_iso_or_unix_time(dialogue.dates[index])
            message.id, message.parent_id = str(index), str(index - 1)
        yield message


def _iter_messages(source: SourceFile) -> Iterator[Message]:
    for index, (_, dialogue) in enumerate(iter_records(source, Dialogue)):
        thread = None if dialogue.thread is None else f"{source} {dialogue.thread}"
        yield from iter_dialogue_messages(dialogue, source.create_conversation_id(index), thread)


TURNS = Format(
    lambda prefix: has_keys(prefix, "turns") and re.search(r'"turns"\s*:\s*\[', prefix), chain_files(_iter_messages)
)
