"""Detection of deleted messages without a placeholder: an export that ends no earlier covers them, but lacks them."""

import bisect
import itertools
from collections.abc import Iterable

from tercet.corpus.messages import Message
from tercet.progress import logger

_MAX_DELETED_FRACTION, _MAX_DELETED_COUNT = 0.25, 10  # an export that exceeds both was filtered, or has a gap


def are_omissions_deletions(is_later: bool, shared_count: int, extra_count: int, omitted_count: int) -> bool:
    """Return whether the messages that an export omits from the period that it shares with another were deleted.

    `is_later` is false if both end at the same time. In that period, the other export has `shared_count` of its
    messages and lacks `extra_count`. A later export gains hardly any, unlike another page of one export.
    """
    if shared_count <= extra_count or (extra_count and not is_later):
        return False
    if omitted_count > max(_MAX_DELETED_COUNT, _MAX_DELETED_FRACTION * shared_count):
        logger.warning(
            f"An export lacks {omitted_count:,} messages that another has in the same period. That is too many to "
            "count as deleted, so they are used. If they were deleted, omit the older export."
        )
        return False
    return True


def find_deleted_ids(exports: Iterable[list[Message]]) -> set[str | None]:
    """Return the ids of the deleted messages. Each of `exports` has the messages of one conversation in one export."""
    timelines = [sorted((m.time, m.id) for m in messages if m.time is not None and m.id) for messages in exports]
    deleted_ids: set[str | None] = set()
    for older, newer in itertools.permutations(filter(None, timelines), 2):
        start, end = max(older[0][0], newer[0][0]), older[-1][0]
        if start <= end <= newer[-1][0]:
            old_rows, new_rows = _select_period(older, start, end), _select_period(newer, start, end)
            old_ids, new_ids = {row[1] for row in old_rows}, {row[1] for row in new_rows}
            # A message at the time of the first or last one of `newer` may lie outside that export.
            omitted_ids = {id for time, id in old_rows if newer[0][0] < time < newer[-1][0]} - new_ids
            counts = len(new_ids & old_ids), len(new_ids - old_ids), len(omitted_ids)
            if are_omissions_deletions(newer[-1][0] > end, *counts):
                deleted_ids |= omitted_ids
    return deleted_ids


def _select_period(timeline: list[tuple[float, str]], start: float, end: float) -> list[tuple[float, str]]:
    first = bisect.bisect_left(timeline, start, key=lambda row: row[0])
    return timeline[first : bisect.bisect(timeline, end, key=lambda row: row[0])]


def report_deletions(deleted_count: int) -> None:
    if deleted_count:
        logger.info(f"Messages omitted as deleted, since another export of their period lacks them: {deleted_count:,}.")
