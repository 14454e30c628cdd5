"""Listing, opening and decoding input files, which may be compressed."""

import codecs
import io
import mimetypes
import os
import re
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO, Any, cast

from tercet.corpus.encodings import describe_decoding_error
from tercet.errors import InputError, SettingError
from tercet.storage import PathLike, check_output_file, is_model, is_stream, write_file_atomically

Inputs = PathLike | Iterable[PathLike]

STDIN = Path("-")
MAX_LINE_LENGTH = 1 << 24  # including the line break
_PREFIX_BYTES = 4096  # from which a binary file is recognized
_INVALID_CHARACTER = re.compile("[\0\udc80-\udcff]")  # `surrogateescape` maps undecodable bytes to this range
_MEDIA_TYPES = ("image/", "audio/", "video/", "font/", "application/pdf")
_MEDIA_SUFFIXES = (".tgs", ".m4a", ".ogg", ".vcf")  # not covered by `_MEDIA_TYPES` on every system
_COMPRESSION_SUFFIXES = (".gz", ".bz2", ".xz", ".zst")


def to_paths(inputs: Inputs) -> list[Path]:
    return [Path(inputs)] if isinstance(inputs, str | os.PathLike) else list(map(Path, inputs))


def list_files(inputs: Inputs) -> list[Path]:
    """Expand each directory to its files in name order, omitting media and hidden files. `-` is standard input."""
    files = []
    for path in to_paths(inputs):
        if path != STDIN and not os.path.exists(path):  # noqa: PTH110 (Path.exists raises on an overlong name)
            raise InputError(f"{path} does not exist. Check the path.")
        expanded = list(_iter_directory_files(path)) if path.is_dir() else [path]
        if not expanded:
            raise InputError(f"{path} contains no files to read. Pass a file, or a directory with text files.")
        files += expanded
    if not files:
        raise InputError("No input was passed. Pass at least one file.")
    return files


def _iter_directory_files(directory: Path) -> Iterator[Path]:
    for path in sorted(directory.iterdir()):
        if path.name.startswith("."):
            continue
        if not path.is_dir():
            media_type = mimetypes.guess_type(path.name, strict=False)[0] or ""
            if not media_type.startswith(_MEDIA_TYPES) and path.suffix.lower() not in _MEDIA_SUFFIXES:
                yield path
        elif not (path.is_symlink() or _is_training_output(path)):
            yield from _iter_directory_files(path)


def _is_training_output(directory: Path) -> bool:
    """Return whether `directory` holds a model, checkpoints, or the logs of an experiment tracker."""
    return (
        is_model(directory)
        or directory.suffix == ".checkpoint"
        or (directory.suffix == ".logs" and (directory / "tercet").is_dir())
    )


@contextmanager
def copy_pipes_to_files(inputs: Inputs) -> Iterator[list[Path]]:
    """Yield the paths of `inputs`, with each pipe replaced by a temporary copy that can be read repeatedly."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        paths = to_paths(inputs)
        for index, path in enumerate(paths):
            if path == STDIN or path.is_fifo():
                paths[index] = Path(temporary_directory, f"input-{index + 1}")
                with sys.stdin.buffer if path == STDIN else path.open("rb") as pipe, paths[index].open("wb") as copy:
                    shutil.copyfileobj(pipe, copy)
        yield paths


def check_output_paths(inputs: Inputs, outputs: Iterable[PathLike], force: bool) -> None:
    """Apply `check_output_file` to `outputs`. Even with `force`, none may overwrite an input or another output."""
    used_paths = {file.resolve() for file in list_files(inputs)}
    for output in outputs:
        if (path := Path(output).resolve()) in used_paths and (path.is_file() or not is_stream(output)):
            raise SettingError(f"{output} is also an input or another output, and would be lost. Choose another path.")
        used_paths.add(path)
        check_output_file(output, force)


def describe_files(files: list[Path]) -> str:
    """Return a short description of `files` for a message."""
    first = "standard input" if files[0] == STDIN else str(files[0])
    return first if len(files) == 1 else f"{first} and {len(files) - 1} more"


def get_suffix(path: Path) -> str:
    """Return the lower-case suffix of `path`, ignoring a compression suffix."""
    return (path.with_suffix("") if path.suffix.lower() in _COMPRESSION_SUFFIXES else path).suffix.lower()


@contextmanager
def open_bytes(path: Path | zipfile.Path) -> Iterator[IO[bytes]]:
    """Open `path` for reading, and decompress it if it is compressed."""
    from xopen import xopen  # slow to import, and replying reads no file of the user's

    try:
        with sys.stdin.buffer if path == STDIN else path.open("rb") as file, xopen(file, "rb", threads=0) as stream:
            yield cast(IO[bytes], stream)
    except Exception as error:
        if not _is_decompression_error(error):
            raise
        raise InputError(f"{path} is truncated or corrupt ({error}). Copy or download it again.") from None


def _is_decompression_error(error: Exception) -> bool:
    # xopen selects one of the installed decompressors, and each has its own exception class.
    library = type(error).__module__.lstrip("_").removeprefix("backports.").removeprefix("compression.")
    is_invalid_stream = isinstance(error, EOFError) or (isinstance(error, OSError) and error.errno is None)
    return is_invalid_stream or library.startswith(("zlib", "isal", "igzip_lib", "lzma", "zstd", "zipfile"))


@contextmanager
def write_compressed_file(path: Path, force: bool = False) -> Iterator[IO[bytes]]:
    """Write `path` atomically, and compress it if it has a compression suffix."""
    from xopen import xopen

    compression: Any = path.suffix[1:] if path.suffix in _COMPRESSION_SUFFIXES else None
    with (
        write_file_atomically(path, force) as file,
        xopen(file, "wb", format=compression, threads=0) if compression else nullcontext(file) as stream,
    ):
        yield cast(IO[bytes], stream)


def get_codec_name(encoding: str) -> str:
    try:
        "".encode(encoding)  # unlike `codecs.lookup`, this also rejects non-text codecs
    except LookupError:
        raise SettingError(
            f"--encoding {encoding} is unknown. Try utf-8, cp949, cp1252 or utf-16.", "encoding"
        ) from None
    return codecs.lookup(encoding).name


def iter_text(path: Path | zipfile.Path, encoding: str = "utf-8", chunk_size: int | None = None) -> Iterator[str]:
    """Yield lines, or chunks of `chunk_size` characters. A byte-order mark is dropped, and lines end in \\n.

    A line of over `MAX_LINE_LENGTH` characters raises `InputError`, unless `chunk_size` is set.
    """
    codec = get_codec_name(encoding)
    line_number, invalid = 1, None
    with open_bytes(path) as stream:
        buffer: Any = stream if hasattr(stream, "peek") else io.BufferedReader(cast(Any, stream))
        prefix = buffer.peek(_PREFIX_BYTES)[:_PREFIX_BYTES]
        with io.TextIOWrapper(buffer, "utf-8-sig" if codec == "utf-8" else codec, "surrogateescape") as text:
            read_chunk, size = (text.readline, MAX_LINE_LENGTH + 1) if chunk_size is None else (text.read, chunk_size)
            try:
                while chunk := read_chunk(size):
                    if _has_nul_or_surrogate(chunk) and (invalid := _INVALID_CHARACTER.search(chunk)):
                        line_number += chunk.count("\n", 0, invalid.start())
                        raise UnicodeError
                    if chunk_size is None and len(chunk) > MAX_LINE_LENGTH:
                        raise _create_line_length_error(path, line_number, "characters")
                    line_number += 1 if chunk_size is None else chunk.count("\n")
                    yield chunk
            except UnicodeError:
                reason = describe_decoding_error(prefix, encoding, has_nul=invalid is not None and invalid[0] == "\0")
                raise InputError(f"{path}, line {line_number}: {reason}") from None


def iter_byte_lines(stream: IO[bytes], name: object, line_number: int = 1) -> Iterator[bytes]:
    """Yield the lines of `stream`, within `MAX_LINE_LENGTH`. `name` and the first `line_number` are for the error."""
    while line := stream.readline(MAX_LINE_LENGTH + 1):
        if len(line) > MAX_LINE_LENGTH:
            raise _create_line_length_error(name, line_number, "bytes")
        line_number += 1
        yield line


def iter_chunk_lines(chunks: Iterable[str], name: object) -> Iterator[str]:
    """Yield the lines of the `chunks` of `iter_text`, within `MAX_LINE_LENGTH`. `name` is for the error."""
    remainder, line_number = "", 1
    for chunk in chunks:
        *lines, remainder = (remainder + chunk).split("\n")
        for line in lines:
            if len(line) >= MAX_LINE_LENGTH:
                raise _create_line_length_error(name, line_number, "characters")
            line_number += 1
            yield line + "\n"
        if len(remainder) > MAX_LINE_LENGTH:
            raise _create_line_length_error(name, line_number, "characters")
    if remainder:
        yield remainder


def _create_line_length_error(name: object, line_number: int, unit: str) -> InputError:
    return InputError(
        f"{name}, line {line_number}: the line exceeds the limit of {MAX_LINE_LENGTH:,} {unit}. "
        "Split it into shorter lines, or remove it."
    )


def _has_nul_or_surrogate(text: str) -> bool:
    try:  # many times faster than `_INVALID_CHARACTER.search`
        return "\0" in text or not (text.isascii() or text.encode())
    except UnicodeEncodeError:
        return True
