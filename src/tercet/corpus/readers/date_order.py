"""The choice between the day-first and the month-first reading of a file's dates, if both are equally valid."""

import itertools
from collections.abc import Sequence

from tercet.errors import InputError

SECONDS_PER_DAY = 86_400

# Swapping day and month multiplies an interval of days by about 30. A much lower ratio can be chance.
_MIN_SPAN_RATIO = 4


def select_day_first(
    day_first_times: Sequence[float | None],
    month_first_times: Sequence[float | None],
    example: str,
    source_name: object,
) -> bool | None:
    """Return whether the day is first, or None if that is unknown and changes neither the order nor the sessions.

    `example` is a date that the readings disagree on. Raise `InputError` if the unknown order would change them.
    """
    if "/" not in example and "." in example:  # every month-first locale of the CLDR separates with slashes
        return True
    pairs = [(a, b) for a, b in zip(day_first_times, month_first_times, strict=True) if a is not None and b is not None]
    readings = [a for a, _ in pairs], [b for _, b in pairs]
    day_first, month_first = map(_list_day_intervals, readings)
    spans = sum(map(abs, day_first)), sum(map(abs, month_first))
    if max(spans) > 0 and max(spans) >= _MIN_SPAN_RATIO * min(spans):
        return spans[0] < spans[1]
    inversion_counts = [count_inversions(times) for times in readings]  # unlike the caller's, with the times of day
    if inversion_counts[0] != inversion_counts[1]:
        return inversion_counts[0] < inversion_counts[1]
    # A session can span one midnight, and any longer interval ends it.
    if all(max(-2, min(a, 2)) == max(-2, min(b, 2)) for a, b in zip(day_first, month_first, strict=True)):
        return None
    raise InputError(
        f"The dates in {source_name}, such as {example}, do not show whether the day or the month is first, which "
        "decides the sequence of its messages. Write them like 2024-03-09, or export a longer period."
    )


def count_inversions(values: Sequence[float]) -> int:
    """Return the number of steps against the prevailing direction, since a table may be in descending order."""
    deltas = [later - earlier for earlier, later in itertools.pairwise(values)]
    return min(sum(delta < 0 for delta in deltas), sum(delta > 0 for delta in deltas))


def _list_day_intervals(times: Sequence[float]) -> list[float]:
    return [later // SECONDS_PER_DAY - earlier // SECONDS_PER_DAY for earlier, later in itertools.pairwise(times)]
