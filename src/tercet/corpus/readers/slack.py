"""A Slack workspace export: `users.json`, `channels.json`, and a directory of daily files for each channel.

People's messages and comments on files are read, but not notices or the messages of bots and apps.
"""

import dataclasses
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from tercet.corpus.messages import Message
from tercet.corpus.readers.records import has_keys, iter_records
from tercet.corpus.readers.reddit import unescape_entities
from tercet.corpus.readers.source import Format, SourceFile, compute_export_id
from tercet.corpus.readers.speakers import SpeakerNames

_USER_MESSAGE_SUBTYPES = (None, "thread_broadcast", "reply_broadcast", "me_message", "file_share")
_REFERENCE = re.compile(r"<([@#!]?)([^<>|]*)(?:\|([^<>]*))?>")
_UPLOAD = re.compile(r"<@[^<>]*> (?:uploaded|shared) (?:a file|an image):? <[^<>]*>(?: and commented: )?")
_NAME_FILES = ("users.json", "org_users.json", "channels.json", "groups.json", "mpims.json", "dms.json")


class _Profile(msgspec.Struct):
    display_name: str | None = None
    real_name: str | None = None


class _Entity(msgspec.Struct):
    """A user or a channel."""

    id: str
    name: str | None = None
    real_name: str | None = None
    is_bot: bool | None = None
    profile: _Profile = msgspec.field(default_factory=_Profile)


class _Edit(msgspec.Struct):
    ts: float | None = None


class _Message(msgspec.Struct):
    ts: float
    user: str | None = None
    text: str | None = None
    subtype: str | None = None
    bot_id: str | None = None
    bot_profile: dict[str, Any] | None = None
    thread_ts: float | None = None
    edited: _Edit | None = None
    user_profile: _Profile = msgspec.field(default_factory=_Profile)


@dataclasses.dataclass
class _Workspace:
    names: dict[str, str]  # of users and channels, by id
    bot_ids: set[str]
    channel_ids: dict[str, str]  # by directory name
    speakers: SpeakerNames


def _iter_messages(sources: list[SourceFile]) -> Iterator[Message]:
    channels: dict[str, list[SourceFile]] = {}
    for source in sources:
        channels.setdefault(str(source.path.parent), []).append(source)
    workspaces: dict[str, _Workspace] = {}
    for directory, daily_files in channels.items():
        path: Any = daily_files[0].path
        workspace = (path.absolute() if isinstance(path, Path) else path).parent.parent
        if str(workspace) not in workspaces:
            paths = [workspace / name for name in _NAME_FILES if (workspace / name).is_file()]
            name_files = [dataclasses.replace(daily_files[0], path=path) for path in paths]
            workspaces[str(workspace)] = _read_workspace(name_files, daily_files[0].participants)
        channel_id = workspaces[str(workspace)].channel_ids.get(Path(directory).name)
        conversation_id, export_id = f"slack {channel_id or directory}", compute_export_id(directory)
        for message in _iter_channel_messages(conversation_id, daily_files, workspaces[str(workspace)]):
            message.export_id = export_id
            yield message


def _read_workspace(files: list[SourceFile], participants: set[str]) -> _Workspace:
    entities = [entity for file in files for _, entity in iter_records(file, _Entity)]
    names = {
        entity.id: entity.profile.display_name
        or entity.profile.real_name
        or entity.real_name
        or entity.name
        or entity.id
        for entity in entities
    }
    bot_ids = {"USLACKBOT", *(entity.id for entity in entities if entity.is_bot)}
    for entity in entities:
        if entity.id not in bot_ids:
            participants.update(filter(None, (entity.real_name, entity.profile.real_name, entity.profile.display_name)))
    channel_ids = {entity.name or entity.id: entity.id for entity in entities if not entity.id.startswith(("U", "W"))}
    return _Workspace(names, bot_ids, channel_ids, SpeakerNames(participants))


def _iter_channel_messages(conversation_id: str, files: list[SourceFile], workspace: _Workspace) -> Iterator[Message]:
    names = workspace.names
    messages = sorted((message for file in files for _, message in iter_records(file, _Message)), key=lambda m: m.ts)
    for message in messages:
        if message.user and (name := message.user_profile.display_name or message.user_profile.real_name):
            names.setdefault(message.user, name)

    def render_reference(match: re.Match[str]) -> str:
        sigil, target, label = match.groups()
        if sigil == "!":
            return "@" + target if label in (None, target) else label
        if sigil:
            return sigil + names.get(target, label or "unknown")
        if target.startswith(("mailto:", "tel:")) or (label and target.endswith(label)):
            return label or target.partition(":")[2]
        return f"{label} ({target})" if label else target

    last_ids: dict[float, str] = {}  # of each thread's last message, which is the parent of its next one
    for message in messages:
        is_from_bot = message.bot_id or message.bot_profile or message.user in workspace.bot_ids
        if is_from_bot or message.subtype not in _USER_MESSAGE_SUBTYPES:
            continue
        files[0].add_participants([message.user_profile.real_name, message.user_profile.display_name])
        speaker = workspace.speakers.assign_name(message.user, names.get(message.user or "", message.user))
        text = _UPLOAD.sub("", message.text or "") if message.subtype == "file_share" else message.text or ""
        text = unescape_entities(_REFERENCE.sub(render_reference, text))
        message_id, edit_time = f"{message.ts:.6f}", message.edited.ts if message.edited else None
        if message.thread_ts in (None, message.ts):
            yield Message(conversation_id, speaker, text, message.ts, message_id, edit_time=edit_time)
        else:
            parent_id = last_ids.get(message.thread_ts, f"{message.thread_ts:.6f}")
            yield Message(
                conversation_id,
                speaker,
                text,
                message.ts,
                message_id,
                parent_id,
                is_in_timeline=False,
                edit_time=edit_time,
            )
            if text:
                last_ids[message.thread_ts] = message_id


SLACK = Format(
    lambda prefix: has_keys(prefix, "text", "user|subtype") and re.search(r'"ts"\s*:\s*"?\d{9,}\.?\d*["\s,}]', prefix),
    _iter_messages,
    metadata_files=(*_NAME_FILES, "integration_logs.json", "canvases.json"),
)
