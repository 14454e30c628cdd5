"""Converts termination signals to `SystemExit`, so that temporary files and locks are removed."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


@contextmanager
def exit_on_termination() -> Iterator[None]:
    """Unwind the block on SIGTERM or SIGHUP, and exit with 128 plus the signal's number. The handlers are permanent."""
    exit_codes: list[int] = []

    def raise_exit(signal_number: int, stack_frame: Any) -> None:
        exit_codes.append(128 + signal_number)
        if not isinstance(sys.exception(), SystemExit):  # a repeated signal must not interrupt the cleanup
            raise SystemExit(exit_codes[0])

    for number in _SIGNALS:
        if signal.getsignal(number) == signal.SIG_DFL:  # `nohup` sets SIG_IGN
            signal.signal(number, raise_exit)
    try:
        yield
    finally:
        if exit_codes:  # DuckDB and Numba replace the handler's exception with their own
            raise SystemExit(exit_codes[0])
