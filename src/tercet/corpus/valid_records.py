"""The valid records of a file. Corrupt records are skipped and reported, unless they are the majority."""

from collections.abc import Iterable, Iterator
from typing import Any

from tercet.corpus.readers.records import iter_records
from tercet.corpus.readers.source import ParseErrors, SourceFile
from tercet.errors import InputError
from tercet.progress import logger


def iter_valid_records[Record](records: Iterable[Record], errors: ParseErrors, remedy: str) -> Iterator[Record]:
    """Yield `records`, whose reader adds to `errors`. Then log the errors, or raise if they outnumber the records."""
    valid_count = 0
    for record in records:
        valid_count += 1
        yield record
    summary = f"{errors.count:,} of {errors.count + valid_count:,} records"
    if errors.count > valid_count:
        raise InputError(f"{errors.examples[0].rstrip('.')}. {summary} cannot be read. {remedy}")
    if errors.count:
        logger.warning("\n    ".join([f"Skipped {summary} as corrupt. {remedy}", *errors.examples]))


def iter_json_records(source: SourceFile, record_type: Any, expected_fields: str) -> Iterator[Any]:
    """Yield the valid records of JSON Lines or of a JSON array. `expected_fields` describes one in messages."""
    records = (record for _, record in iter_records(source, record_type))
    return iter_valid_records(records, source.errors, f"Each record must be a JSON object with {expected_fields}.")
