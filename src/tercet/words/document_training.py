"""Training document vectors, and inferring those of new documents against the trained output weights."""

import dataclasses
import time
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tercet.native.target import allocate_aligned_zeros
from tercet.parallel import get_worker_count, iter_parallel_results
from tercet.words.cpu import run_jobs
from tercet.words.document_kernel import train_passes
from tercet.words.document_record import DocumentRecord
from tercet.words.encoding import DROPPED, count_tokens
from tercet.words.ids import IdFile
from tercet.words.kernel import create_workspace
from tercet.words.sampling import LINE_END, build_noise_table, compute_keep_probabilities
from tercet.words.schedule import Job, JobResult, iter_epoch_losses
from tercet.words.settings import DocumentVectorSettings
from tercet.words.sources import Corpus, open_source
from tercet.words.train import compute_finite_norms, create_random_table
from tercet.words.update import create_cache_lines, create_target_slots
from tercet.words.vocabulary import encode_corpus

_CHUNK_SIZE = 2048  # ids
_INFERENCE_JOB_DOCUMENTS = 256


class DocumentTrainer:
    """The output weights and the sampling tables of one vocabulary."""

    def __init__(self, counts: np.ndarray, settings: DocumentVectorSettings, outputs: np.ndarray | None = None) -> None:
        self.settings, self.outputs = settings, allocate_aligned_zeros(len(counts), settings.dim)
        if outputs is not None:
            self.outputs[:, : settings.dim] = outputs
        self.keep_probabilities = compute_keep_probabilities(counts, settings.sample)
        self.noise_table = build_noise_table(counts, settings.noise_exponent)

    def run_passes(
        self, documents: np.ndarray, ids: IdFile, passes: np.ndarray, rates: np.ndarray, updates_outputs: bool
    ) -> np.ndarray:
        """See `train_passes`. Return a sum of losses, and the number of predictions in it."""
        workspace = create_workspace(self.settings.dim, 1, self.settings.negative)
        train_passes(
            documents,
            self.outputs,
            workspace,
            ids.map_ids(),
            passes,
            rates,
            self.keep_probabilities,
            self.noise_table,
            self.settings.negative,
            updates_outputs,
            create_cache_lines(self.outputs),
            create_target_slots(self.settings.negative),
        )
        return workspace.loss

    def infer_vectors(self, texts: Iterator[Any], word_index: Mapping[str, int]) -> np.ndarray:
        """Every document starts from zeros and has the same seeds, so its vector does not depend on its batch."""
        settings, thread_count = self.settings, get_worker_count(self.settings.workers)
        # The `--mask` file may no longer exist, and its terms are not in the vocabulary.
        source_settings = dataclasses.replace(settings.to_word_settings(), mask=None)
        token_counts = count_tokens(
            open_source(texts, source_settings, keeps_documents=True), settings.tokens, thread_count
        )
        tokens = token_counts.decode_ids(np.arange(len(token_counts.counts)))
        ids = IdFile(token_counts.iter_blocks(np.array([word_index.get(token, DROPPED) for token in tokens], np.int32)))
        starts, ends = _find_documents(ids)
        documents = allocate_aligned_zeros(len(ends), settings.dim)
        seeds = np.random.default_rng(settings.seed).integers(2**62, size=settings.epochs)
        rates = settings.learning_rate * (1 - np.arange(settings.epochs) / settings.epochs)

        def run_job(first: int) -> None:
            indices = np.arange(first, min(first + _INFERENCE_JOB_DOCUMENTS, len(ends)))
            rows = np.repeat(indices, settings.epochs)
            passes = np.stack([starts[rows], ends[rows], rows, np.tile(seeds, len(indices))], 1)
            self.run_passes(documents, ids, passes, np.tile(rates, len(indices)), updates_outputs=False)

        list(iter_parallel_results(run_job, range(0, len(ends), _INFERENCE_JOB_DOCUMENTS), thread_count))
        return np.ascontiguousarray(documents[:, : settings.dim])


def train_document_vectors(corpus: Corpus, settings: DocumentVectorSettings) -> DocumentRecord:
    start_time, word_settings = time.monotonic(), settings.to_word_settings()
    source = open_source(corpus, word_settings, keeps_documents=True)
    if source.is_pretokenized:
        settings = dataclasses.replace(settings, tokens="spaces")
    encoded = encode_corpus(source, word_settings, keeps_rare_counts=False)
    ids, trainer = encoded.ids, DocumentTrainer(encoded.counts, settings)
    starts, ends = _find_documents(ids)
    documents = create_random_table(len(ends), settings.dim, settings.seed)
    documents[starts == ends] = 0

    def run_job(job: Job) -> JobResult:
        seeds = job.seed + (np.arange(len(job.starts)) << 32)
        passes = np.stack([job.starts, job.starts + _CHUNK_SIZE, np.searchsorted(ends, job.starts), seeds], 1)
        return JobResult(job, *trainer.run_passes(documents, ids, passes, job.rates, updates_outputs=True))

    epochs_start_time = time.monotonic()
    losses = list(iter_epoch_losses(run_jobs(run_job, ids.size, _CHUNK_SIZE, word_settings)))
    epoch_seconds = round(time.monotonic() - epochs_start_time, 2)
    vectors = np.ascontiguousarray(documents[:, : settings.dim])
    return DocumentRecord(
        words=encoded.words,
        vectors=vectors,
        norms=compute_finite_norms(vectors),
        counts=encoded.counts,
        outputs=np.ascontiguousarray(trainer.outputs[:, : settings.dim]),
        settings=settings,
        data={"documents": len(ends), "words": encoded.token_count, "vocabulary": len(encoded.words)},
        results={"loss": losses, "epoch_seconds": epoch_seconds, "seconds": round(time.monotonic() - start_time, 2)},
    )


def _find_documents(ids: IdFile) -> tuple[np.ndarray, np.ndarray]:
    """Return the index of each document's first id, and that of its `LINE_END`."""
    ends, offset = [np.array([-1])], 0
    for block in ids.iter_blocks():
        ends.append(offset + np.flatnonzero(block == LINE_END))
        offset += len(block)
    boundaries = np.concatenate(ends)
    return boundaries[:-1] + 1, boundaries[1:]
