"""Alignment of two timelines: whether they are exports of one chat, and which of their messages are the same.

Exports from two phones may differ in time zone, date order, speaker names, and the order of simultaneous messages.
Texts that occur once in each timeline are the anchors, from which the time offset and the names are estimated.
"""

import bisect
import itertools
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterator

from msgspec.structs import replace

from tercet.corpus.messages import Message
from tercet.corpus.readers.timeline import Timeline
from tercet.corpus.readers.timeline_deletions import apply_deletions

MIN_SHARED_TEXTS = 3  # distinct texts, unless both the times and the speaker names are equal

_MIN_SHARED_BYTES, _MIN_REPLY_BYTES = 30, 10  # likewise; of all speakers, and of all but the most verbose one
_CONCLUSIVE_MATCH_COUNT = 20  # from here on, one export may lack most messages of the other
_ZONE_STEP, _MAX_ZONE_OFFSET, _DAYLIGHT_SAVING_SHIFT = 900, 23 * 3600, 3600  # seconds
_SAME_MINUTE, _MAX_CLOCK_SKEW = 59, 150  # seconds
_MAX_RUN_STARTS = 64
_SAMPLE_SIZE, _MIN_SAMPLE_SIZE = 100, 12  # messages, and distinct texts

_Pairs = list[tuple[int, int]]  # indices into the newer and the older timeline


def merge_timelines(first: Timeline, second: Timeline) -> Timeline | None:
    """Return the union of two exports of one chat, or `None` if they are of different chats."""
    first, second = sorted((first, second), key=lambda timeline: (len(timeline.messages), timeline.times[-1]))
    anchors = [
        (index, second.unique_indices[text])
        for text, index in first.unique_indices.items()
        if text in second.unique_indices
    ]
    for first_times, second_times in _iter_date_orders(first, second, len(anchors)):
        offsets = _estimate_offsets(anchors, first_times, second_times)
        offset = offsets[max(offsets)] if offsets else 0
        if (anchors and not offsets) or _has_different_sample(first, first_times, second, second_times, offset):
            continue
        pairs = [pair for pair in anchors if pair[0] in offsets]
        if first_times[-1] + offset > second_times[-1] + _MAX_CLOCK_SKEW:
            alignment = _Alignment(first, first_times, second, second_times, pairs)
        else:
            alignment = _Alignment(second, second_times, first, first_times, [pair[::-1] for pair in pairs])
        if alignment.is_same_chat():
            # An export confirms the dates if it shows their order, and was aligned in that order.
            is_dated = any(
                t.is_dated and times is t.times for t, times in ((first, first_times), (second, second_times))
            )
            messages = alignment.merge_messages()
            messages = [m if m.is_dated == is_dated else replace(m, is_dated=is_dated) for m in messages]
            return Timeline(messages, first.file_indices | second.file_indices)
    return None


def _has_different_sample(
    first: Timeline, first_times: list[float], second: Timeline, second_times: list[float], offset: int
) -> bool:
    """Return whether the denser timeline lacks most texts of the other in their common period: a fast rejection."""

    def is_sample_missing(timeline: Timeline, start: int, end: int, other: Timeline) -> bool:
        sample = set(timeline.texts[start : min(end, start + _SAMPLE_SIZE)])
        return len(sample) >= _MIN_SAMPLE_SIZE and 3 * sum(text in other.text_counts for text in sample) < len(sample)

    start, end = max(first_times[0] + offset, second_times[0]), min(first_times[-1] + offset, second_times[-1])
    first_range = bisect.bisect(first_times, start - offset), bisect.bisect_left(first_times, end - offset)
    second_range = bisect.bisect(second_times, start), bisect.bisect_left(second_times, end)
    if first_range[1] - first_range[0] < second_range[1] - second_range[0]:
        return is_sample_missing(first, *first_range, second)
    return is_sample_missing(second, *second_range, first)


def _iter_date_orders(first: Timeline, second: Timeline, anchor_count: int) -> Iterator[tuple[list[float], ...]]:
    yield first.times, second.times
    if anchor_count >= MIN_SHARED_TEXTS:
        orders = [(times, second.times) for times in first.alternative_times]
        orders += [(first.times, times) for times in second.alternative_times]
        # Either export may be the misread one. Swapping day and month turns intervals of days into months.
        yield from sorted(orders, key=lambda order: sum(max(times) - min(times) for times in order))


def _estimate_offsets(anchors: _Pairs, times: list[float], target_times: list[float]) -> dict[int, int]:
    """Return the zone offset from `times` to `target_times` at each anchor that agrees with most others."""
    offsets = {}
    for index, target_index in anchors:
        delta = target_times[target_index] - times[index]
        offset = round(delta / _ZONE_STEP) * _ZONE_STEP
        if abs(delta - offset) <= _MAX_CLOCK_SKEW and abs(offset) <= _MAX_ZONE_OFFSET:
            offsets[index] = offset
    counts = Counter(offsets.values())
    mode = min(counts, key=lambda offset: (-counts[offset], abs(offset)), default=0)
    return {
        index: offset
        for index, offset in offsets.items()
        if offset == mode or (abs(offset - mode) == _DAYLIGHT_SAVING_SHIFT and counts[offset] > 1)
    }


class _Alignment:
    """Converts the older timeline to the times and names of the newer one, and matches their messages."""

    def __init__(
        self, newer: Timeline, new_times: list[float], older: Timeline, old_times: list[float], anchors: _Pairs
    ) -> None:
        self.newer, self.older, self.new_times = newer, older, new_times
        offsets = _estimate_offsets([pair[::-1] for pair in anchors], old_times, new_times)
        offset = offsets[min(offsets)] if offsets else 0
        self.old_times = [time + (offset := offsets.get(index, offset)) for index, time in enumerate(old_times)]
        self.new_speakers = [message.speaker for message in newer.messages]
        names: dict[str | None, str | None] = {}
        name_pairs = Counter((older.messages[old].speaker, self.new_speakers[new]) for new, old in anchors)
        for (old_name, new_name), _ in name_pairs.most_common():
            if new_name not in names.values():
                names.setdefault(old_name, new_name)
        old_names = {message.speaker for message in older.messages} - names.keys()
        new_names = set(self.new_speakers) - set(names.values())
        self.is_renamed = any(old_name != new_name for old_name, new_name in names.items())
        if self.is_renamed and len(names) == len(old_names) == len(new_names) == 1:
            names[old_names.pop()] = new_names.pop()
        self.old_speakers = [names.get(message.speaker, message.speaker) for message in older.messages]
        self.is_shifted = self.old_times != older.times or new_times != newer.times
        self.is_timed = newer.has_time_of_day and older.has_time_of_day
        self.matches = self._match_run()  # the index in `newer`, by the index in `older`
        if not self.matches and self.is_timed:
            self._match_remaining(newer.texts.__getitem__, older.texts.__getitem__, has_text=True)

    def _is_equal(self, new: int, old: int, tolerance: float) -> bool:
        return (
            self.newer.texts[new] == self.older.texts[old]
            and self.new_speakers[new] == self.old_speakers[old]
            and abs(self.new_times[new] - self.old_times[old]) <= tolerance
        )

    def _match_run(self) -> dict[int, int]:
        """Return the longest run of equal messages from the start of one timeline to the end of either."""
        new_indices, old_indices = self.newer.text_indices, self.older.text_indices
        new_starts = (i for i, new in enumerate(new_indices) if self._is_equal(new, old_indices[0], _SAME_MINUTE))
        old_starts = (i for i, old in enumerate(old_indices) if self._is_equal(new_indices[0], old, _SAME_MINUTE))
        starts = [(start, 0) for start in itertools.islice(new_starts, _MAX_RUN_STARTS)]
        starts += [(0, start) for start in itertools.islice(old_starts, _MAX_RUN_STARTS)]
        starts.sort(key=lambda start: -min(len(new_indices) - start[0], len(old_indices) - start[1]))
        for new_start, old_start in starts:
            run = new_indices[new_start:], old_indices[old_start:]
            if all(self._is_equal(new, old, _SAME_MINUTE) for new, old in zip(*run, strict=False)):
                return {old: new for new, old in zip(*run, strict=False)}
        return {}

    def _match_remaining(
        self, get_new_key: Callable[[int], Hashable], get_old_key: Callable[[int], Hashable], has_text: bool
    ) -> None:
        """Match unmatched messages one to one by speaker, key and time, so that a repeated message stays repeated."""
        for tolerance in (_SAME_MINUTE, _MAX_CLOCK_SKEW):
            matched = set(self.matches.values())
            queues = defaultdict[Hashable, deque[int]](deque)
            for new in self.newer.text_indices if has_text else range(len(self.new_times)):
                if new not in matched:
                    queues[self.new_speakers[new], get_new_key(new)].append(new)
            for old, time in enumerate(self.old_times):
                if old not in self.matches and (queue := queues.get((self.old_speakers[old], get_old_key(old)))):
                    while queue and self.new_times[queue[0]] < time - tolerance:
                        queue.popleft()
                    if queue and self.new_times[queue[0]] <= time + tolerance:
                        self.matches[old] = queue.popleft()

    def is_same_chat(self) -> bool:
        """Require agreement where both have messages. A broadcast or a greeting also appears in different chats."""
        if not self.matches:
            return False
        match_counts = Counter(self.old_speakers[old] for old in self.matches)
        old_matched, new_matched = set(self.matches), set(self.matches.values())
        old_span = _get_unmatched_span(self.older, self.old_times, old_matched)
        new_span = _get_unmatched_span(self.newer, self.new_times, new_matched)
        old_counts = _count_overlap(self.older, self.old_times, self.old_speakers, old_matched, new_span)
        new_counts = _count_overlap(self.newer, self.new_times, self.new_speakers, new_matched, old_span)
        smaller_count, larger_count = sorted((old_counts.total(), new_counts.total()))
        if len(self.matches) < max(2 * smaller_count / 3, min(larger_count // 2 + 1, _CONCLUSIVE_MATCH_COUNT)):
            return False
        agreeing_count = sum(
            2 * count >= min(old_counts[name], new_counts[name]) for name, count in match_counts.items()
        )
        if self.is_timed and not self.is_shifted and not self.is_renamed:
            old_names, new_names = set(self.old_speakers), set(self.new_speakers)
            is_subset = old_names <= new_names or new_names <= old_names
            is_exact = len(self.matches) == larger_count
            return agreeing_count > 1 or old_names == new_names or (is_subset and is_exact)
        speakers_by_text = {self.older.texts[old]: self.old_speakers[old] for old in self.matches}
        byte_counts = Counter[str | None]()
        for text, speaker in speakers_by_text.items():
            byte_counts[speaker] += len(text.encode())
        return (
            agreeing_count > 1
            and len(speakers_by_text) >= MIN_SHARED_TEXTS
            and byte_counts.total() >= _MIN_SHARED_BYTES
            and (not self.is_renamed or byte_counts.total() - max(byte_counts.values()) >= _MIN_REPLY_BYTES)
        )

    def _match_revisions(self) -> None:
        """Match the placeholders, edits and deletions between the same two matches, those with equal times first."""
        new_gaps = _list_gaps({new: new for new in self.matches.values()}, len(self.new_times))
        old_gaps = _list_gaps(self.matches, len(self.old_times))
        new_rows = list(zip(new_gaps, self.new_times, self.newer.texts, strict=True))
        old_rows = list(zip(old_gaps, self.old_times, self.older.texts, strict=True))
        key_functions: list[Callable[[int, float, str], Hashable]] = [
            lambda gap, time, text: (gap, time, text),
            lambda gap, time, text: (gap, time, None if self.is_timed or gap >= 0 else text),
            # Before the first match, a text at another time may precede the start of the other export.
            lambda gap, time, text: (gap, None if gap >= 0 else text),
        ]
        for get_key in key_functions:
            new_keys, old_keys = (list(itertools.starmap(get_key, rows)) for rows in (new_rows, old_rows))
            self._match_remaining(new_keys.__getitem__, old_keys.__getitem__, has_text=False)

    def merge_messages(self) -> list[Message]:
        """Return the newer messages and the unmatched older ones. An edit or a deletion takes the newer text."""
        self._match_revisions()
        new_messages = [
            replace(message, time=time) if message.time not in (None, time) else message
            for message, time in zip(self.newer.messages, self.new_times, strict=True)
        ]
        old_messages = self._convert_older_messages()
        apply_deletions(new_messages, self.new_times, old_messages, self.old_times, self.matches, _MAX_CLOCK_SKEW)
        new_ids = {message.id for message in new_messages}
        for old, new in self.matches.items():
            if new_messages[new].id and (parent_id := new_messages[new].parent_id) and parent_id not in new_ids:
                new_messages[new] = replace(new_messages[new], parent_id=old_messages[old].parent_id or parent_id)
        matched, messages, position = set(self.matches.values()), list[Message](), 0
        for old, message in enumerate(old_messages):
            end = max(position, self.matches.get(old, -1) + 1)
            if old not in self.matches:
                while end < len(new_messages) and end not in matched and self.new_times[end] < self.old_times[old]:
                    end += 1
            messages += new_messages[position:end]
            position = end
            if old not in self.matches:
                messages.append(message)
        return messages + new_messages[position:]

    def _convert_older_messages(self) -> list[Message]:
        """Return the older messages with the names, times and ids of the newer ones. Ids may be row numbers."""
        ids = {self.older.messages[old].id: self.newer.messages[new].id for old, new in self.matches.items()}
        has_same_ids = all(old_id == new_id for old_id, new_id in ids.items())
        id_prefix = "" if has_same_ids else f"{sorted(self.older.file_indices)}:"
        return [
            replace(
                message,
                conversation_id=self.newer.messages[0].conversation_id,
                speaker=speaker,
                time=None if message.time is None else time,
                id=message.id and ids.get(message.id, id_prefix + message.id),
                parent_id=message.parent_id and ids.get(message.parent_id, id_prefix + message.parent_id),
            )
            for message, speaker, time in zip(self.older.messages, self.old_speakers, self.old_times, strict=True)
        ]


def _get_unmatched_span(timeline: Timeline, times: list[float], matched: set[int]) -> tuple[float, float]:
    """Return the times of the first and last text. An end that is matched extends the overlap no further."""
    first, last = timeline.text_indices[0], timeline.text_indices[-1]
    return float("inf") if first in matched else times[first], float("-inf") if last in matched else times[last]


def _count_overlap(
    timeline: Timeline,
    times: list[float],
    speakers: list[str | None],
    matched: set[int],
    other_span: tuple[float, float],
) -> Counter[str | None]:
    """Count the texts by speaker: those between the first and last match, and those within `other_span`."""
    first, last = min(matched), max(matched)
    return Counter(
        speakers[index]
        for index in timeline.text_indices
        if (index >= first or times[index] >= other_span[0]) and (index <= last or times[index] <= other_span[1])
    )


def _list_gaps(matches: dict[int, int], length: int) -> list[int]:
    """Return, for each index below `length`, the greatest value of `matches` up to that index."""
    return list(itertools.accumulate((matches.get(index, -1) for index in range(length)), max))
