"""Other tools' vector files: word2vec text and binary, GloVe, fastText `.vec`, and the TensorBoard projector's."""

import contextlib
import itertools
import re
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

import msgspec
import numpy as np

from tercet import storage
from tercet.corpus.files import iter_text, write_compressed_file
from tercet.errors import InputError, SettingError
from tercet.progress import logger
from tercet.words.settings import EXPORT_FORMATS

_HEADER = re.compile(rb"(?:\xef\xbb\xbf)?\s*(\d+)[ \t]+(\d+)[ \t]*\r?\n")
_CONTROL_BYTES = re.compile(rb"[\x00-\x08\x0e-\x1f]")
_NUMERIC_TEXT = re.compile(rb"[-+.\deE \t\r\n]*")
_SPACE = re.compile(r"\s", re.ASCII)
_UNSAFE_LABEL = re.compile(r'[\s\ufeff]*(?:[-+=@"－＋＝＠]|$)')
_BLOCK_ROWS = 4096
_READ_BYTES = 1 << 22


def read_vectors(
    stream: IO[bytes], prefix: bytes, path: Path | zipfile.Path, format: str | None, encoding: str, limit: int | None
) -> tuple[list[str], np.ndarray]:
    """Return the first `limit` words and their vectors. `prefix` holds the bytes already read from `stream`."""
    header = _HEADER.match(prefix)
    is_binary = bool(header and _is_binary(prefix[header.end() :], int(header[2])))
    if format == "word2vec-binary" and not is_binary:
        raise InputError(f"{path}, line {2 if header else 1}: this is not binary word2vec. Omit --format.")
    if header and is_binary and format in (None, "word2vec-binary"):
        body, count, dim = prefix[header.end() :], int(header[1]), int(header[2])
        blocks = list(_iter_binary_blocks(stream, body, count, dim, path, encoding, limit))
    else:
        blocks = list(_iter_text_blocks(path, format, encoding, limit))
    if not blocks:
        raise InputError(f"{path} holds no vectors. Pass a word2vec, GloVe or fastText file.")
    return [word for block, _ in blocks for word in block], np.concatenate([rows for _, rows in blocks])


def _is_binary(body: bytes, dim: int) -> bool:
    first = body.partition(b" ")[2][: 4 * dim]
    line = first.partition(b"\n")[0]
    if len(line) >= dim and _NUMERIC_TEXT.fullmatch(line):
        return False
    return bool(_CONTROL_BYTES.search(body)) or (not first.isascii() and len(body.partition(b"\n")[0].split()) <= dim)


def _iter_binary_blocks(
    stream: IO[bytes], data: bytes, count: int, dim: int, path: object, encoding: str, limit: int | None
) -> Iterator[tuple[list[str], np.ndarray]]:
    row_count, size = 0, 4 * dim
    while True:
        words: list[str] = []
        rows, position = [], 0
        while (space := data.find(b" ", position)) >= 0 and space + 1 + size <= len(data):
            if row_count + len(words) == limit:
                break
            # The C tool ends a record with a line break, and may truncate a long word inside a character.
            words.append(data[position:space].lstrip(b"\n").decode(encoding, "replace"))
            position = space + 1 + size
            rows.append(data[space + 1 : position])
        if words:
            vectors = np.frombuffer(b"".join(rows), "<f4").reshape(len(words), dim)
            for row, (word, is_finite) in enumerate(zip(words, np.isfinite(vectors).all(1).tolist(), strict=True)):
                if not is_finite or "\ufffd" in word.rstrip("\ufffd"):
                    raise InputError(
                        f"{path}, record {row_count + row + 1}: expected a {encoding} word and {dim} finite numbers. "
                        "Check the header and --encoding; a word with a space in it also shifts all that follows."
                    )
            row_count += len(words)
            yield words, vectors
        if row_count == limit:
            return
        next_bytes = stream.read(_READ_BYTES)
        data = data[position:] + next_bytes
        if not next_bytes or len(data) > 4 * _READ_BYTES:
            break
    if row_count != count or data.strip():
        raise InputError(
            f"{path}, line 1: the header declares {count:,} vectors of {dim} dimensions, "
            f"but {row_count:,} complete ones follow"
            f"{', and a partial one' if data.strip() else ''}. The file is truncated, or its header is wrong."
        )


def _iter_text_blocks(
    path: Path | zipfile.Path, format: str | None, encoding: str, limit: int | None
) -> Iterator[tuple[list[str], np.ndarray]]:
    stripped = (line.replace("\t", " ").rstrip(" \n") for line in iter_text(path, encoding))
    lines = ((line_number, line) for line_number, line in enumerate(stripped, 1) if line)
    if (first := next(lines, None)) is None:
        return
    header = None if format == "glove" else _HEADER.fullmatch(first[1].encode() + b"\n")
    if format == "word2vec" and not header:
        raise InputError(f"{path}, line {first[0]}: there is no header of two numbers. For GloVe, omit --format.")
    dim, row_count = int(header[2]) if header else first[1].count(" "), 0
    rows = itertools.chain([] if header else [first], lines)
    for block in itertools.batched(itertools.islice(rows, limit), _BLOCK_ROWS):
        try:
            yield _parse_lines([line for _, line in block], dim)
        except ValueError:
            line_number = next(line_number for line_number, line in block if not _is_valid_line(line, dim))
            raise InputError(
                f"{path}, line {line_number}: expected a word and {dim or 'its'} finite numbers. "
                "Fix or remove the line."
            ) from None
        row_count += len(block)
    if header and row_count not in (int(header[1]), limit):
        raise InputError(
            f"{path}, line {first[0]}: the header declares {int(header[1]):,} vectors, but {row_count:,} follow. "
            "The file is truncated, or its header is wrong."
        )


def _parse_lines(lines: list[str], dim: int) -> tuple[list[str], np.ndarray]:
    words = [
        line[: line.index(" ")] if line.count(" ") == dim else _parse_word_with_spaces(line, dim) for line in lines
    ]
    components = [line[len(word) + 1 :] for word, line in zip(words, lines, strict=True)]
    vectors = np.loadtxt(components, np.float32, comments=None, delimiter=" ", ndmin=2)
    if not np.isfinite(vectors).all():
        raise ValueError
    return words, vectors


def _parse_word_with_spaces(line: str, dim: int) -> str:
    """GloVe has words with spaces, so the numbers are counted from the end."""
    word, *components = line.rsplit(" ", dim)
    if len(components) < dim or re.search(r" -?\d+\.\d{3,}(e-?\d+)?$", word):  # too few numbers, or too many
        raise ValueError
    return word


def _is_valid_line(line: str, dim: int) -> bool:
    try:
        return bool(_parse_lines([line], dim))
    except ValueError:
        return False


def check_output_path(path: Path, force: bool) -> None:
    """Like `check_output_file`, but never replace a file of a model."""
    if storage.is_model(path.parent) and path.name in (
        storage.MANIFEST_FILE,
        *storage.read_manifest(path.parent).files,
    ):
        raise InputError(f"{path} is part of a model. Choose another name.")
    storage.check_output_file(path, force)


def check_export_paths(path: Path, format: str, force: bool) -> list[Path]:
    """Return the paths that an export to `path` writes. Raise `TercetError` if one must not or cannot be written."""
    if format not in EXPORT_FORMATS:
        raise SettingError(f"--format must be one of {', '.join(EXPORT_FORMATS)}, not {format!r}.")
    check_output_path(path, force)
    if format != "projector":
        return [path]
    if storage.is_stream(path):
        raise SettingError(f"--format projector writes two files, so it cannot write to {path}. Pass a file name.")
    metadata_path = path.with_name(f"{path.stem}_metadata.tsv")
    storage.check_output_file(metadata_path, force)
    return [path, metadata_path]


def write_vectors(path: Path, format: str, words: Sequence[str], vectors: np.ndarray, force: bool) -> list[Path]:
    paths = check_export_paths(path, format, force)
    names = _replace_spaces(words)
    with contextlib.ExitStack() as stack:
        streams = [stack.enter_context(write_compressed_file(path, force)) for path in paths]
        if format.startswith("word2vec"):
            streams[0].write(f"{len(words)} {vectors.shape[1]}\n".encode())
        for start in range(0, len(names), _BLOCK_ROWS):
            rows = slice(start, start + _BLOCK_ROWS)
            for stream, lines in zip(streams, _format_lines(format, names[rows], vectors[rows]), strict=True):
                stream.write(b"\n".join(lines) + b"\n")
        streams[0].flush()  # so that a failed write is detected before the metadata file is replaced
    return paths


def _format_lines(format: str, names: list[str], vectors: np.ndarray) -> list[list[bytes]]:
    """Return the lines of each output file."""
    if format == "projector":
        return [_format_rows(vectors, b"\t"), [_escape_label(name).encode() for name in names]]
    components = map(bytes, vectors.astype("<f4")) if format == "word2vec-binary" else _format_rows(vectors, b" ")
    return [[b"%b %b" % (name.encode(), row) for name, row in zip(names, components, strict=True)]]


def _escape_label(label: str) -> str:
    """Prefix an apostrophe to a `label` that a spreadsheet would read as a formula or as the start of a quoted cell.

    TensorBoard splits at tabs and line breaks and does not unquote, so CSV quoting would appear in its labels. It also
    skips a blank line, which would assign every later label to the wrong vector.
    """
    return f"'{label}" if _UNSAFE_LABEL.match(label) else label


def _replace_spaces(words: Sequence[str]) -> list[str]:
    """Replace `new york` with `new_york`, since these formats end a word at a space."""
    names = [_SPACE.sub("_", word) for word in words]
    if changed := [(word, name) for word, name in zip(words, names, strict=True) if word != name]:
        used_names = set(words)
        for word, name in changed:
            if name in used_names:
                raise InputError(
                    f"{word!r} would be written as '{name}', which is another word. Save a model directory instead."
                )
            used_names.add(name)
        logger.warning(f"Spaces in {len(changed)} words are written as _, as in '{changed[0][1]}'.")
    return names


def _format_rows(vectors: np.ndarray, separator: bytes) -> list[bytes]:
    """Format each row with nine significant digits, which round-trip a float32 exactly."""
    doubles = vectors.astype(np.float64)
    scale = 10.0 ** (8 - np.floor(np.log10(np.maximum(np.abs(doubles), 1e-50))))
    return (
        msgspec.json.encode((np.rint(doubles * scale) / scale).tolist())[2:-2]
        .replace(b",", separator)
        .split(b"]" + separator + b"[")
    )
