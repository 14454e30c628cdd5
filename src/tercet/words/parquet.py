"""Word vectors in Parquet: a column of words, and a column of lists or a column for each dimension."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from tercet.corpus.readers.binary_tables import extract_file, open_parquet
from tercet.errors import InputError, report_missing_dependency

_WORD_COLUMNS = ("word", "words", "token", "term", "key", "__index_level_0__")  # the last is a pandas index
_FLOAT_TYPES = ("FLOAT", "DOUBLE", "DECIMAL")


def read_parquet_vectors(path: Path | zipfile.Path, limit: int | None) -> tuple[list[str], np.ndarray]:
    with report_missing_dependency(), extract_file(path) as local_path, open_parquet(local_path, str(path)) as table:
        names, types = table.columns, table.types
        word_index, vector_indices = _select_columns(path, names, types)
        expressions = [f"CAST(#{word_index + 1} AS VARCHAR) AS word"]
        if types[vector_indices[0]].endswith("]"):
            expressions.append(f"CAST(#{vector_indices[0] + 1} AS FLOAT[]) AS vector")
        else:
            expressions.append(f"CAST([{', '.join(f'#{index + 1}' for index in vector_indices)}] AS FLOAT[]) AS vector")
        columns = table.execute_query(f"SELECT {', '.join(expressions)}", limit).fetchnumpy()
    words, vectors = columns["word"].tolist(), columns["vector"]
    if not words:
        raise InputError(f"{path} holds no vectors. Pass a table that has rows.")
    dim = len(vectors[0]) if isinstance(vectors[0], np.ndarray) and vectors[0].ndim else 0
    for number, (word, vector) in enumerate(zip(words, vectors, strict=True), 1):
        if not word or not _is_valid_vector(vector, dim):
            raise InputError(
                f"{path}, row {number}: expected a word and {dim or 'its'} finite numbers. Fix or remove the row."
            )
    return words, np.array(vectors.tolist(), np.float32)


def _is_valid_vector(vector: Any, dim: int) -> bool:
    return dim > 0 and np.shape(vector) == (dim,) and not np.ma.is_masked(vector) and bool(np.isfinite(vector).all())


def _select_columns(path: object, names: list[str], types: list[str]) -> tuple[int, list[int]]:
    """Return the index of the word column, and those of the vector columns."""
    text_indices = [index for index, type_name in enumerate(types) if type_name == "VARCHAR"]
    word_indices = [index for index in text_indices if names[index].lower() in _WORD_COLUMNS][:1] or text_indices
    float_indices = [index for index, type_name in enumerate(types) if type_name.startswith(_FLOAT_TYPES)]
    list_indices = [index for index in float_indices if types[index].endswith("]")]
    # Beside numbered columns such as d0 and d1, one such as `frequency` is not a dimension.
    vector_indices = list_indices or [index for index in float_indices if names[index][-1:].isdigit()] or float_indices
    if len(word_indices) != 1 or len(list_indices) > 1 or not vector_indices:
        raise InputError(
            f"{path} has the columns {', '.join(names[:20])}. Word vectors need a string column named word, and either "
            "one column of float lists or a float column for each dimension. To train on text, use `words train`."
        )
    return word_indices[0], vector_indices
