"""A corpus on disk, read one shard at a time. Each shard is a representative sample that fits in memory."""

import itertools
import math
import struct
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from tercet.corpus.sampling import iter_spaced_indices, sample_reservoir
from tercet.errors import ModelError
from tercet.progress import logger
from tercet.storage import report_disk_full
from tercet.training.distributed import DistributedContext
from tercet.training.fingerprint import FingerprintHasher

type RecordCounter[Record] = Callable[[Record], dict[str, int]]  # returns "characters" and any other counts
type DocumentSplitter[Record] = Callable[[Record], list[Record]]  # splits a document into records

RECORDS_FILE, OFFSETS_FILE = "shelf.records", "shelf.places"

_RECORD_SENTENCES = 500
_MIN_SHARD_RECORDS = 10  # below this, shard 0 holds the entire corpus and the other shards are empty
_SHARD_CHARACTERS, _SAMPLE_CHARACTERS = 8_000_000, 24_000_000
_MAX_VALIDATION_CHARACTERS = 200_000
_OFFSET, _OFFSET_PAIR = struct.Struct("<Q"), struct.Struct("<2Q")


def count_texts(texts: list[str]) -> dict[str, int]:
    return {"characters": sum(map(len, texts)), "texts": len(texts)}


def split_into_chunks(sentences: list[str]) -> list[list[str]]:
    """Split a long document into nearly equal chunks, so that a few books partition evenly into shards."""
    chunk_count = max(1, math.ceil(len(sentences) / _RECORD_SENTENCES))
    boundaries = (len(sentences) * index // chunk_count for index in range(chunk_count + 1))
    return [sentences[start:stop] for start, stop in itertools.pairwise(boundaries)]


class ShardedDataset[Record]:
    """An epoch consists of `round_count` rounds. A round has one shard for each batch of a step."""

    def __init__(self, directory: Path, record_type: Any, counts: Counter[str], batches_per_step: int) -> None:
        self.directory, self.counts = directory, counts
        self.is_sample_limited = True  # whether `read_sample` applies its size limit
        self.validation_records: list[Record] = []  # from `--valid`; if empty, the caller holds some records out
        self._decoder = msgspec.json.Decoder(record_type)
        required_rounds = math.ceil(counts["characters"] / _SHARD_CHARACTERS / batches_per_step)
        self.round_count = max(1, min(required_rounds, len(self) // batches_per_step))
        is_small = self.round_count == 1 and len(self) < _MIN_SHARD_RECORDS * batches_per_step
        self.shard_count = 1 if is_small else self.round_count * batches_per_step

    def __len__(self) -> int:
        return self.counts["records"]

    def read_shard(self, index: int) -> list[Record]:
        """Return one record of each block of `shard_count`. Random rotations prevent bias from a periodic corpus."""
        if index >= self.shard_count:
            return []
        block_count, remainder = divmod(len(self), self.shard_count)
        rotations = np.random.default_rng(0).integers(self.shard_count, size=block_count)
        indices = np.arange(block_count) * self.shard_count + (index + rotations) % self.shard_count
        return self._read_records(indices.tolist() + [block_count * self.shard_count + index] * (index < remainder))

    def read_sample(self) -> list[Record]:
        """Return all records, or an evenly spaced subset that is large enough to train a tokenizer."""
        max_count = math.ceil(len(self) * _SAMPLE_CHARACTERS / max(1, self.counts["characters"]))
        return self._read_records(iter_spaced_indices(len(self), max_count if self.is_sample_limited else len(self)))

    def _read_records(self, indices: Iterable[int]) -> list[Record]:
        records = []
        with (self.directory / RECORDS_FILE).open("rb") as data, (self.directory / OFFSETS_FILE).open("rb") as offsets:
            for index in indices:
                offsets.seek(index * _OFFSET.size)
                start, stop = _OFFSET_PAIR.unpack(offsets.read(_OFFSET_PAIR.size))
                data.seek(start)
                records.append(self._decoder.decode(data.read(stop - start)))
        return records


def build_dataset[Record](
    directory: Path,
    distributed: DistributedContext,
    hasher: FingerprintHasher,
    read_documents: Callable[[], Iterable[Record]],
    record_type: Any,
    count_record: RecordCounter[Record],
    split_document: DocumentSplitter[Record] | None = None,
) -> tuple[ShardedDataset[Record], str]:
    """Write the corpus to `directory` on rank 0. Return the dataset and the fingerprint on every rank."""

    @report_disk_full(f"The corpus could not be written to {directory}")
    def write_records() -> tuple[Counter[str], str]:
        directory.mkdir(exist_ok=True)
        encode, counts, offset = msgspec.json.Encoder().encode, Counter[str](), 0
        with (directory / RECORDS_FILE).open("wb") as data, (directory / OFFSETS_FILE).open("wb") as offsets:
            for document in read_documents():
                hasher.add_document(encoded_document := encode(document))
                records = split_document(document) if split_document else [document]
                counts.update(count_record(document), documents=1, records=len(records))
                for encoded_record in map(encode, records) if len(records) > 1 else [encoded_document]:
                    offsets.write(_OFFSET.pack(offset))
                    offset += data.write(encoded_record)
            offsets.write(_OFFSET.pack(offset))
        return counts, hasher.finish_fingerprint()

    counts, fingerprint = distributed.run_on_main_process(write_records)
    if not all(distributed.all_gather((directory / RECORDS_FILE).exists())):
        raise ModelError(f"{directory} is not visible to every machine. Pass -o on a shared file system.")
    return ShardedDataset(directory, record_type, counts, distributed.batches_per_step), fingerprint


def sample_validation[Record](
    documents: Iterable[Record], count_record: RecordCounter[Record], split_document: DocumentSplitter[Record] | None
) -> list[Record]:
    """Return the records of `documents`, or a random sample of them that is small enough to validate on often."""
    records = (
        record for document in documents for record in (split_document(document) if split_document else [document])
    )
    sample, count = sample_reservoir(
        records, _MAX_VALIDATION_CHARACTERS, get_size=lambda record: count_record(record)["characters"]
    )
    if len(sample) < count:
        logger.info(f"Validating on a random {len(sample):,} of the {count:,} records in --valid.")
    return sample
