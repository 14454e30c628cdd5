"""The order of training, and the learning rate schedule."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from tercet.progress import track_progress
from tercet.words.settings import WordSettings

_FINAL_RATE_FRACTION = 1e-3  # of the initial learning rate


@dataclass(frozen=True)
class Job:
    epoch: int
    starts: np.ndarray  # of its chunks in the corpus
    rates: np.ndarray  # the learning rate of each chunk
    seed: int
    progress_fraction: float  # of the training, after this job
    is_epoch_end: bool


@dataclass(frozen=True)
class JobResult:
    job: Job
    loss: float  # summed over a sample of predictions
    predictions: float


def iter_jobs(
    corpus_size: int, chunk_size: int, job_size: int, partition_count: int, settings: WordSettings
) -> Iterator[Job]:
    """Yield jobs round-robin from `partition_count` equal parts of the corpus, or shuffled with `settings.shuffle`."""
    rng, chunk_count, chunks_per_job = (
        np.random.default_rng(settings.seed),
        -(-corpus_size // chunk_size),
        max(1, job_size // chunk_size),
    )
    interleaved_order = np.argsort(
        np.arange(chunk_count)
        % (chunks_per_job * -(-chunk_count // (chunks_per_job * partition_count)))
        // chunks_per_job,
        kind="stable",
    )
    for epoch in range(settings.epochs):
        starts = chunk_size * (rng.permutation(chunk_count) if settings.shuffle else interleaved_order)
        progress_fraction = (epoch + np.arange(chunk_count + 1) / chunk_count) / settings.epochs
        rates = settings.learning_rate * np.maximum(1 - progress_fraction, _FINAL_RATE_FRACTION)
        for first in range(0, chunk_count, chunks_per_job):
            last = min(first + chunks_per_job, chunk_count)
            seed = int(rng.integers(2**62))
            yield Job(epoch, starts[first:last], rates[first:last], seed, progress_fraction[last], last == chunk_count)


def iter_epoch_losses(results: Iterable[JobResult]) -> Iterator[float | None]:
    """Report progress, and yield the mean loss as each epoch ends. It is None if the epoch had no prediction."""
    loss = predictions = 0.0
    with track_progress("training") as report_progress:
        for result in results:
            loss, predictions = loss + float(result.loss), predictions + float(result.predictions)
            status = f"epoch {result.job.epoch + 1}, loss {loss / max(predictions, 1):.3f}"
            report_progress(result.job.progress_fraction, status)
            if result.job.is_epoch_end:
                yield round(loss / predictions, 4) if predictions else None
                loss = predictions = 0.0
