"""Labelled texts: a table with `text` and `label` columns, or JSON records with those fields."""

import unicodedata
from collections.abc import Iterator

import msgspec

from tercet.corpus.files import Inputs, describe_files, list_files
from tercet.corpus.input_files import InputFile
from tercet.corpus.readers.source import SourceFile
from tercet.corpus.table_rows import iter_tables
from tercet.corpus.valid_records import iter_json_records
from tercet.errors import InputError
from tercet.progress import logger


class _LabelledText(msgspec.Struct):
    text: str | None
    label: str | int | None


def normalize_label(label: str) -> str:
    """Return a key that is independent of the case and Unicode normalization form of `label`."""
    return unicodedata.normalize("NFKC", label).strip().casefold()


def read_labelled_texts(inputs: Inputs, encoding: str = "utf-8") -> dict[str, list[str]]:
    """Return the texts of `inputs` by normalized label."""
    texts_by_label: dict[str, list[str]] = {}
    files, incomplete_count = list_files(inputs), 0
    for path in files:
        file = InputFile(path, encoding)
        with file.open_source() as source:
            for record in (
                iter_json_records(source, _LabelledText, '"text" and "label"')
                if file.is_json
                else _iter_table_records(source)
            ):
                text = (record.text or "").strip()
                label = "" if record.label is None else normalize_label(str(record.label))
                if text and label:
                    texts_by_label.setdefault(label, []).append(text)
                else:
                    incomplete_count += 1
    if not texts_by_label:
        raise InputError(f"No record in {describe_files(files)} has both a text and a label. Add at least one.")
    if incomplete_count:
        logger.warning(f"Skipped the records whose text or label is empty: {incomplete_count:,}.")
    return texts_by_label


def _iter_table_records(source: SourceFile) -> Iterator[_LabelledText]:
    for columns, rows in iter_tables(source, ["text", "label"], "Add a header that names these columns."):
        text_index, label_index = columns.index("text"), columns.index("label")
        yield from (_LabelledText(cells[text_index], cells[label_index]) for cells in rows)
