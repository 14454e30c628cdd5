"""Text logs, as from WhatsApp and KakaoTalk: a line with a timestamp starts a message, and other lines continue it."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from tercet.corpus.messages import Message
from tercet.corpus.readers.source import SourceFile
from tercet.corpus.readers.timestamps import Timestamp, resolve_timestamps

CORRUPT_HEADER_REASON = "the timestamp of this message is malformed. Write it like those of the other messages"

_LEADING_LINE_COUNT = 5  # excluding blank lines


@dataclass(slots=True)
class LogEntry:
    line_number: int
    timestamp: Timestamp
    speaker: str | None  # None for a system notice
    lines: list[str]


def has_leading_match(prefix: str, pattern: re.Pattern[str]) -> bool:
    """Return whether one of the first lines matches `pattern`. A later match may be prose that quotes a chat."""
    return any(map(pattern.match, list_leading_lines(prefix)))


def list_leading_lines(prefix: str) -> list[str]:
    return [line for line in prefix.split("\n") if line.strip()][:_LEADING_LINE_COUNT]


def iter_log_messages(
    source: SourceFile, entries: list[LogEntry], remove_placeholders: Callable[[str], str]
) -> Iterator[Message]:
    """Convert `entries` to messages. `remove_placeholders` returns the text that the user typed, which may be empty."""
    times, is_dated = resolve_timestamps([entry.timestamp for entry in entries], source)
    for entry, time in zip(entries, times, strict=True):
        if time is None:
            source.record_error(entry.line_number, f"'{' '.join(entry.timestamp)}' is not a valid date and time")
        elif entry.speaker is not None:
            text = remove_placeholders("\n".join(entry.lines).strip())
            yield Message(str(source), entry.speaker, text, time, is_dated=is_dated)
