"""The rows of Parquet files and of workbooks (xlsx, xls, ods), as text."""

import csv
import glob
import io
import itertools
import operator
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from tercet.corpus.files import open_bytes
from tercet.errors import InputError

_PARQUET_SIGNATURE, _ZIP_SIGNATURE, _OLE_SIGNATURE = b"PAR1", b"PK\x03\x04", b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"
_ODS_MEDIA_TYPE = b"application/vnd.oasis.opendocument.spreadsheet"
_MAX_WORKBOOK_BYTES = 1 << 30  # after decompression; a sheet is loaded entirely
_FETCH_ROWS = 2048


class TableRow(NamedTuple):
    sheet: str  # empty for Parquet
    number: int  # 1-based; in Parquet, row 1 holds the column names
    cells: list[str]  # a missing value is empty, and a nested value is JSON


def _read_signature(path: Path | zipfile.Path) -> bytes:
    if not path.is_file():  # reading a pipe would consume it
        return b""
    with open_bytes(path) as stream:
        return stream.read(8)


def is_parquet(path: Path | zipfile.Path) -> bool:
    signature = _read_signature(path)
    return signature.startswith(_PARQUET_SIGNATURE) and signature[4:5] in (b"\x15", b"\x19")  # a Thrift field header


def is_workbook(path: Path | zipfile.Path) -> bool:
    signature = _read_signature(path)
    if signature == _OLE_SIGNATURE:  # also the container of Word documents, and of encrypted xlsx
        return not path.name.lower().endswith((".doc", ".docx", ".ppt", ".pptx", ".msg", ".hwp", ".db"))
    if not signature.startswith(_ZIP_SIGNATURE):
        return False
    try:
        with extract_file(path) as local_path, zipfile.ZipFile(local_path) as archive:
            names = set(archive.namelist())
            if "mimetype" in names:
                with archive.open("mimetype") as member:
                    return member.read(len(_ODS_MEDIA_TYPE)) == _ODS_MEDIA_TYPE
            return bool(names & {"xl/workbook.xml", "xl/workbook.bin"})
    except (zipfile.BadZipFile, RuntimeError):
        return False


def is_binary_table(path: Path | zipfile.Path) -> bool:
    return is_parquet(path) or is_workbook(path)


def iter_table_rows(path: Path | zipfile.Path) -> Iterator[TableRow]:
    """Yield the rows of a Parquet file, or those of each visible sheet of a workbook."""
    iter_rows = _iter_parquet_rows if is_parquet(path) else _iter_workbook_rows
    with extract_file(path) as local_path:
        yield from iter_rows(local_path, str(path))


def iter_sheet_lines(path: Path | zipfile.Path) -> Iterator[tuple[str, Iterator[str]]]:
    """Yield the name of each sheet, and its rows as lines of CSV."""
    for sheet, rows in itertools.groupby(iter_table_rows(path), operator.attrgetter("sheet")):
        yield sheet, itertools.chain.from_iterable(map(_format_csv_lines, rows))


def _format_csv_lines(row: TableRow) -> Iterator[str]:
    buffer = io.StringIO(newline=None)
    csv.writer(buffer, lineterminator="\n").writerow(row.cells)
    buffer.seek(0)
    return buffer


@contextmanager
def extract_file(path: Path | zipfile.Path) -> Iterator[Path]:
    """Yield an absolute path with the content of `path`, which is copied only if it is zipped or compressed."""
    if isinstance(path, Path):
        with path.open("rb") as file:
            is_uncompressed = file.read(8) == _read_signature(path)
        if is_uncompressed:
            yield path.resolve()
            return
    with tempfile.TemporaryDirectory() as directory:
        with open_bytes(path) as stream, Path(directory, "extracted").open("wb") as copy:
            shutil.copyfileobj(stream, copy)
        yield Path(directory, "extracted")


class ParquetTable:
    def __init__(self, database: Any, path: Path) -> None:
        self.database, self.path = database, path
        columns = self.execute_query("DESCRIBE SELECT *").fetchall()
        self.columns, self.types = [column[0] for column in columns], [column[1] for column in columns]

    def execute_query(self, select_clause: str, limit: int | None = None) -> Any:
        """Return a DuckDB cursor over the first `limit` rows."""
        query = f"{select_clause} FROM read_parquet(?, hive_partitioning = false)" + (
            f" LIMIT {limit:d}" if limit else ""
        )
        return self.database.execute(query, [glob.escape(str(self.path))])


@contextmanager
def open_parquet(path: Path, name: str) -> Iterator[ParquetTable]:
    """An error in reading the file becomes an `InputError` that mentions `name`."""
    import duckdb

    try:
        with duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False}) as database:
            database.execute("SET enable_progress_bar = false")
            yield ParquetTable(database, path)
    except duckdb.Error as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"{name} is truncated or corrupt ({reason}). Copy or download it again.") from None


def _iter_parquet_rows(path: Path, name: str) -> Iterator[TableRow]:
    with open_parquet(path, name) as table:
        yield TableRow("", 1, table.columns)
        expressions = [_create_text_expression(number, type_name) for number, type_name in enumerate(table.types, 1)]
        cursor = table.execute_query(f"SELECT {', '.join(expressions)}")
        rows = itertools.chain.from_iterable(iter(lambda: cursor.fetchmany(_FETCH_ROWS), []))
        for number, cells in enumerate(rows, 2):
            yield TableRow("", number, list(cells))


def _create_text_expression(column_number: int, column_type: str) -> str:
    """Return the SQL that converts a column to text."""
    column = f"#{column_number}"
    if column_type == "BLOB":  # some writers omit the string annotation
        return f"coalesce(try(decode({column})), '')"
    is_nested = column_type.endswith("]") or column_type.startswith(("STRUCT", "MAP"))
    return f"coalesce(CAST({f'to_json({column})' if is_nested else column} AS VARCHAR), '')"


def _iter_workbook_rows(path: Path, name: str) -> Iterator[TableRow]:
    import python_calamine as calamine

    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            members = [member for member in archive.infolist() if member.filename.endswith((".xml", ".bin"))]
        if sum(member.file_size for member in members) > _MAX_WORKBOOK_BYTES:
            raise InputError(f"{name} expands to over {_MAX_WORKBOOK_BYTES >> 20:,} MiB. Save its sheets as CSV.")
    try:
        with path.open("rb") as file, calamine.CalamineWorkbook.from_filelike(file) as workbook:
            for sheet in workbook.sheets_metadata:
                if sheet.visible == calamine.SheetVisibleEnum.Visible and sheet.typ == calamine.SheetTypeEnum.WorkSheet:
                    rows = workbook.get_sheet_by_name(sheet.name, load_merged_cells=False).iter_rows()
                    for number, values in enumerate(rows, 1):
                        yield TableRow(sheet.name, number, list(map(_format_cell, values)))
    except calamine.PasswordError:
        raise InputError(f"{name} is encrypted with a password. Save a copy without it.") from None
    except calamine.CalamineError as error:
        raise InputError(f"{name} is not a valid workbook ({error}). Save it again as xlsx or CSV.") from None


def _format_cell(value: object) -> str:
    """Convert `value` to text. A workbook stores integers as floats."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)
