"""WhatsApp exports, from Android (`date, time - Ann: hi`) and from iOS (`[date, time] Ann: hi`), in any locale.

Years may be Gregorian, Buddhist or Persian. A line with a malformed timestamp and a participant's name is corrupt.
Android's deleted messages and missed calls are recognized by their wording in about 25 languages, of which about half
were not checked against an export.
"""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from tercet.corpus.messages import Message
from tercet.corpus.readers.logs import CORRUPT_HEADER_REASON, LogEntry, iter_log_messages, list_leading_lines
from tercet.corpus.readers.overlaps import merge_files
from tercet.corpus.readers.source import Format, SourceFile
from tercet.corpus.readers.timestamps import BIDI_MARKS, DASHES, Timestamp, normalize_characters, parse_timestamp
from tercet.corpus.readers.whatsapp_text import TextCleaner, is_phone_number, remove_ios_label, remove_marks

_MAX_HEADER_CHARS = 160
_MARKS = f"[{BIDI_MARKS}]{{0,3}}"
_DASH = rf"(?P<dash>\s{{1,3}}{_MARKS}[{DASHES}]{_MARKS}\s*|[{DASHES}]\s+)"
# The timestamp extends to the first delimiter after a clock. A date such as `09.03.24 - ` also resembles a clock.
_HEADERS = [
    re.compile(
        rf"(?P<mark>{_MARKS})\s{{0,3}}(?P<bracket>\[)?(?P<timestamp>{start}\d(?:[:.：∶٫]|\s?h\s?)\d\d[^\[\]]{{0,45}}?)"
        rf"(?(bracket)\]{_MARKS}\s*|(?:{_DASH}|:\s))(?P<rest>.*)"
    )
    for start in (r"[^\[\]]{0,50}?", r"[\d.]{6,10} - \d?")
]
# A name may contain a quoted nickname or a smiley. A quoted colon belongs to a notice: `renamed it "Trip: May"`.
_BODY = re.compile(
    r'(?P<speaker>(?:[^:"“„«]|:(?=\S)|["“„«][^:"“”»]{0,50}["“”»]){1,100}+):(?:(?P<space>\s)(?P<text>.*))?'
)
_TIME_FIRST = re.compile(r"\D{0,12}\d{1,2}:\d\d")
_CORRUPT_HEADER = re.compile(r"(?P<head>\[?(?:\w{1,10}[.,]? )?(?:[0-9]+[^0-9]{1,14}){3}[0-9](?:[0-9:]*: )?.*?):(?: |$)")
_LOG_LEVELS = ("DEBUG", "INFO", "WARN", "WARNING", "ERROR", "CRITICAL")  # a program's log looks like a chat


class _Header(NamedTuple):
    layout: tuple[str, bool]  # the delimiter, and whether the time precedes the date
    timestamp: Timestamp
    speaker: str | None
    text: str
    has_attachment: bool


def _parse_header(line: str) -> _Header | None:
    for pattern in _HEADERS:
        if (match := pattern.match(line)) and (timestamp := parse_timestamp(match["timestamp"])):
            return _create_header(match, timestamp)
    return None


def _create_header(match: re.Match[str], timestamp: Timestamp) -> _Header:
    delimiter = "]" if match["bracket"] else "-" if match["dash"] else ":"
    layout = delimiter, bool(_TIME_FIRST.match(match["timestamp"]))
    if not (body := _BODY.fullmatch(match["rest"])):
        return _Header(layout, timestamp, None, "", False)
    speaker = " ".join(remove_marks(body["speaker"]).split()).strip("~ ")
    text = (body["text"] or "").replace(body["space"] or " ", " ")  # an editor may have replaced all spaces of the line
    has_attachment = delimiter == "]" and match["mark"].endswith("\u200e")
    if not speaker.isascii() and is_phone_number(speaker):
        speaker = normalize_characters(speaker)
    return _Header(layout, timestamp, speaker, text, has_attachment)


def _is_corrupt_header(line: str, delimiter: str, speakers: set[str]) -> bool:
    """Return whether `line` has the numbers of a timestamp, followed by the name of a participant and a colon."""
    match = _CORRUPT_HEADER.match(normalize_characters(line[:_MAX_HEADER_CHARS]).strip())
    if not match or ((head := match["head"]).startswith("[") and delimiter != "]"):
        return False
    if re.match(r"\[\d+[/.]\d+\.?,? \d+:\d\d(?: ?[AaPp][Mm])?\]", head):
        return False  # copied messages have no year, and are text when pasted
    names = (head[boundary.end() :] for boundary in re.finditer(r"[-\] ]", head))
    return any(name in speakers or (name.startswith("+") and is_phone_number(name)) for name in names)


def _iter_messages(source: SourceFile) -> Iterator[Message]:
    lines = [line.rstrip() for line in source.iter_lines()]
    headers = list(map(_parse_header, lines))
    # A header in another layout is pasted text. Pasted lines can outnumber the messages, but cannot come first.
    layout = next((header.layout for header in headers if header), ("-", False))
    speakers = {normalize_characters(h.speaker) for h in headers if h and h.speaker and h.layout == layout}
    date_styles = Counter(_get_date_style(header) for header in headers if header and header.speaker)
    entries: list[LogEntry] = []
    attachments: list[LogEntry] = []
    entry = None
    for line_number, (line, header) in enumerate(zip(lines, headers, strict=True), 1):
        # A line of a message may start with a date and a time too, but rarely in the style of the headers.
        if header and header.layout == layout and (not entry or date_styles[_get_date_style(header)]):
            entries.append(entry := LogEntry(line_number, header.timestamp, header.speaker, [header.text]))
            attachments += [entry] * header.has_attachment
        elif (not header or header.layout[0] == ":") and _is_corrupt_header(line, layout[0], speakers):
            source.record_error(line_number, CORRUPT_HEADER_REASON)
            entry = None
        elif entry:
            entry.lines.append(line)
    for entry in attachments:
        entry.lines = [remove_ios_label("\n".join(entry.lines).strip())]
    cleaner = TextCleaner(entry.lines[0] for entry in entries)
    return iter_log_messages(source, entries, cleaner.extract_text)


def _get_date_style(header: _Header) -> str:
    date = header.timestamp.date
    return date.strip("0123456789")[:1] + "Y" * bool(re.search("[0-9]{4}", date))


def _is_whatsapp_export(prefix: str) -> bool:
    if not any(map(_parse_header, list_leading_lines(prefix))):
        return False
    speakers = [header.speaker for header in map(_parse_header, prefix.split("\n")) if header and header.speaker]
    return sum(speaker not in _LOG_LEVELS for speaker in speakers) > 1


WHATSAPP = Format(_is_whatsapp_export, merge_files(_iter_messages))
