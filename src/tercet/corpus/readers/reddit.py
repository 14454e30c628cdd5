"""Reddit dumps from Pushshift and Arctic Shift: comments and posts, in any order and any number of files.

A comment's body and a post's title and text are read, unless they are `[deleted]` or `[removed]`.
"""

from collections.abc import Iterator

import msgspec

from tercet.corpus.messages import Message
from tercet.corpus.readers.records import has_keys, iter_records
from tercet.corpus.readers.source import Format, SourceFile, chain_files

_BASE36_DIGITS = "0123456789abcdefghijklmnopqrstuvwxyz"
_DELETED_TEXTS = {"[deleted]", "[removed]", "[ Removed by Reddit ]", "[deleted by user]", "[ Removed by moderator ]"}


class _Record(msgspec.Struct, gc=False):
    id: str
    author: str | None = None
    created_utc: float | None = None
    body: str | None = None  # of a comment
    parent_id: str | int | None = None
    link_id: str | int | None = None
    title: str | None = None  # of a post
    selftext: str | None = None


def unescape_entities(text: str) -> str:
    """Unescape only the three characters that Reddit and Slack escape, so that `&copy=1` in a link is unchanged."""
    return text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&") if "&" in text else text


def _format_id(value: str | int, prefix: str) -> str:
    """Return a full id. Some dumps omit the `prefix` of its type, or store the base-36 number as an integer."""
    if isinstance(value, str):
        return value if not value or value.startswith(("t1_", "t3_")) else prefix + value
    digits = ""
    while value > 0:
        value, digit = divmod(value, 36)
        digits = _BASE36_DIGITS[digit] + digits
    return prefix + digits


def _resolve_ids(record: _Record) -> tuple[str, str | None]:
    """Return the full ids of a comment's post and parent. A comment without a parent replies to the post."""
    post_id, parent_id = _format_id(record.link_id or "", "t3_"), _format_id(record.parent_id or "", "t1_")
    is_top_level = not parent_id or (parent_id != record.parent_id and parent_id[3:] == post_id[3:])
    return post_id, (post_id or None) if is_top_level else parent_id


def _iter_messages(source: SourceFile) -> Iterator[Message]:
    for line_number, record in iter_records(source, _Record):
        if record.body is not None:
            message_id = record.id if record.id.startswith("t1_") else "t1_" + record.id
            post_id, parent_id = record.link_id, record.parent_id
            if not (type(post_id) is str and type(parent_id) is str and "_" in post_id and "_" in parent_id):
                post_id, parent_id = _resolve_ids(record)
            text = "" if record.body in _DELETED_TEXTS else record.body
        elif record.title is not None:
            message_id = post_id = "t3_" + record.id.removeprefix("t3_")
            parent_id = None
            text = "\n\n".join(part for part in (record.title, record.selftext) if part and part not in _DELETED_TEXTS)
        else:
            source.record_error(line_number, "the record has neither `body` nor `title`")
            continue
        author = None if record.author in {"[deleted]", ""} else record.author
        text = unescape_entities(text.replace("\r\n", "\n") if "\r" in text else text)
        yield Message(
            post_id,
            author,
            text,
            record.created_utc,
            message_id,
            parent_id,
            is_in_timeline=False,
            thread=post_id,
        )


REDDIT = Format(
    lambda prefix: has_keys(prefix, "body", "parent_id") or has_keys(prefix, "title", "selftext"),
    chain_files(_iter_messages),
)
