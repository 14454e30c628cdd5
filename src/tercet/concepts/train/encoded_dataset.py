"""A dataset's sentences with their embeddings, which are cached on disk for all later trainings."""

import hashlib
import itertools
import math
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
import numpy as np

from tercet.concepts.space.lexical import LexicalLayer, split_encoder
from tercet.errors import SettingError, TercetError
from tercet.inference.encoder import SentenceEncoder
from tercet.progress import logger, track_progress
from tercet.storage.cache import get_cache_root
from tercet.storage.leases import lease_file
from tercet.training.dataset import ShardedDataset
from tercet.training.run import TrainingRun

_CHUNK_SENTENCES = 2048
_CACHE_DTYPE = np.dtype("<f2")
_DEFAULT_CACHE_GB = 10


@dataclass(frozen=True)
class EncodedShard:
    sentences: list[str]
    vectors: np.ndarray  # [sentences, dimension]
    spans: dict[int, range]  # from a document's index in the shard to the indices of its encoded sentences
    backbone_vectors: np.ndarray | None = None  # if `vectors` are those of a lexical layer


def split_span(span: range, size: int, overlap: int = 0) -> list[range]:
    """Split `span` into ranges of at most `size` indices, of which consecutive ones have `overlap` in common."""
    return [span[start : start + size] for start in range(0, len(span) - overlap, size - overlap)]


def iter_spans(documents: Iterable[list[str]]) -> Iterator[range]:
    """Yield the indices of each document's sentences in the concatenation of `documents`."""
    return itertools.starmap(range, itertools.pairwise(itertools.accumulate(map(len, documents), initial=0)))


def get_cache_directory() -> Path:
    return get_cache_root() / "corpora"


def get_max_cache_bytes() -> int:
    value = os.environ.get("TERCET_CORPUS_CACHE_GB") or _DEFAULT_CACHE_GB
    with suppress(ValueError, OverflowError):
        if float(value) >= 0:
            return int(float(value) * 1e9)
    raise SettingError(f"TERCET_CORPUS_CACHE_GB must be a finite number of gigabytes, at least 0, not {value!r}.")


class EncodedDataset[Record]:
    """The part of `dataset` that can be encoded in `time_fraction` of the remaining time of `run`.

    Each process encodes its own shards. If the time expires, `run` is limited to the encoded rounds and sentences.
    Only the backbone's vectors are cached: a lexical layer is cheap to apply, and its vectors reveal the exact words.
    """

    def __init__(
        self,
        run: TrainingRun,
        encoder: SentenceEncoder,
        dataset: ShardedDataset[Record],
        get_sentences: Callable[[Record], list[str]],
        time_fraction: float,
    ) -> None:
        encoder, lexical = split_encoder(encoder)
        self._run, self._encoder, self._dataset, self._get_sentences = run, encoder, dataset, get_sentences
        self._fingerprint, self.sentence_count = encoder.compute_fingerprint(), 0
        self.validation_shard: EncodedShard | None = None  # of `dataset.validation_records`
        if documents := list(map(get_sentences, dataset.validation_records)):
            self.validation_shard = encode_documents(encoder, self._fingerprint, documents, math.inf)
        # A resumed run must get the same sentences as before, to preserve its validation set and its batch order.
        deadline = math.inf if run.is_resumed else time.monotonic() + time_fraction * run.budget.remaining_seconds
        for round_index in range(run.round_count):
            shard_indices, local_counts = run.distributed.get_local_indices(round_index), []
            for position, shard_index in enumerate(shard_indices):
                timeout = (deadline - time.monotonic()) / (len(shard_indices) - position)
                records, shard = self._encode_shard(shard_index, timeout)
                local_counts.append((len(shard.sentences), sum(len(get_sentences(record)) for record in records)))
            counts = list(itertools.chain(*run.distributed.all_gather(local_counts)))
            limit = min((encoded for encoded, total in counts if encoded < total), default=0)
            self.sentence_count += sum(min(encoded, limit or encoded) for encoded, _ in counts)
            if limit:
                run.limit_rounds(round_index + 1, sentence_limit=limit)
                break
        self.first_records, self.first_shard = self._encode_shard(0)
        self.apply_lexical_layer(lexical)
        if (fraction := self.sentence_count / dataset.counts["texts"]) < 1:
            logger.warning(f"The time allows encoding {fraction:.0%} of the text. Raise --minutes to train on more.")

    def load_shard(self, shard_index: int) -> tuple[list[Record], EncodedShard]:
        if not shard_index:
            return self.first_records, self.first_shard
        records, shard = self._encode_shard(shard_index)
        return records, self._refine_shard(shard)

    def apply_lexical_layer(self, lexical: LexicalLayer | None) -> None:
        """Give all shards the vectors of `lexical`. They must still have those of the backbone."""
        self._lexical = lexical
        self.first_shard = self._refine_shard(self.first_shard)
        self.validation_shard = self.validation_shard and self._refine_shard(self.validation_shard)

    def _refine_shard(self, shard: EncodedShard) -> EncodedShard:
        if self._lexical is None:
            return shard
        vectors = self._lexical.refine_embeddings(shard.sentences, shard.vectors)
        return replace(shard, vectors=vectors, backbone_vectors=shard.vectors)

    def _encode_shard(self, shard_index: int, timeout: float = math.inf) -> tuple[list[Record], EncodedShard]:
        records = self._dataset.read_shard(shard_index)
        is_last_round = shard_index // self._run.distributed.batches_per_step == self._run.round_count - 1
        max_sentences = (self._run.sentence_limit or None) if is_last_round else None
        documents = list(map(self._get_sentences, records))
        return records, encode_documents(self._encoder, self._fingerprint, documents, timeout, max_sentences)


def encode_documents(
    encoder: SentenceEncoder,
    fingerprint: str,
    documents: Sequence[list[str]],
    timeout: float,
    max_sentences: int | None = None,
) -> EncodedShard:
    """Encode `documents` for up to `timeout` seconds. They are shuffled, so that any prefix is an unbiased sample."""
    order = np.random.default_rng(0).permutation(len(documents)).tolist()
    if not (sentences := [sentence for index in order for sentence in documents[index]]):
        return EncodedShard([], np.empty((0, encoder.dimension), _CACHE_DTYPE), {})
    key = hashlib.sha256(msgspec.json.encode([fingerprint, sentences])).hexdigest()
    file = get_cache_directory() / f"{key[:32]}.float16"
    try:
        lease_file(file, encoder, get_max_cache_bytes())  # a run maps its shards again in each epoch
        count = _extend_cache(file, encoder, sentences[:max_sentences], time.monotonic() + timeout)
        lease_file(file, encoder, get_max_cache_bytes())  # evicts for the new rows
    except OSError as error:
        raise TercetError(
            f"The corpus's vectors cannot be cached in {file.parent}: {error.strerror}. "
            "Set TERCET_CACHE to a writable directory with free space."
        ) from None
    return EncodedShard(
        sentences[:count],
        np.memmap(file, _CACHE_DTYPE, "r", shape=(count, encoder.dimension)),
        {
            index: range(span.start, min(span.stop, count))
            for index, span in zip(order, iter_spans(documents[index] for index in order), strict=True)
            if span and span.start < count
        },
    )


def _extend_cache(file: Path, encoder: SentenceEncoder, sentences: list[str], deadline: float) -> int:
    """Append missing embeddings to `file` until `deadline`, and return the number of `sentences` that it covers.

    This needs no lock, because concurrent runs write the same rows at the same offsets.
    """
    row_bytes = encoder.dimension * _CACHE_DTYPE.itemsize
    count, start_time = file.stat().st_size // row_bytes, time.monotonic()
    if count >= len(sentences):
        return len(sentences)
    with file.open("r+b") as stream, track_progress("encoding") as report_progress:
        stream.seek(count * row_bytes)
        while count < len(sentences) and (not count or time.monotonic() < deadline):
            chunk = sentences[count : count + _CHUNK_SENTENCES]
            stream.write(encoder.encode_sentences(chunk).astype(_CACHE_DTYPE).data)
            count += len(chunk)
            report_progress(
                max(count / len(sentences), (time.monotonic() - start_time) / max(deadline - start_time, 1e-3))
            )
    return count
