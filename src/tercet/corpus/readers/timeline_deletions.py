"""Deleted messages in two aligned exports of a format without message ids."""

from collections.abc import Collection, Mapping, Sequence

from msgspec.structs import replace

from tercet.corpus.deletions import are_omissions_deletions, report_deletions
from tercet.corpus.messages import Message


def apply_deletions(
    new_messages: list[Message],
    new_times: Sequence[float],
    old_messages: list[Message],
    old_times: Sequence[float],
    matches: Mapping[int, int],
    max_clock_skew: float,
) -> None:
    """Empty the text of each deleted message, in place. `matches` maps indices of `old_messages` to the new ones."""
    old_omitted = _list_omitted_indices(old_messages, old_times, matches.keys(), new_times, max_clock_skew)
    new_omitted = _list_omitted_indices(new_messages, new_times, set(matches.values()), old_times, max_clock_skew)
    is_later = new_times[-1] > old_times[-1] + max_clock_skew
    deleted = []
    if are_omissions_deletions(is_later, len(matches), len(new_omitted), len(old_omitted)):
        deleted += [(old_messages, index) for index in old_omitted]
    if not is_later:  # either export may be the later one
        deleted += [
            (new_messages, new) for old, new in matches.items() if new_messages[new].text and not old_messages[old].text
        ]
        if are_omissions_deletions(is_later, len(matches), len(old_omitted), len(new_omitted)):
            deleted += [(new_messages, index) for index in new_omitted]
    for messages, index in deleted:
        messages[index] = replace(messages[index], text="")
    report_deletions(len(deleted))


def _list_omitted_indices(
    messages: Sequence[Message],
    times: Sequence[float],
    matched: Collection[int],
    other_times: Sequence[float],
    max_clock_skew: float,
) -> list[int]:
    """Return the unmatched texts that lie within the other export, by their position or by their time."""
    first, last = min(matched), max(matched)
    start, end = other_times[0] + max_clock_skew, other_times[-1] - max_clock_skew
    return [
        index
        for index, (message, time) in enumerate(zip(messages, times, strict=True))
        if message.text and index not in matched and (index > first or time > start) and (index < last or time < end)
    ]
