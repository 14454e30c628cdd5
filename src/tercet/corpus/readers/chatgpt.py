"""The `conversations.json` of ChatGPT's data export. Each conversation is a tree of edits and regenerations.

System, tool, reasoning and hidden messages are omitted, as are citation markers. Checked against open-source parsers.
"""

import re
from collections.abc import Iterator

import msgspec

from tercet.corpus.messages import Message
from tercet.corpus.readers.branches import iter_branch_messages, trace_branch
from tercet.corpus.readers.records import has_keys, iter_records
from tercet.corpus.readers.source import Format, SourceFile, chain_files

# Private-use characters delimit citations and widgets. An entity is shown as its name, the second of its arguments.
_ENTITY = re.compile(r'\ue200(?:product_)?entity\ue202\["[^"\ue200]*", ?"(?P<name>[^"\ue200]*)"[^\ue200\ue201]*\ue201')
_CITATION = re.compile(
    r" ?(?:\ue200[^\ue200\ue201]*\ue201|【[^【】†\n]{0,40}†[^【】\n]*】|:contentReference\[oaicite:\d+\]\{index=\d+\})"
    r"|[\ue200-\ue206]"
)


class _Author(msgspec.Struct):
    role: str


class _Part(msgspec.Struct):
    text: str | None = None  # of an audio transcription; an image has none


class _Content(msgspec.Struct):
    content_type: str = "text"
    parts: list[str | _Part | None] | None = None


class _Metadata(msgspec.Struct):
    is_visually_hidden_from_conversation: bool | None = None
    is_user_system_message: bool | None = None
    is_thinking_preamble_message: bool | None = None


class _Message(msgspec.Struct):
    author: _Author
    content: _Content | None = None
    metadata: _Metadata | None = None
    recipient: str | None = None  # a tool's name, in a call of that tool
    channel: str | None = None
    create_time: float | None = None


class _Node(msgspec.Struct):
    message: _Message | None = None
    parent: str | None = None


class _Conversation(msgspec.Struct):
    mapping: dict[str, _Node]
    current_node: str | None = None
    conversation_id: str | None = None
    id: str | None = None


def _get_visible_text(message: _Message) -> str | None:
    """Return the text that the chat shows, or `None` for a system, tool, reasoning or hidden message."""
    if (
        message.author.role not in ("user", "assistant")
        or message.recipient not in (None, "all")
        or message.channel not in (None, "final")
        or (message.metadata and any(msgspec.structs.astuple(message.metadata)))
        or message.content is None
        or message.content.content_type not in ("text", "multimodal_text")
    ):
        return None
    parts = [part.text if isinstance(part, _Part) else part for part in message.content.parts or ()]
    text = "\n".join(filter(None, parts))
    if message.author.role == "user":
        return text
    return _CITATION.sub("", _ENTITY.sub(r"\g<name>", text)).strip() or None


def _iter_messages(source: SourceFile) -> Iterator[Message]:
    for index, (_, conversation) in enumerate(iter_records(source, _Conversation)):
        nodes = conversation.mapping
        messages = {key: node.message for key, node in nodes.items() if node.message}
        leaf = conversation.current_node
        if leaf not in nodes:
            leaf = max(reversed(messages), key=lambda key: messages[key].create_time or 0, default=None)
        branch = trace_branch({key: node.parent for key, node in nodes.items()}, leaf)
        chat_id = conversation.conversation_id or conversation.id
        yield from iter_branch_messages(
            f"chatgpt {chat_id}" if chat_id else source.create_conversation_id(index),
            [
                (key, message.author.role, _get_visible_text(message), message.create_time)
                for key in branch
                if (message := messages.get(key))
            ],
        )


CHATGPT = Format(
    lambda prefix: has_keys(prefix, "mapping", "parent|children|current_node", "message"),
    chain_files(_iter_messages),
    (
        "chat.html",
        "user.json",
        "user_settings.json",
        "message_feedback.json",
        "shared_conversations.json",
        "file?*.dat",
    ),
)
