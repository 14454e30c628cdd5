"""Readers of analogy questions and of rated word pairs, as spreadsheets and pandas save them."""

import csv
import itertools
import re
import unicodedata
from pathlib import Path
from typing import NamedTuple

from tercet.corpus.files import iter_text
from tercet.errors import InputError
from tercet.progress import logger

_NUMBER = re.compile(r"[-+]?\d*[.,]?\d+(E[-+]?\d+)?")
_MISSING_VALUES = {"", "NA", "N/A", "#N/A", "<NA>", "NAN", "NULL", "NONE", "-"}
_WORD_COLUMN = re.compile(r"(WORD|TERM|TOKEN|W|단어)[ _]?[12AB]")
_RATING_COLUMN = re.compile(r"(?!.*(SD|STD|VAR))(.*(SCORE|RATING|SIM|RELATED|HUMAN|MEAN|GOLD|점수|유사도).*)")


class _Row(NamedTuple):
    line_number: int
    line: str
    cells: list[str]  # case-folded


def fold_case(word: str) -> str:
    return unicodedata.normalize("NFKC", word).upper()


def read_analogies(path: Path, encoding: str) -> dict[str, list[list[str]]]:
    """Return the questions of each section."""
    sections: dict[str, list[list[str]]] = {}
    name = None
    for line_number, line, cells in _read_rows(path, encoding):
        if line.lstrip().startswith(":"):
            name = line.strip(":,;\t \n")
        elif len(words := list(filter(None, cells))) == 4:
            sections.setdefault(name or "all", []).append(words)
        elif sections or name:  # earlier lines are a title
            raise InputError(
                f"{path}, line {line_number}: expected four words, or ': section'. Fix or remove the line."
            )
    if not sections:
        raise InputError(f"{path} has no analogies. Provide lines of four words, such as 'man king woman queen'.")
    return sections


def read_pairs(path: Path, encoding: str) -> list[tuple[str, str, float]]:
    """Return the two words and the rating of each row. A row whose rating is missing is skipped."""
    rows = list(itertools.dropwhile(_is_title, _read_rows(path, encoding)))
    has_header = (
        bool(rows) and not any(map(_NUMBER.fullmatch, rows[0].cells)) and rows[0].cells[-1] not in _MISSING_VALUES
    )
    header = rows.pop(0).cells if has_header else []
    if rows and len(rows[0].cells) == len(header) + 1:  # R writes no header cell for its row names
        header = ["", *header]
    indices = _find_pair_columns(header, [row.cells for row in rows]) if rows else ()
    pairs, unrated_lines = [], []
    for line_number, _, cells in rows:
        first, second, rating = (cells[index] if index < len(cells) else None for index in indices)
        if first and second and rating and _NUMBER.fullmatch(rating):
            pairs.append((first, second, float(rating.replace(",", "."))))
        elif first and second and rating in _MISSING_VALUES:
            unrated_lines.append(line_number)
        else:
            raise InputError(f"{path}, line {line_number}: expected two words and a rating. Fix or remove the line.")
    if not pairs:
        raise InputError(f"{path} has no rated pairs. Provide lines of two words and a number, such as 'cat dog 7.5'.")
    if unrated_lines:
        logger.warning(f"{path}: skipped {len(unrated_lines):,} pairs with no rating, from line {unrated_lines[0]}.")
    return pairs


def _is_title(row: _Row) -> bool:
    return sum(map(bool, row.cells)) < 3


def _find_pair_columns(header: list[str], rows: list[list[str]]) -> tuple[int, int, int]:
    """Return the indices of the two words and the rating: by name, or else by content. An index column is ignored."""
    columns = [
        [cell for cell in column if cell not in _MISSING_VALUES]
        for column in itertools.zip_longest(*rows, fillvalue="")
    ]
    numeric = [
        i for i, cells in enumerate(columns) if 2 * sum(bool(_NUMBER.fullmatch(c)) for c in cells) >= max(1, len(cells))
    ]
    named_words = [index for index, name in enumerate(header) if _WORD_COLUMN.fullmatch(name)]
    textual = [index for index, cells in enumerate(columns) if cells and index not in numeric]
    first, second = next(indices for indices in (named_words, textual, [0, 1]) if len(indices) >= 2)[:2]
    named_ratings = [index for index in numeric if index < len(header) and _RATING_COLUMN.fullmatch(header[index])]
    # SimLex-999 has several numeric columns after the words, of which the first is the rating.
    return first, second, (named_ratings or [index for index in numeric if index > second] or numeric[-1:] or [2])[0]


def _read_rows(path: Path, encoding: str) -> list[_Row]:
    """Return the non-empty rows but comments, split at the separator that most lines have."""
    lines = [(n, line) for n, line in enumerate(iter_text(path, encoding), 1) if line.strip() and line[0] != "#"]
    separator = next((s for s in "\t;|," if 2 * sum(line.count(s) >= 2 for _, line in lines) >= len(lines)), None)
    rows = (
        _Row(line_number, line, [fold_case(cell.strip()) for cell in cells])
        for line_number, line in lines
        for cells in (csv.reader([line], delimiter=separator) if separator else [line.split()])
    )
    return [row for row in rows if any(row.cells)]
