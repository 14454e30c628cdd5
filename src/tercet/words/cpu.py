"""Training on a CPU: the corpus is partitioned among the threads in chunks."""

import itertools
import operator
import threading
from collections.abc import Callable, Iterator

import numpy as np

from tercet.parallel import get_worker_count, iter_parallel_results
from tercet.simd import kernel
from tercet.words.ids import IdFile
from tercet.words.kernel import EmbeddingTables, Workspace, create_workspace, train_windows
from tercet.words.sampling import hash_counter, sample_noise, subsample_ids
from tercet.words.schedule import Job, JobResult, iter_jobs
from tercet.words.settings import WordSettings
from tercet.words.update import CacheLines, TargetSlots, create_cache_lines, create_target_slots

_CHUNK_SIZE = 2048  # ids
# Loading noise rows from memory is the main cost, so several windows reuse one set while it is cached.
# Those windows do not overlap, so no word is trained against the same set twice.
NOISE_REUSE_COUNT, _NOISE_REUSE_DISTANCE = 4, 16
_JOB_SIZE = 1 << 17


def train_on_cpu(
    tables: EmbeddingTables,
    corpus: IdFile,
    keep_probabilities: np.ndarray,
    noise_table: np.ndarray,
    settings: WordSettings,
) -> Iterator[JobResult]:
    thread_state = threading.local()
    max_subword_count = int(np.diff(tables.subword_offsets).max(initial=1))
    chunk_size = max(_CHUNK_SIZE, 100 * settings.window)

    def run_job(job: Job) -> JobResult:
        if not hasattr(thread_state, "workspace"):
            thread_state.workspace = create_workspace(
                settings.dim, settings.window, settings.negative, max_subword_count
            )
        thread_state.workspace.loss[:] = 0
        _train_chunks(
            tables,
            thread_state.workspace,
            corpus.map_ids(),
            job.starts,
            chunk_size,
            job.rates,
            keep_probabilities,
            noise_table,
            job.seed,
            settings.window,
            settings.negative,
            settings.method == "cbow",
            create_cache_lines(tables.inputs),
            create_target_slots(settings.negative),
        )
        return JobResult(job, *thread_state.workspace.loss)

    return run_jobs(run_job, corpus.size, chunk_size, settings)


def run_jobs(
    run_job: Callable[[Job], JobResult], corpus_size: int, chunk_size: int, settings: WordSettings
) -> Iterator[JobResult]:
    """Yield the results in order. No thread is running when the last result of an epoch is yielded."""
    thread_count = min(get_worker_count(settings.workers), -(-corpus_size // _JOB_SIZE))
    jobs = iter_jobs(corpus_size, chunk_size, _JOB_SIZE, thread_count, settings)
    for _, epoch_jobs in itertools.groupby(jobs, operator.attrgetter("epoch")):
        yield from iter_parallel_results(run_job, epoch_jobs, thread_count)


@kernel
def _train_chunks(
    tables: EmbeddingTables,
    workspace: Workspace,
    ids: np.ndarray,
    starts: np.ndarray,
    chunk_size: int,
    rates: np.ndarray,
    keep_probabilities: np.ndarray,
    noise_table: np.ndarray,
    seed: int,
    window: int,
    negative: int,
    is_cbow: bool,
    cache_lines: CacheLines,
    target_slots: TargetSlots,
) -> None:
    retained_ids, noise = np.empty(chunk_size, np.int32), np.empty(chunk_size * negative, np.int32)
    for i, start in enumerate(starts):
        chunk_seed = seed + (i << 32)
        count = subsample_ids(ids[start : start + chunk_size], keep_probabilities, chunk_seed, retained_ids)
        sample_noise(
            noise_table,
            chunk_seed + (1 << 30),
            noise[: count * negative],
            _NOISE_REUSE_DISTANCE * negative,
            NOISE_REUSE_COUNT,
        )
        window_noise = noise.reshape(chunk_size, negative)
        train_windows(
            tables,
            workspace,
            retained_ids[:count],
            window_noise,
            window,
            is_cbow,
            rates[i],
            hash_counter(chunk_seed - 1),
            cache_lines,
            target_slots,
        )
