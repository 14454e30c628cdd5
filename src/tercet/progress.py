"""The `tercet` logger and progress bars. Under `torchrun`, only rank 0 reports."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from tercet.parallel import get_rank

_LOG_INTERVAL_SECONDS = 30


class ProgressCallback(Protocol):
    def __call__(self, fraction: float, status: str = "") -> None: ...


class _DefaultHandler(logging.Handler):
    """Writes to the current `sys.stderr`, unless the application has configured a handler that receives the record."""

    def emit(self, record: logging.LogRecord) -> None:
        if len(logger.handlers) == 1 and not (logger.propagate and logging.root.handlers):
            print(self.format(record), file=sys.stderr, flush=True)


logger = logging.getLogger("tercet")
logger.setLevel(logger.level or logging.INFO)
logger.addHandler(_DefaultHandler())
logger.addFilter(lambda record: get_rank() == 0)


@contextmanager
def track_progress(title: str) -> Iterator[ProgressCallback]:
    """Yield a callback for the completed fraction. A terminal shows a bar; otherwise it is logged periodically."""
    if sys.stderr.isatty() and get_rank() == 0 and logger.isEnabledFor(logging.INFO):
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

        columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
        with Progress(*columns, TextColumn("{task.fields[status]}", markup=False), console=Console(stderr=True)) as bar:
            task = bar.add_task(title, total=1, status="")
            yield lambda fraction, status="": bar.update(task, completed=fraction, status=status)
            bar.update(task, completed=1)
        return

    last_log_time = time.monotonic()

    def log_progress(fraction: float, status: str = "") -> None:
        nonlocal last_log_time
        if time.monotonic() - last_log_time >= _LOG_INTERVAL_SECONDS:
            last_log_time = time.monotonic()
            logger.info(f"{title}: {min(fraction, 1):.0%}  {status}".rstrip())

    yield log_progress
