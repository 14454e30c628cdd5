"""The `result.json` of Telegram Desktop: one chat, or an entire account.

Text and captions are read, but not service messages or forwards. Each topic of a forum is a conversation.
"""

import re
from collections.abc import Iterator

import msgspec

from tercet.corpus.messages import Message
from tercet.corpus.readers.records import JsonDocument, has_keys
from tercet.corpus.readers.source import Format, SourceFile, chain_exports
from tercet.corpus.readers.speakers import SpeakerNames
from tercet.corpus.readers.timestamps import parse_iso_or_unix_time

_ESCAPE = re.compile(rb"\\(?:\\|x([01][0-9A-Fa-f]))")  # also matches an escaped backslash, which `x` may follow
_CONTROL_CHARACTER = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f]")


class _Entity(msgspec.Struct):
    text: str = ""


class _Message(msgspec.Struct):
    id: int
    type: str = "message"
    action: str | None = None
    actor: str | None = None  # of a service message
    members: list[str | None] = []
    edited: str | None = None
    edited_unixtime: float | None = None
    date: str = ""
    date_unixtime: float | None = None
    sender: str | None = msgspec.field(default=None, name="from")
    from_id: str | int | None = None
    text: str | list[str | _Entity] = ""
    reply_to_message_id: int | None = None
    reply_to_peer_id: str | int | None = None
    forwarded_from: str | msgspec.UnsetType | None = msgspec.UNSET


class _Chat(msgspec.Struct):
    id: int | None = None
    messages: list[msgspec.Raw] = []


class _Chats(msgspec.Struct):
    chats: list[_Chat] = msgspec.field(default_factory=list, name="list")


class _Export(_Chat):
    chats: _Chats = msgspec.field(default_factory=_Chats)
    left_chats: _Chats = msgspec.field(default_factory=_Chats)


def _iter_messages(sources: list[SourceFile]) -> Iterator[Message]:
    speakers = SpeakerNames(sources[0].participants)
    return chain_exports(lambda source: _iter_file_messages(source, speakers))(sources)


def _iter_file_messages(source: SourceFile, speakers: SpeakerNames) -> Iterator[Message]:
    document = JsonDocument(source)
    if b"\\x" in document.data:  # older versions write a control character as `\x0C`, which is invalid JSON
        document.data = _ESCAPE.sub(lambda match: b"\\u00" + match[1] if match[1] else match[0], document.data)
    export = document.decode_root(_Export)
    for index, chat in enumerate([export, *export.chats.chats, *export.left_chats.chats]):
        chat_id = source.create_conversation_id(index) if chat.id is None else f"telegram {chat.id}"
        topic_ids: dict[int | None, int] = {}  # in a forum, each message replies to its topic or to a message in it
        for line_number, message in document.iter_records(chat.messages, _Message):
            parent_id = message.reply_to_message_id if message.reply_to_peer_id is None else None
            if message.action == "topic_created":
                topic_ids[message.id] = message.id
            elif parent_id in topic_ids:
                topic_ids[message.id] = topic_ids[parent_id]
            if message.type != "message":
                source.add_participants([message.actor, *message.members])
                if message.type not in ("service", "unsupported"):
                    source.record_error(line_number, f"`type` is {message.type!r}, not 'message' or 'service'")
                continue
            time = message.date_unixtime or parse_iso_or_unix_time(message.date)
            if time is None and message.date:
                source.record_error(line_number, f"`date` is {message.date!r}. Write it like 2024-03-09T19:02:00")
                continue
            text = message.text
            if not isinstance(text, str):
                text = "".join(part if isinstance(part, str) else part.text for part in text)
            text = _CONTROL_CHARACTER.sub(lambda match: "\n" if match[0].isspace() else "", text)
            user_id = str(message.from_id or "")
            yield Message(
                conversation_id=f"{chat_id} topic {topic_ids[message.id]}" if message.id in topic_ids else chat_id,
                speaker=speakers.assign_name(user_id.removeprefix("user"), message.sender or user_id),
                text=text if message.forwarded_from is msgspec.UNSET else "",  # a forward has another author
                time=time,
                id=str(message.id),
                parent_id=None if parent_id in (None, topic_ids.get(parent_id)) else str(parent_id),
                edit_time=message.edited_unixtime or parse_iso_or_unix_time(message.edited or ""),
            )


def _is_telegram_export(prefix: str) -> bool:
    is_account = has_keys(prefix, "about", "personal_information|chats|contacts") or has_keys(prefix, "chats", "list")
    return is_account or has_keys(prefix, "messages", "type", "date|date_unixtime", "from|from_id|actor")


TELEGRAM = Format(_is_telegram_export, _iter_messages)
