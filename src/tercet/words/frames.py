"""Tables in memory: pandas, Polars, Arrow, Hugging Face datasets and dictionaries. None of those is imported here."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass
from typing import Any

import numpy as np

from tercet.corpus.tables import normalize_column_name
from tercet.errors import InputError

_BATCH_ROWS = 1000
_MAX_LISTED_COLUMNS = 20


@dataclass(frozen=True)
class Frame:
    columns: list[Any]
    iter_rows: Callable[[Sequence[Any]], Iterable[Sequence[Any]]]  # from column names to each row's cells in them

    def find_text_column(self, name: str | None) -> Any:
        """Return the column `name`. By default that is the only column, or `text`."""
        if name is None and len(self.columns) == 1:
            return self.columns[0]
        expected_name = normalize_column_name("text" if name is None else name)
        matches = [column for column in self.columns if normalize_column_name(str(column)) == expected_name]
        if not matches or self.columns.count(matches[0]) > 1:
            raise InputError(
                f"The table has {'several columns' if matches else 'no column'} '{name or 'text'}'. "
                f"Pass one of {', '.join(map(str, self.columns[:_MAX_LISTED_COLUMNS]))} as table[name], "
                "or in training as column=name."
            )
        return name if name in matches else matches[0]

    def iter_cells(self, column: Any) -> Iterator[Any]:
        return (cell for [cell] in self.iter_rows([column]))


def is_missing(value: object) -> bool:
    """Return whether `value` is None, NaN, or pandas' NA or NaT."""
    if isinstance(value, float | np.floating):
        return math.isnan(value)
    return value is None or type(value).__name__ in ("NAType", "NaTType")


def open_frame(data: Any) -> Frame | Iterator[Any]:
    """Return `data` as a `Frame` if it has named columns, and otherwise an iterator over its items."""
    data_type = type(data)  # a pandas object also has an attribute for each of its labels
    if hasattr(data_type, "collect_schema"):  # Polars, eager or lazy
        return Frame(data.collect_schema().names(), lambda names: data.lazy().select(names).collect().iter_rows())
    if isinstance(data, Mapping):
        if hasattr(data_type, "column_names"):
            raise InputError(f"The dataset has the splits {', '.join(map(str, data))}. Pass one, as dataset[split].")
        if any(isinstance(cells, str) or not isinstance(cells, Iterable) for cells in data.values()):
            raise InputError("A dictionary must map each column name to a list. For its texts, pass its values().")
        return Frame(list(data), lambda names: _iter_column_rows(data, names))
    if hasattr(data_type, "select_columns") and data.column_names:  # Hugging Face; other columns stay undecoded
        return Frame(list(data.column_names), lambda names: _iter_dataset_rows(data, names))
    if hasattr(data_type, "column_names") and data.column_names:  # Arrow
        return Frame(list(data.column_names), lambda names: _iter_column_rows(data, names))
    if hasattr(data_type, "columns"):  # pandas
        return Frame(list(data.columns), lambda names: _iter_column_rows(data, names))
    items = _iter_column(data)
    head = list(itertools.islice(items, 1))
    items = itertools.chain(head, items)
    if head and isinstance(head[0], Mapping):
        return Frame(list(head[0]), lambda names: _iter_record_rows(items, names))
    return items


def iter_texts(data: Any, column: str | None = None) -> Iterator[Any]:
    """Yield the items of `data`, or the cells of its text column if it is a table. A string is a single item."""
    frame = open_frame([data] if isinstance(data, str) else data)
    return frame.iter_cells(frame.find_text_column(column)) if isinstance(frame, Frame) else frame


def iter_items(data: Any) -> Iterable[Any]:
    """Yield the items of `data`, or its rows if it is a table."""
    frame = open_frame(data)
    return frame.iter_rows(frame.columns) if isinstance(frame, Frame) else frame


def iter_tuples(data: Any, size: int) -> Iterator[Sequence[Any]]:
    """Like `iter_items`, but each item must have `size` elements."""
    for number, item in enumerate(iter_items(data), 1):
        elements = list(item) if isinstance(item, Iterable) and not isinstance(item, str) else [item]
        if len(elements) != size:
            raise InputError(f"Item {number} is {repr(item)[:60]}. Pass {size} words in each item.")
        yield elements


def _iter_column(cells: Any) -> Iterator[Any]:
    if isinstance(cells, np.ndarray) and cells.shape[1:] == (1,):
        return iter(cells[:, 0])
    is_indexable = hasattr(type(cells), "__getitem__") and isinstance(cells, Sized)  # such as a torch `Dataset`
    if not (isinstance(cells, Iterable) or is_indexable) or isinstance(cells, bytes):
        raise InputError(f"Expected a table, or an iterable of strings or token lists, not {repr(cells)[:60]}.")
    return (cell.as_py() for cell in cells) if hasattr(type(cells), "to_pylist") else iter(cells)


def _iter_column_rows(table: Any, names: Sequence[Any]) -> Iterator[Sequence[Any]]:
    return itertools.zip_longest(*(_iter_column(table[name]) for name in names))


def _iter_dataset_rows(dataset: Any, names: Sequence[Any]) -> Iterator[Sequence[Any]]:
    for batch in dataset.with_format(None).select_columns(list(names)).iter(batch_size=_BATCH_ROWS):
        yield from _iter_column_rows(batch, names)


def _iter_record_rows(records: Iterable[Any], names: Sequence[Any]) -> Iterator[Sequence[Any]]:
    for number, record in enumerate(records, 1):
        if not isinstance(record, Mapping):
            raise InputError(f"Item {number} is {repr(record)[:60]}. Pass only dictionaries, like the first item.")
        yield [record.get(name) for name in names]
