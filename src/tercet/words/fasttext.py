"""fastText's `.bin`: its arguments, its dictionary, and its input and output matrices."""

import dataclasses
import struct
from typing import IO, NamedTuple

import numpy as np

from tercet.errors import InputError
from tercet.words.record import HASHED_NGRAMS, WordRecord, build_imported_record
from tercet.words.settings import MAX_DIMENSION, MAX_NGRAM_LENGTH

SIGNATURE = struct.pack("<i", 793712314)
_HEADER, _ENTRY_END, _MATRIX_HEADER = struct.Struct("<14id3i2q"), struct.Struct("<xqb"), struct.Struct("<?2q")
_VERSIONS = (11, 12)
_NEGATIVE_SAMPLING_LOSS, _CBOW_MODEL, _SUPERVISED_MODEL = 2, 1, 3
_READ_BYTES = 1 << 22


class _Header(NamedTuple):
    signature: int
    version: int
    dim: int
    window: int
    epochs: int
    min_count: int
    negative: int
    word_ngrams: int
    loss: int
    model: int
    bucket_count: int
    min_n: int
    max_n: int
    rate_update_interval: int
    sample: float
    entry_count: int  # words, followed by labels
    word_count: int
    label_count: int
    token_count: int
    pruned_count: int  # -1 unless the model is quantized


class _Reader:
    """Reads a stream that may be compressed. Memory grows with the bytes read, whatever size the file declares."""

    def __init__(self, stream: IO[bytes], prefix: bytes, name: object) -> None:
        self.stream, self.name, self.buffer, self.position = stream, name, prefix, 0

    def read_bytes(self, size: int) -> bytearray:
        data = bytearray()
        self.append_bytes(size, data)
        return data

    def append_bytes(self, size: int, destination: bytearray | None) -> None:
        """Append the next `size` bytes to `destination`, or skip them if it is None."""
        while size:
            if self.position == len(self.buffer):
                self._fill_buffer()
            count = min(size, len(self.buffer) - self.position)
            if destination is not None:
                destination += memoryview(self.buffer)[self.position : self.position + count]
            self.position, size = self.position + count, size - count

    def read_entry(self) -> tuple[bytes, int]:
        """Return a word of the dictionary, and its count."""
        while (end := self.buffer.find(b"\0", self.position)) < 0 or end + _ENTRY_END.size > len(self.buffer):
            self._fill_buffer()
        word, self.position = self.buffer[self.position : end], end + _ENTRY_END.size
        return word, _ENTRY_END.unpack_from(self.buffer, end)[0]

    def read_matrix_header(self, row_count: int, dim: int) -> None:
        is_quantized, *shape = _MATRIX_HEADER.unpack(self.read_bytes(_MATRIX_HEADER.size))
        if is_quantized:
            raise _create_quantized_error(self.name)
        if shape != [row_count, dim]:
            raise _create_corruption_error(self.name, f"a matrix has shape {shape}, not {[row_count, dim]}")

    def _fill_buffer(self) -> None:
        data = self.stream.read(_READ_BYTES)
        if not data or len(self.buffer) - self.position > _READ_BYTES:
            raise _create_corruption_error(self.name, "a word has no end" if data else "it ends early")
        self.buffer, self.position = self.buffer[self.position :] + data, 0


def read_fasttext(stream: IO[bytes], prefix: bytes, name: object, encoding: str, limit: int | None) -> WordRecord:
    """Read the first `limit` words, and all n-grams. `prefix` holds the bytes already read from `stream`."""
    reader = _Reader(stream, prefix, name)
    header = _Header(*_HEADER.unpack(reader.read_bytes(_HEADER.size)))
    _check_header(header, name)
    word_count, row_bytes = min(header.word_count, limit or header.word_count), 4 * header.dim
    entries = [reader.read_entry() for _ in range(header.entry_count)][:word_count]
    encoded_words, counts = [word for word, _ in entries], np.array([count for _, count in entries], np.int64)

    is_supervised, min_n = header.model == _SUPERVISED_MODEL, max(header.min_n, 1)
    # fastText ignores the n-grams of a supervised model of version 11.
    has_subwords = header.bucket_count > 0 and min_n <= header.max_n and not (is_supervised and header.version == 11)
    reader.read_matrix_header(header.word_count + header.bucket_count, header.dim)
    input_bytes = reader.read_bytes(word_count * row_bytes)
    reader.append_bytes((header.word_count - word_count) * row_bytes, None)
    reader.append_bytes(header.bucket_count * row_bytes, input_bytes if has_subwords else None)
    vectors = inputs = np.frombuffer(input_bytes, "<f4").reshape(-1, header.dim)
    outputs = inputs[:0]
    if header.loss == _NEGATIVE_SAMPLING_LOSS and not is_supervised:  # other losses have no output row for a word
        reader.read_matrix_header(header.word_count, header.dim)
        outputs = np.frombuffer(reader.read_bytes(word_count * row_bytes), "<f4").reshape(-1, header.dim)
    if not all(np.isfinite([table.min(initial=0), table.max(initial=0)]).all() for table in (inputs, outputs)):
        raise _create_corruption_error(name, "a matrix has values that are not finite")
    if has_subwords:
        from tercet.words.subword_index import build_hashed_index

        index = build_hashed_index(encoded_words, min_n, header.max_n, header.bucket_count)
        vectors = index.average_rows(inputs, header.dim)

    words = [word.decode(encoding, "backslashreplace") for word in encoded_words]
    if len(set(words)) < len(words) or counts.min() < 0:
        raise _create_corruption_error(name, "its dictionary has a repeated word or a negative count")
    record = build_imported_record(words, vectors)
    settings = dataclasses.replace(record.settings, method="cbow" if header.model == _CBOW_MODEL else "skip-gram")
    if has_subwords:
        settings = dataclasses.replace(settings, subwords=True, min_n=min_n, max_n=header.max_n)
    data = record.data | (HASHED_NGRAMS if has_subwords else {})
    return dataclasses.replace(
        record, counts=counts, outputs=outputs, ngram_vectors=inputs[word_count:], settings=settings, data=data
    )


def _check_header(header: _Header, name: object) -> None:
    if header.version not in _VERSIONS:
        raise InputError(f"{name} has fastText's format {header.version}, not 11 or 12. Pass its .vec file instead.")
    if header.pruned_count > 0:
        raise _create_quantized_error(name)
    if header.dim > MAX_DIMENSION or header.max_n > MAX_NGRAM_LENGTH:
        raise InputError(
            f"{name} has {header.dim:,} dimensions and n-grams of up to {header.max_n:,} characters; "
            f"the maximums are {MAX_DIMENSION:,} and {MAX_NGRAM_LENGTH}."
        )
    if header.dim < 1 or header.bucket_count < 0 or not 0 < header.word_count <= header.entry_count:
        raise _create_corruption_error(name, "its header has an invalid size")


def _create_quantized_error(name: object) -> InputError:
    return InputError(f"{name} is a quantized fastText model (.ftz). Pass the .bin that it was made from.")


def _create_corruption_error(name: object, reason: str) -> InputError:
    return InputError(f"{name} is a truncated or corrupt fastText model: {reason}. Copy or download it again.")
