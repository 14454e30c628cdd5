"""SIGINT and SIGTERM as exceptions, which can be deferred until a step or a save has finished."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NoReturn


def raise_exit(signal_number: int, stack_frame: Any = None) -> NoReturn:
    raise KeyboardInterrupt if signal_number == signal.SIGINT else SystemExit(128 + signal_number)


@contextmanager
def handle_signals(handler: Callable[[int, Any], None]) -> Iterator[None]:
    """Install `handler` within the block, unless the signal is ignored or this is not the main thread."""
    with ExitStack() as exit_stack:
        for number in (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ():
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                exit_stack.callback(signal.signal, number, signal.signal(number, handler))
        yield


@contextmanager
def defer_signals() -> Iterator[list[int]]:
    """Yield the list of received signals, and exit after the block if it has any. A second SIGINT exits at once."""
    received_signals: list[int] = []

    def record_signal(signal_number: int, stack_frame: Any) -> None:
        if signal_number == signal.SIGINT and signal_number in received_signals:
            raise_exit(signal_number)
        received_signals.append(signal_number)

    with handle_signals(record_signal):
        yield received_signals
    if received_signals:
        raise_exit(received_signals[0])
