"""The process's rank under `torchrun`, and an ordered parallel map."""

import collections
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor


def get_rank() -> int:
    return int(os.environ.get("RANK", 0)) if "LOCAL_RANK" in os.environ else 0


def get_world_size() -> int:
    return int(os.environ.get("WORLD_SIZE", 1)) if "LOCAL_RANK" in os.environ else 1


def get_worker_count(workers: int = 0) -> int:
    """Return `workers` if it is positive, and otherwise the number of cores available to this process."""
    if workers > 0:
        return workers
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def iter_parallel_results[Item, Result](
    function: Callable[[Item], Result],
    items: Iterable[Item],
    worker_count: int,
    create_executor: Callable[[int], Executor] = ThreadPoolExecutor,
) -> Iterator[Result]:
    """Like `map`. At most 2·`worker_count` items are prefetched, which bounds memory and the latency of Ctrl-C."""
    with create_executor(worker_count) as executor:
        pending: collections.deque[Future[Result]] = collections.deque()
        try:
            for item in items:
                pending.append(executor.submit(function, item))
                if len(pending) > 2 * worker_count:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            for future in pending:
                future.cancel()
