"""The `utterances.jsonl` of a ConvoKit corpus, with its current or its legacy field names."""

from collections.abc import Iterator
from typing import Any

import msgspec

from tercet.corpus.messages import Message
from tercet.corpus.readers.records import has_keys, iter_records
from tercet.corpus.readers.source import Format, SourceFile, chain_files
from tercet.corpus.readers.timestamps import parse_iso_or_unix_time

_Id = str | int | None
_MIN_TIME = 1e8  # in 1973; a smaller timestamp is a turn number or an offset


class _Utterance(msgspec.Struct):
    id: str | int
    text: str | None
    speaker: _Id = None
    user: _Id = None
    conversation_id: _Id = None
    root: _Id = None
    timestamp: Any = None  # in some corpora a turn number, or free text
    reply_to: _Id = None
    hyphenated_reply_to: _Id = msgspec.field(default=None, name="reply-to")


def _coalesce_ids(*ids: _Id) -> str | None:
    return next((str(value) for value in ids if value is not None), None)


def _iter_messages(source: SourceFile) -> Iterator[Message]:
    for _, utterance in iter_records(source, _Utterance):
        speaker = _coalesce_ids(utterance.speaker, utterance.user)
        time = parse_iso_or_unix_time(str(utterance.timestamp))
        yield Message(
            conversation_id=f"{source} {_coalesce_ids(utterance.conversation_id, utterance.root)}",
            speaker=None if speaker == "[deleted]" else speaker,
            text="" if utterance.text in (None, "[deleted]", "[removed]") else utterance.text,
            time=time if time and time > _MIN_TIME else None,
            id=str(utterance.id),
            parent_id=_coalesce_ids(utterance.hyphenated_reply_to, utterance.reply_to),
            is_in_timeline=False,
            is_ordered=True,
        )


CONVOKIT = Format(
    lambda prefix: has_keys(prefix, "text", "reply[-_]to", "speaker|user"),
    chain_files(_iter_messages),
    metadata_files=("speakers.json", "users.json", "conversations.json", "corpus.json", "index.json"),
)
