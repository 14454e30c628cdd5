"""Microsoft Teams: the `messages.json` of a personal account or of Skype, and Microsoft Graph's `chatMessage` lists.

Quotations, calls and events are omitted, and each thread of a channel is a conversation. Checked against Graph's
reference and open-source parsers of Skype's export. That a personal export has Skype's layout was not checked.
"""

import re
from collections.abc import Iterator
from html.parser import HTMLParser

import msgspec

from tercet.corpus.messages import Message
from tercet.corpus.readers.records import JsonDocument, has_keys
from tercet.corpus.readers.source import Format, SourceFile, chain_exports
from tercet.corpus.readers.speakers import SpeakerNames
from tercet.corpus.readers.timestamps import parse_iso_or_unix_time

_TEXT_TYPES = ("Text", "RichText", "RichText/Html")
_HIDDEN_TAGS = ("quote", "blockquote", "attachment", "uriobject", "style", "script")  # a quotation has another author
_BLOCK_TAGS = ("p", "div", "br", "li", "tr")
_SERVICE_CHATS = ("48:calllogs", "48:notifications", "48:mentions", "48:annotations", "28:concierge")


class _MessageTextParser(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.parts: list[str] = []
        self.hidden_depth = 0

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        attributes = {name: value or "" for name, value in attrs}
        self.hidden_depth += tag in _HIDDEN_TAGS
        if tag in _BLOCK_TAGS:
            self.handle_data("\n")
        elif tag == "at":
            self.handle_data("@")
        elif tag == "emoji" or (tag == "img" and attributes.get("itemtype", "").endswith("/Emoji")):
            self.handle_data(attributes.get("alt", ""))

    def handle_endtag(self, tag: str) -> None:
        if tag in _HIDDEN_TAGS:
            self.hidden_depth = max(0, self.hidden_depth - 1)
        elif tag in _BLOCK_TAGS:
            self.handle_data("\n")

    def handle_data(self, data: str) -> None:
        if not self.hidden_depth:
            self.parts.append(data)


def _convert_html(html: str) -> str:
    parser = _MessageTextParser()
    # Teams marks each word of a name as a separate mention.
    parser.feed(re.sub(r"</at>(?:&nbsp;|\s)<at\b[^<>]*>", " ", html))
    parser.close()
    return "\n".join(filter(None, map(str.strip, "".join(parser.parts).replace("\xa0", " ").splitlines())))


class _ExportMessage(msgspec.Struct):
    id: str
    originalarrivaltime: str
    messagetype: str
    sender: str = msgspec.field(name="from")
    display_name: str | None = msgspec.field(default=None, name="displayName")  # null in the account's own messages
    content: str | None = None


class _ExportChat(msgspec.Struct):
    id: str
    messages: list[msgspec.Raw] = msgspec.field(default_factory=list, name="MessageList")


class _Export(msgspec.Struct):
    conversations: list[_ExportChat]


def _iter_export_messages(source: SourceFile) -> Iterator[Message]:
    document, speakers = JsonDocument(source), SpeakerNames(source.participants)
    for chat in document.decode_root(_Export).conversations:
        if chat.id in _SERVICE_CHATS:
            continue
        messages = [message for _, message in document.iter_records(chat.messages, _ExportMessage)][::-1]
        source.add_participants(message.display_name for message in messages)
        names = {message.sender: message.display_name for message in messages if message.display_name}
        for message in messages:
            if message.messagetype in _TEXT_TYPES:
                name = names.get(message.sender) or message.sender.removeprefix("8:")
                speaker = speakers.assign_name(message.sender, name)
                text = message.content or ""
                text = text if message.messagetype == "Text" else _convert_html(text)
                time = parse_iso_or_unix_time(message.originalarrivaltime)
                yield Message(f"teams {chat.id}", speaker, text, time, message.id)


class _Identity(msgspec.Struct, rename="camel"):
    id: str | None = None
    display_name: str | None = None


class _Sender(msgspec.Struct):
    user: _Identity | None = None  # None for an application


class _Mention(msgspec.Struct):
    mentioned: _Sender | None = None


class _Body(msgspec.Struct, rename="camel"):
    content: str | None = None
    content_type: str | None = None
    message_body_content_type: str | None = None


class _Channel(msgspec.Struct, rename="camel"):
    channel_id: str | None = None


class _GraphMessage(msgspec.Struct, rename="camel"):
    id: str
    created_date_time: str
    body: _Body
    message_type: str = "message"
    sender: _Sender | None = msgspec.field(default=None, name="from")
    deleted_date_time: str | None = None
    last_modified_date_time: str | None = None
    mentions: list[_Mention] | None = None
    chat_id: str | None = None
    channel_identity: _Channel | None = None
    reply_to_id: str | None = None  # the first message of a channel's thread
    replies: list["_GraphMessage"] = []


class _GraphPage(msgspec.Struct):
    value: list[msgspec.Raw]


def _iter_graph_messages(source: SourceFile) -> Iterator[Message]:
    document, speakers = JsonDocument(source), SpeakerNames(source.participants)
    is_array = source.read_prefix().lstrip().startswith("[")
    elements = document.decode_root(list[msgspec.Raw]) if is_array else document.decode_root(_GraphPage).value
    for _, root in document.iter_records(elements, _GraphMessage):
        for message in (root, *root.replies):
            if message.message_type != "message" or not (user := message.sender and message.sender.user):
                continue
            chat_id, body = message.chat_id or str(source), message.body
            if message.channel_identity:
                chat_id = f"{message.channel_identity.channel_id} {message.reply_to_id or root.id}"
            text = "" if message.deleted_date_time else body.content or ""
            is_html = (body.message_body_content_type or body.content_type) not in ("text", "markdown")
            text = _convert_html(text) if is_html else text
            time = parse_iso_or_unix_time(message.created_date_time)
            speaker = speakers.assign_name(user.id, user.display_name or user.id)
            mentioned_users = [mention.mentioned.user for mention in message.mentions or () if mention.mentioned]
            source.add_participants(identity.display_name for identity in mentioned_users if identity)
            edit_time = parse_iso_or_unix_time(message.deleted_date_time or message.last_modified_date_time or "")
            yield Message(f"teams {chat_id}", speaker, text, time, message.id, edit_time=edit_time)


def _is_graph_list(prefix: str) -> bool:
    return has_keys(prefix, "createdDateTime", "messageType", "body")


def _iter_messages(source: SourceFile) -> Iterator[Message]:
    return _iter_graph_messages(source) if _is_graph_list(source.read_prefix()) else _iter_export_messages(source)


TEAMS = Format(
    lambda prefix: has_keys(prefix, "MessageList") or _is_graph_list(prefix),
    chain_exports(_iter_messages),
    ("endpoints.json", "invites.json", "media/*.json"),
)
