"""A record from a model directory, from another tool's file, or from words and a matrix."""

import dataclasses
import os
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from tercet.corpus.files import STDIN, copy_pipes_to_files, get_codec_name, get_suffix, list_files, open_bytes
from tercet.errors import InputError, ModelError, SettingError
from tercet.progress import logger
from tercet.storage import is_model
from tercet.words import fasttext
from tercet.words.formats import read_vectors
from tercet.words.record import WordRecord, build_imported_record, load_record, replace_tokens, select_rows
from tercet.words.settings import IMPORT_FORMATS, MAX_DIMENSION, check_positive

_PREFIX_BYTES = 1 << 16
_ZIP_SIGNATURES, _PARQUET_SIGNATURES = (b"PK\x03\x04", b"PK\x05\x06"), (b"PAR1\x15", b"PAR1\x19")
_PICKLE_SIGNATURES = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")
_DOCUMENTATION_NAMES = (".", "readme", "licen", "meta.json")  # prefixes of archive members that hold no vectors


def load_vectors(path: Path, format: str | None, encoding: str, limit: int | None) -> WordRecord:
    """`path` may also name a member of a zip archive, as in `glove.zip/50d.txt`."""
    check_positive(limit=limit)
    if format not in (None, *IMPORT_FORMATS):
        raise SettingError(f"--format must be one of {', '.join(IMPORT_FORMATS)}, not {format!r}.")
    archive = next((parent for parent in path.parents if get_suffix(parent) == ".zip" and parent.is_file()), None)
    if not (archive or path == STDIN or os.path.exists(path) or is_model(path)):  # noqa: PTH110 (a name may be overlong)
        raise ModelError(f"{path} does not exist. Pass a model directory, or a file of word vectors.")
    if not (archive or path.is_file() or path.is_fifo() or path == STDIN or format):
        record = load_record(path)
        return select_rows(record, slice(limit)) if limit and limit < len(record.words) else record
    get_codec_name(encoding)
    member_name = path.relative_to(archive).as_posix() if archive else None
    with copy_pipes_to_files(archive or path) as [copy], _open_member(list_files(copy)[0], member_name) as file:
        return _read_file(file, format, encoding, limit)


def build_record(words: Iterable[str], vectors: Any, counts: Any, tokens: str) -> WordRecord:
    """Validate a user's `words`, `vectors` and `counts`. The arrays are copied."""
    words = [] if isinstance(words, str) or not isinstance(words, Iterable) else list(words)
    if not words or not all(isinstance(word, str) and word for word in words):
        raise InputError("words must be a list of strings, and neither it nor any of them may be empty.")
    try:
        matrix = np.asarray(vectors.detach().cpu().float() if hasattr(type(vectors), "detach") else vectors)
        matrix = matrix.astype(np.float32, order="C")
    except (TypeError, ValueError) as error:
        raise InputError(f"vectors must be a matrix of numbers: {error}") from None
    if matrix.ndim != 2 or len(matrix) != len(words) or not matrix.size:
        raise InputError(f"vectors has shape {matrix.shape}, but needs a row for each of the {len(words):,} words.")
    if len(invalid_rows := np.flatnonzero(~np.isfinite(matrix).all(1))):
        raise InputError(f"The vector of '{words[invalid_rows[0]]}' has a value that is not finite. Remove that word.")
    counts = np.zeros(len(words), np.int64) if counts is None else np.asarray(counts)
    if counts.shape != (len(words),) or counts.dtype.kind not in "iu" or counts.min() < 0:
        raise InputError(f"counts must hold a non-negative integer for each of the {len(words):,} words.")
    record = _build_unique_record(list(map(str, words)), matrix, "The matrix", counts.astype(np.int64))
    return replace_tokens(record, tokens)


@contextmanager
def _open_member(path: Path, member_name: str | None) -> Iterator[Path | zipfile.Path]:
    """Yield `path`; or if it is a zip archive, its member `member_name`, which by default is the only one."""
    with path.open("rb") as file:
        is_archive = file.read(4) in _ZIP_SIGNATURES
    if not (is_archive or member_name):
        yield path
        return
    try:
        archive = zipfile.ZipFile(path)
    except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
        raise InputError(f"{path} is truncated or corrupt ({error}). Copy or download it again.") from None
    with archive:
        names = [
            member.filename
            for member in archive.infolist()
            if not (member.is_dir() or PurePosixPath(member.filename).name.lower().startswith(_DOCUMENTATION_NAMES))
        ]
        if not names:
            raise InputError(f"{path} holds no vectors. Pass a word2vec, GloVe or fastText file.")
        if member_name not in names and (member_name or len(names) > 1):
            raise InputError(f"{path} holds {', '.join(names[:10])}. Pass one of those, as in {path / names[0]}.")
        try:
            archive.open(member_name or names[0]).close()
        except (RuntimeError, zipfile.BadZipFile) as error:  # a password, or an unsupported compression method
            raise InputError(f"{path} cannot be read ({error}). Extract it first.") from None
        yield zipfile.Path(archive, member_name or names[0])


def _read_file(path: Path | zipfile.Path, format: str | None, encoding: str, limit: int | None) -> WordRecord:
    with open_bytes(path) as stream:
        prefix = stream.read(_PREFIX_BYTES)
        signatures = {"fasttext": (fasttext.SIGNATURE,), "parquet": _PARQUET_SIGNATURES}
        detected_format = next((name for name, starts in signatures.items() if prefix.startswith(starts)), None)
        if format not in (None, detected_format) and (detected_format or format in signatures):
            raise InputError(f"{path} is not in the {format} format. Omit --format.")
        if prefix.startswith(_PICKLE_SIGNATURES):
            raise InputError(
                f"{path} is a pickle, such as gensim saves, and opening one can execute code. "
                "Write it with gensim's save_word2vec_format or save_facebook_model first."
            )
        if detected_format == "fasttext":
            return fasttext.read_fasttext(stream, prefix, path, encoding, limit)
        if detected_format == "parquet":
            from tercet.words.parquet import read_parquet_vectors

            return _build_unique_record(*read_parquet_vectors(path, limit), path)
        return _build_unique_record(*read_vectors(stream, prefix, path, format, encoding, limit), path)


def _build_unique_record(
    words: list[str], vectors: np.ndarray, name: object, counts: np.ndarray | None = None
) -> WordRecord:
    if vectors.shape[1] > MAX_DIMENSION:
        raise InputError(f"{name} has vectors of {vectors.shape[1]:,} dimensions; the maximum is {MAX_DIMENSION:,}.")
    record = build_imported_record(words, vectors)
    record = record if counts is None else dataclasses.replace(record, counts=counts)
    if len(set(words)) == len(words):
        return record
    first_rows = {word: row for row, word in reversed(list(enumerate(words)))}
    logger.warning(f"{name} repeats {len(words) - len(first_rows)} words. Each keeps its first vector.")
    return select_rows(record, np.array(sorted(first_rows.values())))
