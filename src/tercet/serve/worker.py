"""The single thread that runs models. It steps the request that has used the least time, so short ones finish first."""

import abc
import threading
import time
from collections import Counter
from collections.abc import Callable, Generator, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

from tercet.inference.kv_pool import create_cache_namespace, use_cache_namespace
from tercet.serve.errors import ApiError, to_api_error

_MAX_BATCH_SIZE = 32
# Of sequences or plans in running jobs, which bounds the memory. Jobs with one sequence have a limit of their own, so
# that they never wait for a large job to finish.
_MAX_SEQUENCES = 128
_BATCHING_TIMEOUT_SECONDS = 0.02  # the clients of one batch tend to send their next requests at the same time
_AGING_RATE = 0.1  # the fraction of the time that a long request gets while new ones keep arriving
_INITIAL_SECONDS_PER_SEQUENCE = 0.005  # charged on arrival, so that a small request precedes a simultaneous large one


@dataclass(eq=False)
class TimeAccount:
    """Shared by the jobs of one request. The lowest `priority` runs next."""

    priority: float  # the seconds used, plus `_AGING_RATE` times the time of arrival


class Job(abc.ABC):
    # While the job's next step only decodes one token: equal for the jobs whose tokens can share a forward pass.
    pass_key: Hashable = None
    send_event: Callable[[Any, bool], None]  # takes the event, and whether it is the last
    account: TimeAccount
    cache_namespace: int | None = None  # of the KV cache; None shares it with no other request
    public_prefix: Sequence[int] = ()  # the tokens with which every client's prompt starts
    sequence_count = 0  # sequences or plans that the job holds at once
    is_finished = False  # completed, or cancelled because the client disconnected

    @property
    def batch_key(self) -> Hashable:
        """Equal for jobs that can start as one batch. A job waits while a running batch has its key."""
        return self

    @abc.abstractmethod
    def iter_steps(self, batch: Sequence[Self]) -> Iterator[None]:
        """Process `batch`, whose first job is this one. Yield often, so that other batches can run."""

    def send_result(self, result: Any) -> None:
        """Finish the job with `result`, which may be an `ApiError`, as its last event."""
        if not self.is_finished:
            self.is_finished = True
            self.send_event(result, True)


class _Batch:
    def __init__(self, jobs: list[Job]) -> None:
        self.jobs, self.steps = jobs, _iter_steps_isolating_errors(jobs)
        namespaces = {job.cache_namespace for job in jobs}
        self.cache_namespace = (len(namespaces) == 1 and jobs[0].cache_namespace) or create_cache_namespace()

    @property
    def is_finished(self) -> bool:
        return all(job.is_finished for job in self.jobs)

    def get_priority(self) -> float:
        return min(job.account.priority for job in self.jobs)


class Worker:
    def __init__(self, capacity: int, clock: Callable[[], float] = time.perf_counter) -> None:
        self.capacity, self._clock = capacity, clock  # `capacity` is of unfinished jobs
        self._condition, self._is_stopped = threading.Condition(), False
        self._queued: list[Job] = []
        self._running: dict[Hashable, _Batch] = {}
        self._thread = threading.Thread(target=self._run_batches, name="tercet-worker", daemon=True)
        self._thread.start()

    def submit_jobs(self, jobs: Sequence[Job]) -> None:
        """Queue the `jobs` of one request."""
        with self._condition:
            accepted = [*self._queued, *self._list_running_jobs()]
            if sum(not job.is_finished for job in accepted) + len(jobs) > self.capacity:
                raise ApiError("The queue is full. Try again shortly.", status=503, code="server_overloaded")
            initial_seconds = _INITIAL_SECONDS_PER_SEQUENCE * sum(job.sequence_count for job in jobs)
            account = TimeAccount(initial_seconds + _AGING_RATE * self._clock())
            for job in jobs:
                job.account = account
            self._queued += jobs
            self._condition.notify()

    def stop_thread(self) -> None:
        with self._condition:
            self._is_stopped = True
            self._condition.notify()
        self._thread.join()

    def _list_running_jobs(self) -> list[Job]:
        return [job for batch in self._running.values() for job in batch.jobs]

    def _run_batches(self) -> None:
        while True:
            with self._condition:
                self._remove_finished_batches()
                self._condition.wait_for(lambda: self._queued or self._running or self._is_stopped)
                if self._is_stopped:
                    return
                self._admit_jobs()
            if self._running:
                self._run_round()

    def _admit_jobs(self) -> None:
        if not self._queued:
            return
        batches: dict[Hashable, list[Job]] = {}
        queued, self._queued = sorted(self._queued, key=lambda job: job.account.priority), []
        sequence_counts = Counter[bool]()  # by whether the job has one sequence
        for job in self._list_running_jobs():
            sequence_counts[job.sequence_count == 1] += job.sequence_count
        for job in (job for job in queued if not job.is_finished):
            sequence_count = sequence_counts[is_single := job.sequence_count == 1]
            if job.batch_key in self._running or len(batches.get(job.batch_key, ())) == _MAX_BATCH_SIZE:
                self._queued.append(job)
            elif sequence_count and job.sequence_count and sequence_count + job.sequence_count > _MAX_SEQUENCES:
                self._queued.append(job)
                sequence_counts[is_single] = _MAX_SEQUENCES  # so that smaller jobs cannot starve this one
            else:
                batches.setdefault(job.batch_key, []).append(job)
                sequence_counts[is_single] += job.sequence_count
        self._running |= {key: _Batch(jobs) for key, jobs in batches.items()}

    def _run_round(self) -> None:
        """Step the batch with the lowest priority value, and all batches that can share its forward pass."""
        batches = [min(self._running.values(), key=_Batch.get_priority)]
        if (pass_key := batches[0].jobs[0].pass_key) is not None:
            batches = [batch for batch in self._running.values() if batch.jobs[0].pass_key == pass_key]
        start = self._clock()
        for batch in batches:
            if not batch.is_finished:
                with use_cache_namespace(batch.cache_namespace, batch.jobs[0].public_prefix):
                    next(batch.steps, None)
        seconds = self._clock() - start
        for account in {job.account for batch in batches for job in batch.jobs}:
            account.priority += seconds

    def _remove_finished_batches(self) -> None:
        expected_count = 0
        for key in [key for key, batch in self._running.items() if batch.is_finished]:
            batch = self._running.pop(key)
            with use_cache_namespace(batch.cache_namespace, batch.jobs[0].public_prefix):
                batch.steps.close()  # frees its KV cache
            expected_count = min(len(batch.jobs) + sum(job.batch_key == key for job in self._queued), _MAX_BATCH_SIZE)
        if expected_count > 1 and not self._running:
            self._condition.wait_for(lambda: len(self._queued) >= expected_count, _BATCHING_TIMEOUT_SECONDS)


def _iter_steps_isolating_errors(batch: list[Job]) -> Generator[None, None, None]:
    """If `batch` raises an exception, rerun its jobs one by one, so that only the job that caused it fails."""
    try:
        yield from batch[0].iter_steps(batch)
        if not all(job.is_finished for job in batch):  # otherwise its client would wait forever
            raise RuntimeError("The steps of a job ended without a result.")
    except GeneratorExit:
        raise
    except BaseException as error:  # a panic in a Rust library is not an `Exception`
        if len(batch) == 1:
            batch[0].send_result(to_api_error(error))
    for job in batch:
        if len(batch) > 1 and not job.is_finished:
            yield from _iter_steps_isolating_errors([job])
