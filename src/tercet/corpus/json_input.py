"""Reading a JSON document within a size limit, and describing invalid JSON."""

import io
import zipfile
from pathlib import Path

import msgspec

from tercet.corpus.files import iter_text
from tercet.errors import InputError

JSON_ERRORS = (msgspec.DecodeError, UnicodeError, RecursionError)

_MAX_DOCUMENT_BYTES = 2 << 30
_MAX_EXPANSION = 100  # of a compressed document; an export typically expands 5 to 20 times
_MIN_DOCUMENT_LIMIT = 64 << 20  # a smaller document may expand by any factor
_SUPPORTED_DEPTH = 500  # the parser's own limit is higher, and depends on the size of the stack


def describe_json_error(error: Exception) -> str:
    """Return the description of one of `JSON_ERRORS` for a message."""
    if isinstance(error, RecursionError):
        return f"the JSON is nested too deeply (up to {_SUPPORTED_DEPTH} levels are supported)"
    return str(error)


def get_document_limit(path: Path | zipfile.Path) -> int:
    """Return the maximum decompressed size in bytes of a JSON document in `path`."""
    if isinstance(path, zipfile.Path):
        stored_size = path.root.getinfo(path.at).compress_size
    else:
        stored_size = path.stat().st_size if path.is_file() else _MAX_DOCUMENT_BYTES  # a pipe's size is unknown
    return min(max(_MAX_EXPANSION * stored_size, _MIN_DOCUMENT_LIMIT), _MAX_DOCUMENT_BYTES)


def check_document_size(path: Path | zipfile.Path, size: int, limit: int) -> None:
    """Raise `InputError` if `size` exceeds `limit`, which is the result of `get_document_limit`."""
    if size > limit == _MAX_DOCUMENT_BYTES:
        raise InputError(f"{path} exceeds the limit of {limit >> 20:,} MiB for a JSON document. Export it in parts.")
    if size > limit:
        raise InputError(
            f"{path} expands to a JSON document of over {limit >> 20:,} MiB, which exceeds the limit of "
            f"{_MAX_EXPANSION} times its compressed size. If it is a real export, decompress it first."
        )


def read_json_bytes(path: Path | zipfile.Path, encoding: str = "utf-8") -> bytes:
    """Return the content of `path` as UTF-8. The line limit does not apply, since minified JSON is one line."""
    limit, buffer = get_document_limit(path), io.BytesIO()
    for chunk in iter_text(path, encoding, chunk_size=1 << 20):
        buffer.write(chunk.encode())
        check_document_size(path, buffer.tell(), limit)
    return buffer.getvalue()
