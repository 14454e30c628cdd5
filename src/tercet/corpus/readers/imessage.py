"""iMessage, in the text format of imessage-exporter: a line with the time, a line with the sender, and the body.

The last edited version is read. Polls, locations and apps' messages are unmarked, and the common ones are recognized by
their wording. The format was checked against the exporter's text writer and its tests.
"""

import re
from collections.abc import Iterator

from tercet.corpus.messages import Message
from tercet.corpus.readers.logs import LogEntry, has_leading_match, iter_log_messages
from tercet.corpus.readers.overlaps import merge_files
from tercet.corpus.readers.source import Format, SourceFile
from tercet.corpus.readers.timestamps import Timestamp

_TIMESTAMP = r"(?P<date>[A-Z][a-z]{2} \d\d, \d{4}) {1,2}(?P<time>\d{1,2}:\d\d:\d\d [AP]M)"
_HEADER = re.compile(rf"(?P<indent> {{4}})?{_TIMESTAMP}(?: \(Read by .*\))?\s*$")
# After a blank line, this is an announcement. In a body, it is the first version of an edited text.
_DATED_TEXT = re.compile(rf"{_TIMESTAMP} (?P<text>.*)")
_EDIT = re.compile(r"Edited [\w ,]{1,60} later: (?P<text>.*)")
_TAPBACK = re.compile(r"\s*(?:\S+ by .+|(?:\w+ )?Sticker from .+)?")
_MEDIA_SUFFIX = r"\.(?i:jpe?g|png|gif|hei[cf]s?|webp|tiff?|mov|mp[34]|m4a|caf|amr|pdf|vcf|pluginPayloadAttachment)"
_GENERATED_LINE = re.compile(
    r"This message responded to an earlier message\.|Attachment missing!|(?:Started|Stopped) sharing location!"
    r"|Sent with (?:Confetti|Echo|Fireworks|Balloons|Heart|Lasers|Shooting Start?|Sparkles|Spotlight|Slam|Loud|Gentle"
    r"|Invisible Ink)|.{1,80} unsent this message part.*!|Unable to format \w+ message: .*"
    r"|(?:\w+ )?Sticker from .+[:!].*"
    rf"|Transcription: .*|(?:[~/]|[A-Z]:\\).*[/\\](?:Attachments|attachments|StickerCache)[/\\].*"
    rf"|attachments[/\\]\d+[/\\].*|[^\s:]+{_MEDIA_SUFFIX}"
)
_GENERATED_BODY = re.compile(
    r"This message was deleted from the conversation!|SharePlay Message|FaceTime\nCall Ended|Check\xa0In: "
    r"|[A-Z]\w*(?: [A-Z]\w*){0,2} (?:message:\n|transaction: )|(?:Fitness message|Photo album|Find My): "
    r"|(?:.*\n)?https://maps\.apple\.com/|- .* \(\d+\)\n"
)
_LINK_PREVIEW = re.compile(r"(https?://\S+)\n.*|.*\n(https://(?:music|apps)\.apple\.com/\S+)", re.DOTALL)
_SMS_TAPBACK = re.compile(
    r"(?:Loved|Liked|Disliked|Laughed at|Emphasized|Questioned|Reacted \S+ to|Removed an? [a-z ]+ from) "
    r"(?:“.*”|an (?:image|attachment))",
    re.DOTALL,
)


def remove_generated_text(text: str) -> str:
    """Remove the markers of attachments and apps, and a tapback that was sent as SMS."""
    return "" if _SMS_TAPBACK.fullmatch(text) else re.sub("[\ufffc\ufffd]", "", text)


def _extract_typed_text(body: str) -> str:
    if _GENERATED_BODY.match(body):
        return ""
    lines: list[str] = []
    edit_start, is_in_tapbacks = 0, False
    for line in body.rpartition("\nTranslated from:\n")[2].split("\n"):
        is_in_tapbacks = line in ("Tapbacks:", "Reactions:") or (is_in_tapbacks and bool(_TAPBACK.fullmatch(line)))
        if first_version := _DATED_TEXT.match(line):
            edit_start = len(lines)
            lines.append(first_version["text"])
        elif edit := _EDIT.match(line):
            lines[edit_start:] = [edit["text"]]
        elif not is_in_tapbacks and not _GENERATED_LINE.fullmatch(line):
            lines.append(line)
    text = remove_generated_text("\n".join(lines).strip())
    return preview[1] or preview[2] if (preview := _LINK_PREVIEW.fullmatch(text)) else text


def _iter_messages(source: SourceFile) -> Iterator[Message]:
    entries: list[LogEntry] = []
    is_in_message, previous_line = False, ""
    for line_number, line in enumerate(map(str.rstrip, source.iter_lines()), 1):
        if header := _HEADER.match(line):
            # An indented reply is a copy: it appears again at its own time.
            if is_in_message := not header["indent"]:
                entries.append(LogEntry(line_number, Timestamp(header["date"], header["time"]), None, []))
        elif not previous_line and _DATED_TEXT.match(line):
            is_in_message = False
        elif is_in_message and entries[-1].speaker is None:
            entries[-1].speaker = line or None
        elif is_in_message:
            entries[-1].lines.append(line)
        previous_line = line
    return iter_log_messages(source, entries, _extract_typed_text)


def _is_imessage_export(prefix: str) -> bool:
    """Require a sender's line below most headers. A diary with such timestamps has sentences there."""
    if not has_leading_match(prefix, _DATED_TEXT) and not has_leading_match(prefix, _HEADER):
        return False
    lines = prefix.split("\n")
    senders = [lines[index + 1].strip() for index, line in enumerate(lines[:-2]) if _HEADER.match(line)]
    return bool(senders) and ("Me" in senders or "(Read by " in prefix or 2 * len(set(senders)) <= len(senders) + 1)


IMESSAGE = Format(_is_imessage_export, merge_files(_iter_messages), ("orphaned.txt",))
