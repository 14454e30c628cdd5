"""The `conversations.json` of Claude's data export.

Text blocks are read, but not reasoning, tool calls or artifacts. Checked against open-source parsers.
"""

import itertools
import re
from collections.abc import Iterator

import msgspec

from tercet.corpus.messages import Message
from tercet.corpus.readers.branches import iter_branch_messages, trace_branch
from tercet.corpus.readers.records import has_keys, iter_records
from tercet.corpus.readers.source import Format, SourceFile, chain_files
from tercet.corpus.readers.timestamps import parse_iso_or_unix_time

# Older conversations have reasoning and artifacts inline. In `text`, a notice replaces each tool call.
_HIDDEN_TEXT = re.compile(
    r"<(?P<tag>antThinking|antArtifact)\b.*?(?:</(?P=tag)>|\Z)\s*"
    r"|```\nThis block is not supported on your current device yet\.\n```\s*",
    re.DOTALL,
)


class _Block(msgspec.Struct):
    type: str = "text"
    text: str | None = None


class _Message(msgspec.Struct):
    uuid: str
    sender: str
    text: str | None = None  # all blocks, reasoning included; older exports have no `content`
    content: list[_Block] | None = None
    created_at: str | None = None
    parent_message_uuid: str | None = None


class _Conversation(msgspec.Struct):
    chat_messages: list[_Message]
    uuid: str | None = None
    current_leaf_message_uuid: str | None = None


def _get_visible_text(message: _Message) -> str:
    texts = [block.text for block in message.content if block.type == "text"] if message.content else [message.text]
    text = "\n\n".join(text.strip() for text in texts if text and text.strip())
    return _HIDDEN_TEXT.sub("", text) if message.sender == "assistant" else text


def _iter_messages(source: SourceFile) -> Iterator[Message]:
    for index, (_, conversation) in enumerate(iter_records(source, _Conversation)):
        messages = {message.uuid: message for message in conversation.chat_messages}
        # Older exports have no parents.
        parents = {
            key: messages[key].parent_message_uuid or previous
            for previous, key in zip(itertools.chain([None], messages), messages, strict=False)
        }
        leaf = conversation.current_leaf_message_uuid
        if leaf not in messages:
            parent_ids = set(parents.values())
            leaves = [key for key in reversed(messages) if key not in parent_ids]
            leaf = max(leaves, key=lambda key: messages[key].created_at or "", default=None)
        branch = [messages[key] for key in trace_branch(parents, leaf)]
        yield from iter_branch_messages(
            f"claude {conversation.uuid}" if conversation.uuid else source.create_conversation_id(index),
            [(m.uuid, m.sender, _get_visible_text(m), parse_iso_or_unix_time(m.created_at or "")) for m in branch],
        )


CLAUDE = Format(
    lambda prefix: has_keys(prefix, "chat_messages"),
    chain_files(_iter_messages),
    ("users.json", "projects.json", "projects/*.json", "memories.json"),
)
