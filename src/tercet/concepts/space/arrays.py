"""Encoding text files to a `.npy` file of vectors, and decoding such a file."""

import itertools
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import msgspec
import numpy as np

from tercet.concepts.settings import DecodeSettings
from tercet.concepts.space.model import ConceptSpace
from tercet.corpus.files import Inputs, check_output_paths, list_files, open_bytes
from tercet.errors import InputError, SettingError
from tercet.progress import logger, track_progress
from tercet.storage import PathLike, write_file_atomically

_CHUNK_ROWS = 4096


def encode_files(
    space: ConceptSpace,
    inputs: Inputs,
    output: PathLike,
    encoding: str = "utf-8",
    *,
    column: str | None = None,
    wording: bool = False,
    force: bool = False,
) -> tuple[int, int]:
    """Write one row per sentence to `output`, in the order of `concepts split`, and return the array's shape.

    A row is a semantic embedding. `wording` appends the token code. Either can reveal the sentence word for word.
    """
    files = list_files(inputs)
    check_output_paths(files, [output], force)
    if wording and space.dimension == space.meaning_width:
        raise SettingError(f"{space.directory} has no token code. Omit --wording, or train a space with it.", "wording")
    dimension = space.dimension if wording else space.meaning_width
    encode_sentences = space.encode if wording else space.encoder.encode_sentences
    row_count = sentence_count = 0
    with tempfile.TemporaryFile() as spool:  # the header needs the row count, and `output` may be a pipe
        sentences = (
            sentence for text in space.splitter.iter_texts(files, encoding, column) for sentence in text.sentences
        )
        for chunk in itertools.batched(sentences, _CHUNK_ROWS):
            segments = space.embedder.split_long_sentences(chunk)
            spool.write(msgspec.json.encode(segments) + b"\n")
            row_count += len(segments)
            sentence_count += len(chunk)
        if row_count > sentence_count:
            logger.info(
                "Sentences with too many tokens for a vector were split further, "
                f"which adds {row_count - sentence_count:,} rows."
            )
        spool.seek(0)
        with write_file_atomically(output, force) as stream, track_progress("encoding") as report_progress:
            header = {"descr": "<f4", "fortran_order": False, "shape": (row_count, dimension)}
            np.lib.format.write_array_header_1_0(stream, header)
            for chunk_number, line in enumerate(spool, 1):
                stream.write(np.ascontiguousarray(encode_sentences(msgspec.json.decode(line)), "<f4").data)
                report_progress(chunk_number * _CHUNK_ROWS / sentence_count)
    return row_count, dimension


def iter_decoded_sentences(space: ConceptSpace, file: PathLike, settings: DecodeSettings) -> Iterator[str]:
    """Yield a sentence for each row of `file`. All rows are validated before the first is decoded."""
    path = list_files(file)[0]
    with tempfile.TemporaryDirectory() as temporary_directory:
        if path.suffix != ".npy":  # a pipe or a compressed file cannot be memory-mapped
            with open_bytes(path) as source, (path := Path(temporary_directory, "vectors.npy")).open("wb") as copy:
                shutil.copyfileobj(source, copy)
        for _ in _iter_validated_chunks(space, path, file):
            pass
        for vectors in _iter_validated_chunks(space, path, file):
            yield from space.decode(vectors, temperature=settings.temperature, seed=settings.seed)


def _iter_validated_chunks(space: ConceptSpace, path: Path, display_name: PathLike) -> Iterator[np.ndarray]:
    """Map `path` again for each chunk, which releases the pages of the earlier chunks."""
    for start in itertools.count(0, _CHUNK_ROWS):
        try:
            vectors = np.atleast_2d(np.lib.format.open_memmap(path, "r"))
            yield space.embedder.validate_vectors(
                vectors[start : start + _CHUNK_ROWS], allows_semantic_only=True, first_index=start
            )
        except InputError as error:
            raise InputError(f"{display_name}: {error}") from None
        except (ValueError, EOFError) as error:
            raise InputError(
                f"{display_name} is not a complete numeric .npy array ({error}). Save it with numpy.save."
            ) from None
        if start + _CHUNK_ROWS >= len(vectors):
            return
