"""Discord: DiscordChatExporter's JSON and CSV, and the data package, which has only the account's own messages.

Messages of type `Default` and `Reply` are read, including those of bots, but not forwarded text, embeds or notices. The
CSV was checked against DiscordChatExporter's writer, and the data package against open-source parsers.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import msgspec

from tercet.corpus.messages import Message
from tercet.corpus.readers.overlaps import merge_files
from tercet.corpus.readers.records import JsonDocument, has_keys, iter_records
from tercet.corpus.readers.source import Format, MessageIds, SourceFile, chain_exports
from tercet.corpus.readers.speakers import SpeakerNames
from tercet.corpus.readers.spreadsheets import read_csv_table
from tercet.corpus.readers.timestamps import parse_iso_or_unix_time, parse_time_column
from tercet.corpus.tables import find_header

_USER_MESSAGE_TYPES = ("Default", "Reply", "0", "19")  # an exporter that predates a type writes its number
_MARKUP = re.compile(r"<(?:@!?(?P<user>\d+)|(?P<other>@&|#)\d+|a?(?P<emoji>:\w+:)\d+)>")
# The CSV has no message type, so a notice is recognized by the exporter's wording.
_NOTICE = re.compile(
    r"(?:Joined the server|Pinned a message|Started a thread|Left the group|(?:Added|Removed) a recipient"
    r"|Added .{1,40} to the group|Removed .{1,40} from the group|Started a call that lasted [\d,]+ minutes"
    r"|Changed the channel (?:name|icon))\.|Changed the channel name: .*"
)
_CSV_COLUMNS, _PACKAGE_COLUMNS = (
    ("authorid", "author", "date", "content"),
    ("id", "timestamp", "contents", "attachments"),
)
_CHANNEL_ID = re.compile(r"\[(\d{15,20})\]")  # in the exporter's default file name


class _User(msgspec.Struct):
    id: str = ""
    name: str = ""
    nickname: str | None = None


class _Reference(msgspec.Struct, rename="camel"):
    type: str | None = None
    message_id: str | None = None


class _Message(msgspec.Struct):
    id: str
    timestamp: str
    author: _User
    type: str = "Default"
    content: str | None = None
    mentions: list[_User] = []
    reference: _Reference | None = None
    edit_timestamp: str | None = msgspec.field(default=None, name="timestampEdited")


class _Export(msgspec.Struct):
    messages: list[msgspec.Raw]
    channel: _User = msgspec.field(default_factory=_User)


class _PackageMessage(msgspec.Struct, rename="pascal"):
    id: int | str = msgspec.field(name="ID")
    timestamp: str
    contents: str | None = None


def _render_markup(text: str, names: Mapping[str, str]) -> str:
    """Replace the ids in mentions and custom emoji. `names` are the display names by user id."""

    def render_match(match: re.Match[str]) -> str:
        if match["user"]:
            return "@" + names.get(match["user"], "unknown")
        return match["emoji"] or ("#channel" if match["other"] == "#" else "@role")

    return _MARKUP.sub(render_match, text)


def _iter_messages(source: SourceFile) -> Iterator[Message]:
    document = JsonDocument(source)
    export = document.decode_root(_Export)
    messages = [message for _, message in document.iter_records(export.messages, _Message)]
    users = [user for message in messages for user in (message.author, *message.mentions)]
    names = {user.id: user.nickname or user.name for user in users}
    source.add_participants(name for user in users for name in (user.name, user.nickname))
    for message in messages:
        if message.type in _USER_MESSAGE_TYPES:
            reference = message.reference or _Reference()
            yield Message(
                conversation_id=f"discord {export.channel.id or source}",
                speaker=message.author.name or None,
                text=_render_markup(message.content or "", names),
                time=parse_iso_or_unix_time(message.timestamp),
                id=message.id,
                parent_id=None if reference.type == "Forward" else reference.message_id,
                edit_time=parse_iso_or_unix_time(message.edit_timestamp or ""),
            )


def _normalize_columns(columns: list[str]) -> list[str]:
    return [re.sub(r"[\s_-]", "", column) for column in columns]


def _create_header_predicate(names: tuple[str, ...]) -> Callable[[list[str]], bool]:
    return lambda columns: len(columns) >= len(names) and set(names).issubset(_normalize_columns(columns))


def _has_header(prefix: str, names: tuple[str, ...]) -> bool:
    return find_header(prefix.split("\n"), _create_header_predicate(names)) is not None


def _read_columns(source: SourceFile, names: tuple[str, ...]) -> list[tuple[int, list[str]]]:
    """Return the line number of each row, and its cells in the columns `names`."""
    columns, rows = read_csv_table(source, _create_header_predicate(names), ", ".join(names))
    indices = list(map(_normalize_columns(columns).index, names))
    return [(line_number, [cells[index].strip() for index in indices]) for line_number, cells in rows]


def _iter_csv_messages(source: SourceFile) -> Iterator[Message]:
    rows = _read_columns(source, _CSV_COLUMNS)
    names = {author_id: author for _, (author_id, author, _, _) in rows}
    times, is_dated = parse_time_column([date for _, (_, _, date, _) in rows], source)
    channel = _CHANNEL_ID.search(source.path.name)
    conversation_id, message_ids = f"discord csv {channel[1] if channel else source}", MessageIds()
    speakers = SpeakerNames(source.participants)
    for (line_number, (author_id, author, date, content)), time in zip(rows, times, strict=True):
        if time is None:
            source.record_error(line_number, f"'{date}' is not a date")
        elif not _NOTICE.fullmatch(content):
            speaker, text = speakers.assign_name(author_id, author), _render_markup(content, names)
            yield Message(conversation_id, speaker, text, time, message_ids.create_id(time, content), is_dated=is_dated)


def _is_package_json(prefix: str) -> bool:
    return has_keys(prefix, "ID", "Timestamp", "Contents")


def _iter_package_messages(source: SourceFile) -> Iterator[Message]:
    if _is_package_json(source.read_prefix()):
        records = [record for _, record in iter_records(source, _PackageMessage)]
    else:
        records = [_PackageMessage(*cells[:3]) for _, cells in _read_columns(source, _PACKAGE_COLUMNS)]
    channel = re.fullmatch(r"c?(\d+)", Path(str(source)).parent.name)
    conversation_id = f"discord package {channel[1] if channel else source}"
    times = parse_time_column([record.timestamp for record in records], source).times
    for record, time in reversed(list(zip(records, times, strict=True))):  # newest first
        yield Message(conversation_id, "Me", _render_markup(record.contents or "", {}), time, str(record.id))


DISCORD_CSV = Format(lambda prefix: _has_header(prefix, _CSV_COLUMNS), merge_files(_iter_csv_messages))
DISCORD_PACKAGE = Format(
    lambda prefix: _is_package_json(prefix) or _has_header(prefix, _PACKAGE_COLUMNS),
    chain_exports(_iter_package_messages),
    ("readme.txt", *(f"{name}/*.json" for name in ("messages", "account", "activit*", "ads", "programs", "servers"))),
)
DISCORD = Format(
    lambda prefix: (
        has_keys(prefix, "messages") and (has_keys(prefix, "guild") or has_keys(prefix, "author", "timestamp"))
    ),
    chain_exports(_iter_messages),
)
