"""Cancellation of single rows of a batch, such as that of a client which has disconnected."""

from collections.abc import Callable

type ActivePredicate = Callable[[int], bool]  # from a row index to whether the row is still to be generated


def is_always_active(row_index: int) -> bool:
    return True
