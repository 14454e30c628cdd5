"""Google Chat: the `messages.json` of each direct message and space in a Google Takeout archive.

Checked against open-source parsers. Dates outside English are assumed to have CLDR's full style. Overlapping exports
are matched only if they have `message_id`.
"""

import re
from collections.abc import Iterator

import msgspec

from tercet.corpus.messages import Message
from tercet.corpus.readers.records import JsonDocument, has_keys
from tercet.corpus.readers.source import Format, MessageIds, SourceFile, chain_exports
from tercet.corpus.readers.speakers import SpeakerNames
from tercet.corpus.readers.timestamps import parse_time_column

_CJK_TIME = re.compile(r"(\d{1,2})[시時] ?(\d{1,2})[분分] ?(\d{1,2})[초秒]")


class _Creator(msgspec.Struct):
    name: str | None = None
    email: str | None = None
    user_type: str = "Human"


class _Message(msgspec.Struct):
    creator: _Creator = msgspec.field(default_factory=_Creator)
    created_date: str | None = None
    updated_date: str | None = None  # replaces `created_date` in an edited message
    text: str = ""
    topic_id: str | None = None
    message_id: str | None = None  # space/topic/message


class _Export(msgspec.Struct):
    messages: list[msgspec.Raw]


def _normalize_date(date: str) -> str:
    """Convert a date in the full style of the account's locale to one that `parse_time_column` reads."""
    return _CJK_TIME.sub(lambda match: "{}:{:0>2}:{:0>2}".format(*match.groups()), date).removesuffix("UTC").strip()


def _iter_messages(source: SourceFile) -> Iterator[Message]:
    document = JsonDocument(source)
    records = list(document.iter_records(document.decode_root(_Export).messages, _Message))
    space_id = next((record.message_id.partition("/")[0] for _, record in records if record.message_id), None)
    conversation_id, message_ids = f"google chat {space_id or source}", MessageIds()
    latest_in_topic: dict[str | None, str] = {}
    speakers, time = SpeakerNames(source.participants), None
    times, is_dated = parse_time_column(
        [_normalize_date(r.created_date or r.updated_date or "") for _, r in records], source
    )
    for (line_number, record), parsed_time in zip(records, times, strict=True):
        # The time of an edit would reorder the message, so it takes that of the previous one.
        if date := record.created_date or (None if time else record.updated_date):
            if parsed_time is None:
                source.record_error(
                    line_number, f"'{date}' is not a date; export with the account's language set to English"
                )
                continue
            time = parsed_time
        if record.creator.user_type == "Bot":
            continue
        message_id = record.message_id or message_ids.create_id(time, record.text)
        parent_id = latest_in_topic.get(record.topic_id) if record.topic_id else None
        latest_in_topic[record.topic_id] = message_id
        speaker = speakers.assign_name(record.creator.email, record.creator.name or record.creator.email)
        text = "" if record.text == "Updated room membership." else record.text
        yield Message(
            conversation_id,
            speaker,
            text,
            time,
            message_id,
            parent_id,
            is_in_timeline=parent_id is None,
            is_dated=is_dated,
        )


GOOGLE_CHAT = Format(
    lambda prefix: has_keys(prefix, "messages", "creator", "created_date|updated_date"),
    chain_exports(_iter_messages),
    ("group_info.json", "user_info.json", "unsentmessages.json", "archive_browser.html", "groups/*/messages.json"),
)
