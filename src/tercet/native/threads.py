"""The worker threads of native kernels. Between calls they block on a queue, and use no CPU time."""

import ctypes
import functools
import os
import queue
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from tercet.errors import SettingError
from tercet.parallel import get_worker_count

_MAX_DEFAULT_THREADS = 16  # each thread that is woken acquires the GIL twice per call

_Task = tuple[Callable[[int], object], int, object]  # the function, argument and references of `run_on_threads`

_tasks: queue.SimpleQueue[_Task] = queue.SimpleQueue()
_workers: list[threading.Thread] = []
_openmp: ContextVar[ctypes.CDLL | None] = ContextVar("openmp", default=None)


def _reset_pool() -> None:
    global _tasks
    _tasks = queue.SimpleQueue()
    _workers.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_pool)


def get_thread_count() -> int:
    """Return `NUMBA_NUM_THREADS` if it is set, and otherwise the number of available cores, at most 16."""
    if not (value := os.environ.get("NUMBA_NUM_THREADS")):
        return min(get_worker_count(), _MAX_DEFAULT_THREADS)
    if not value.isdecimal() or int(value) < 1:
        raise SettingError(f"NUMBA_NUM_THREADS must be a positive integer, but is {value!r}.")
    return int(value)


@contextmanager
def use_openmp_threads() -> Iterator[None]:
    """Run this thread's kernels on the pool of GNU OpenMP, if torch has loaded that.

    After each torch operation, its OpenMP threads spin for milliseconds, and would compete with the workers for cores.
    """
    token = _openmp.set(_find_openmp_library())
    try:
        yield
    finally:
        _openmp.reset(token)


@functools.cache
def _find_openmp_library() -> ctypes.CDLL | None:
    with suppress(OSError):
        return ctypes.CDLL("libgomp.so.1", os.RTLD_NOLOAD) if hasattr(os, "RTLD_NOLOAD") else None
    return None


def run_on_threads(function: Any, argument: int, thread_count: int, references: object) -> None:
    """Call the ctypes `function` with `argument` in this thread, and in `thread_count` − 1 others.

    Workers are not joined, and one may start late or never. So each call must be able to do all of the work, and must
    return only when all of it is complete. `references` stays alive until the last call returns.
    """
    if thread_count > 1 and (openmp := _openmp.get()):
        openmp.GOMP_parallel(function, ctypes.c_void_p(argument), 0, 0)  # 0 threads selects the pool's own count
        return
    with suppress(RuntimeError):  # the process is at its thread limit, or is exiting
        while len(_workers) < thread_count - 1:
            worker = threading.Thread(target=_run_tasks, args=(_tasks,), name="tercet-kernel", daemon=True)
            worker.start()
            _workers.append(worker)
    try:
        for _ in range(min(thread_count - 1, len(_workers))):
            _tasks.put((function, argument, references))
    finally:  # also on `KeyboardInterrupt`, so that no worker writes to an array after this call
        function(argument)


def _run_tasks(tasks: queue.SimpleQueue[_Task]) -> None:
    while True:
        function, argument, references = tasks.get()
        function(argument)
        del references
