"""Inputs that the readers take only after conversion: documents in memory, and records with other field names."""

import contextlib
import itertools
import json
import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from tercet.corpus.document_settings import FieldSettings
from tercet.corpus.files import Inputs, get_codec_name, list_files
from tercet.errors import InputError

# Paths, or documents: each a text, a list of sentences or turns, or a record as in JSON Lines.
type DocumentInputs = Inputs | Iterable[str | Iterable[str] | Mapping[str, Any]]

_SAMPLE_ITEM_COUNT = 100
_PATH_LIKE = re.compile(r"\S{1,255}(?<![.?!。])|.{1,255}\.[A-Za-z]\w{0,7}")
_TAG_NAMES = ("task", "size")  # which `think evaluate` groups by
_FIELD_REMEDY = "Check --prompt-field and --response-field."


@contextlib.contextmanager
def convert_inputs(inputs: DocumentInputs, settings: FieldSettings, list_field: str = "sentences") -> Iterator[Inputs]:
    """Yield `inputs` as paths, with a temporary JSON Lines file if they need one.

    A document that is a list of strings becomes the record's `list_field`.
    """
    items: Iterator[Any] = iter([inputs] if isinstance(inputs, str | os.PathLike | Mapping) else inputs)
    sample = list(itertools.islice(items, _SAMPLE_ITEM_COUNT))
    items = itertools.chain(sample, items)
    if isinstance(inputs, str) or _are_paths(sample):
        if not settings.has_custom_fields:
            yield list(items)
            return
        records = _iter_file_records(list_files(items), settings)
    else:
        records = (_build_record(item, index, settings, list_field) for index, item in enumerate(items))
    with tempfile.TemporaryDirectory() as temporary_directory:
        file = Path(temporary_directory, "documents.jsonl")
        with file.open("w", encoding=get_codec_name(settings.encoding)) as stream:  # escapes make any codec sufficient
            stream.writelines(json.dumps(record, default=_convert_value) + "\n" for record in records)
        yield [file]


def _are_paths(items: list[Any]) -> bool:
    """A mistyped path must not be trained on as a text, so a string counts as a path if it exists or looks like one."""
    if not all(isinstance(item, str | os.PathLike) for item in items):
        return False
    if not items or not all(isinstance(item, str) for item in items) or os.path.isfile(items[0]):  # noqa: PTH113
        return True
    return 2 * sum(bool(_PATH_LIKE.fullmatch(item)) or os.path.exists(item) for item in items) >= len(items)  # noqa: PTH110


def _convert_value(value: Any) -> Any:
    """Convert an array or a NumPy scalar. Any other value, such as a date, becomes its text."""
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _build_record(item: Any, index: int, settings: FieldSettings, list_field: str) -> Mapping[str, Any]:
    if isinstance(item, Mapping):
        try:
            return _select_fields(item, settings) if settings.has_custom_fields else dict(item)
        except ValueError as error:
            raise InputError(f"inputs[{index}]: {error}. {_FIELD_REMEDY}") from None
    if isinstance(item, str):
        return {"text": item}
    texts = list(item) if isinstance(item, Iterable) else [item]
    if all(isinstance(text, str) for text in texts):
        return {list_field: texts}
    raise InputError(
        f"inputs[{index}] is of type {type(item).__name__}. Pass paths, or else texts, lists of strings or dicts."
    )


def _select_fields(record: Mapping[str, Any], settings: FieldSettings) -> dict[str, Any]:
    selected = {name: record[name] for name in _TAG_NAMES if name in record}
    for name, key in settings.field_names.items():
        value = record.get(key)
        if value is None or isinstance(value, Mapping):
            raise ValueError(f"the record has no text in the field {key!r}")
        selected[name] = value if isinstance(value, list) else str(value)
    return selected


def _iter_file_records(files: list[Path], settings: FieldSettings) -> Iterator[Mapping[str, Any]]:
    from tercet.corpus.input_files import InputFile  # these import every reader
    from tercet.corpus.readers.records import iter_records
    from tercet.corpus.readers.source import SourceFile
    from tercet.corpus.table_rows import iter_tables
    from tercet.corpus.tables import normalize_column_name
    from tercet.corpus.valid_records import iter_valid_records

    def iter_json_records(source: SourceFile) -> Iterator[Mapping[str, Any]]:
        for line_number, record in iter_records(source, dict[str, Any]):
            try:
                yield _select_fields(record, settings)
            except ValueError as error:
                source.record_error(line_number, error)

    keys = {name: name for name in _TAG_NAMES} | {n: normalize_column_name(k) for n, k in settings.field_names.items()}
    for path in files:
        file = InputFile(path, settings.encoding, chunk_size=1 << 16)
        with file.open_source() as source:
            if file.is_json:
                yield from iter_valid_records(iter_json_records(source), source.errors, _FIELD_REMEDY)
                continue
            for columns, rows in iter_tables(source, list(settings.field_names.values()), _FIELD_REMEDY):
                indices = {name: columns.index(key) for name, key in keys.items() if key in columns}
                yield from ({name: cells[index] for name, index in indices.items()} for cells in rows)
