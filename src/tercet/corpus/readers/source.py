"""The interface of readers: an input file, its parse errors, and the description of a format."""

import itertools
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from tercet.corpus.files import iter_text, open_bytes
from tercet.corpus.messages import Message
from tercet.errors import InputError

_MAX_ERROR_EXAMPLES = 10
_PART_NUMBER = re.compile(
    r"(?:(?<=message)_\d+| \[part \d+\])(?=\.json[.\w]*$)"
)  # of Messenger and DiscordChatExporter


@dataclass
class ParseErrors:
    """The number of records that were skipped as corrupt, and descriptions of the first few."""

    count: int = 0
    examples: list[str] = field(default_factory=list)

    def add_error(self, description: str) -> None:
        self.count += 1
        if len(self.examples) < _MAX_ERROR_EXAMPLES:
            self.examples.append(description)


@dataclass(frozen=True)
class SourceFile:
    """An input file, on disk or inside a zip."""

    path: Path | zipfile.Path
    encoding: str
    errors: ParseErrors = field(default_factory=ParseErrors)
    sheet: str = ""  # of a workbook
    participants: set[str] = field(default_factory=set, compare=False)  # names to mask; shared by all files
    on_skip: Callable[[], object] = field(default=lambda: None, compare=False)  # for each corrupt record or blank row

    def __str__(self) -> str:
        return f"{self.path} (sheet {self.sheet})" if self.sheet else str(self.path)

    def iter_lines(self) -> Iterator[str]:
        return iter_text(self.path, self.encoding)

    def read_prefix(self) -> str:
        """Return the start of the file, from which its format is detected."""
        return next(iter_text(self.path, self.encoding, chunk_size=1 << 16), "")

    def read_raw_prefix(self) -> bytes:
        with open_bytes(self.path) as stream:
            return stream.read(4096)

    def create_conversation_id(self, record_number: int) -> str:
        """Return an id for a conversation of one record. Output is sorted by id, so these keep the file's order."""
        return f"{self}:{record_number:012}"

    def add_participants(self, names: Iterable[str | None]) -> None:
        """Register names that may be no message's `speaker`, such as real names, nicknames and former names."""
        self.participants.update(filter(None, names))

    def record_error(self, line_number: int, reason: object) -> None:
        """Count a corrupt record, which the reader then skips."""
        self.errors.add_error(f"{self}, line {line_number}: {reason}")
        self.on_skip()

    def create_input_error(self, line_number: int, reason: str) -> InputError:
        return InputError(f"{self}, line {line_number}: {reason}")


class MessageIds:
    """Ids for the messages of one file that has none. A message gets the same id in every export of its chat."""

    def __init__(self) -> None:
        self.counts = Counter[str]()

    def create_id(self, time: float | None, text: str = "") -> str:
        key = f"{time} {zlib.crc32(text.encode()):x}"
        self.counts[key] += 1
        return f"{key} {self.counts[key]}"


MessageReader = Callable[[list[SourceFile]], Iterator[Message]]


@dataclass(frozen=True)
class Format:
    is_match: Callable[[str], object]  # takes the prefix of a file
    iter_messages: MessageReader  # takes all files of this format
    metadata_files: tuple[str, ...] = ()  # glob patterns of accompanying files that contain no messages
    is_binary_match: Callable[[SourceFile], object] | None = None  # replaces `is_match` for a format that is not text


def compute_export_id(path: object) -> int:
    """Return a nonzero `Message.export_id`, which is equal for the numbered parts of one export."""
    return 1 + zlib.crc32(_PART_NUMBER.sub("", str(path)).encode(errors="replace"))


def chain_exports(iter_messages: Callable[[SourceFile], Iterator[Message]]) -> MessageReader:
    """Like `chain_files`, but set `export_id`, by which the latest revision of a message is selected."""

    def iter_export_messages(source: SourceFile) -> Iterator[Message]:
        export_id = compute_export_id(source)
        for message in iter_messages(source):
            message.export_id = export_id
            yield message

    return chain_files(iter_export_messages)


def chain_files(iter_messages: Callable[[SourceFile], Iterator[Message]]) -> MessageReader:
    """Convert a reader of one file to a reader of several."""
    return lambda sources: itertools.chain.from_iterable(map(iter_messages, sources))
