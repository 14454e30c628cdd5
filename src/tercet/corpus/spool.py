"""External grouping of messages by conversation, for inputs that exceed memory.

Messages are hash-partitioned into files, and DuckDB sorts a few files at a time. A single sort of all files would be
slower, and runs out of memory in its merge phase.
"""

import bisect
import glob
import itertools
import operator
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import duckdb
import msgspec

from tercet.corpus.messages import Message
from tercet.errors import TercetError

_PARTITION_COUNT = 256
_BUFFER_BYTES = 1 << 25  # of all partitions, before they are flushed
_MESSAGE_OVERHEAD_BYTES = 400  # in memory, in addition to the text
_SORT_BYTES = 1 << 26  # sorted at a time, unless one partition is larger
_FETCH_ROWS = 8192
_MAX_LINE_BYTES = 1 << 24
_ENCODER, _DECODER = msgspec.json.Encoder(), msgspec.json.Decoder(Message)


class MessageSpool:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.buffers: list[list[Message]] = [[] for _ in range(_PARTITION_COUNT)]
        self.message_count = self.read_count = self.buffered_bytes = 0

    def add_messages(self, messages: Sequence[Message]) -> None:
        for sequence_number, message in enumerate(messages, self.message_count):
            message.sequence_number = sequence_number
            key = message.thread or message.conversation_id
            self.buffers[zlib.crc32(key.encode()) % _PARTITION_COUNT].append(message)
        self.message_count += len(messages)
        self.buffered_bytes += sum([len(message.text) + _MESSAGE_OVERHEAD_BYTES for message in messages])
        if self.buffered_bytes > _BUFFER_BYTES:
            self._flush_buffers()

    def iter_batches(self) -> Iterator[str]:
        """Yield batches of complete conversations as JSON Lines, for `decode_conversations`."""
        pending: list[str] = []  # of the last conversation, which the next lines may continue
        for lines in self._iter_sorted_lines():
            self.read_count += len(lines)
            last_id = _decode_conversation_id(lines[-1])
            last_start = bisect.bisect_left(lines, last_id, key=_decode_conversation_id)
            if last_start or (pending and _decode_conversation_id(pending[0]) != last_id):
                yield "\n".join(pending + lines[:last_start])
                pending = []
            pending += lines[last_start:]
        yield "\n".join(pending)

    def _flush_buffers(self) -> None:
        for partition, messages in enumerate(self.buffers):
            if messages:
                with (self.directory / f"{partition}.jsonl").open("ab") as stream:
                    stream.write(_ENCODER.encode_lines(messages))
                messages.clear()
        self.buffered_bytes = 0

    def _iter_sorted_lines(self) -> Iterator[list[str]]:
        """Yield batches of lines, each sorted by conversation id. The lines of a conversation are contiguous."""
        self._flush_buffers()
        files = sorted(self.directory.glob("*.jsonl"))
        end_offsets = dict(zip(files, itertools.accumulate(file.stat().st_size for file in files), strict=True))
        config: dict[str, str | bool | int | float | list[str]] = {
            "memory_limit": "1GB",
            "threads": 1,  # the other cores assemble dialogues
            "temp_directory": str(self.directory / "sort"),
            "autoinstall_known_extensions": False,
        }
        try:
            with duckdb.connect(config=config) as database:
                database.execute("SET enable_progress_bar = false")
                for _, group in itertools.groupby(files, lambda file: end_offsets[file] // _SORT_BYTES):
                    cursor = database.execute(
                        "SELECT json FROM read_ndjson_objects(?, maximum_object_size = ?) ORDER BY json ->> 0",
                        [[glob.escape(str(file)) for file in group], _MAX_LINE_BYTES],
                    )
                    while rows := cursor.fetchmany(_FETCH_ROWS):
                        yield [line for (line,) in rows]
        except (duckdb.OutOfMemoryException, duckdb.IOException) as error:
            reason = str(error).splitlines()[0]
            raise TercetError(
                f"The messages could not be sorted ({reason}). Free disk space in TMPDIR, or pass fewer files."
            ) from None


def decode_conversations(message_batch: str) -> list[list[Message]]:
    """Return the conversations of `message_batch`, each with its messages in the order in which they were added."""
    messages = sorted(_DECODER.decode_lines(message_batch), key=operator.attrgetter("sequence_number"))
    messages.sort(key=operator.attrgetter("conversation_id"))
    return [list(group) for _, group in itertools.groupby(messages, operator.attrgetter("conversation_id"))]


def _decode_conversation_id(line: str) -> str:
    return _DECODER.decode(line).conversation_id
