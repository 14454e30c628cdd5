"""Merging of overlapping exports of one chat, for formats without message ids.

Exports from two phones need three shared texts from two speakers. The export that ends later supplies the names, and
the text of an edited or deleted message. Files that disagree on most of their common period are different chats.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator

from tercet.corpus.messages import Message
from tercet.corpus.readers.alignment import MIN_SHARED_TEXTS, merge_timelines
from tercet.corpus.readers.source import MessageReader, SourceFile
from tercet.corpus.readers.timeline import Timeline

_PROBE_COUNT = 12  # texts at each end of a timeline
_MAX_POSTINGS = 32  # timelines per probe, so that a common greeting does not make the search quadratic
_PEEK_COUNT = 64  # messages


def merge_files(iter_messages: Callable[[SourceFile], Iterator[Message]]) -> MessageReader:
    """Convert a reader of one file to a reader of several, which yields a message once if several files contain it."""

    def iter_merged_messages(sources: list[SourceFile]) -> Iterator[Message]:
        timelines = []
        for file_index, source in enumerate(sources):
            messages = iter_messages(source)
            first_messages = list(itertools.islice(messages, _PEEK_COUNT))
            messages = itertools.chain(first_messages, messages)
            if len(sources) == 1 or _is_pair_table(first_messages):
                yield from messages
                continue
            conversations = defaultdict[str, list[Message]](list)
            for message in messages:
                conversations[message.conversation_id].append(message)
                if message.speaker:  # merging replaces the names of the older export
                    source.participants.add(message.speaker)
            timelines += [Timeline(conversation, frozenset([file_index])) for conversation in conversations.values()]
        for timeline in _merge_overlapping(timelines):
            yield from timeline.messages

    return iter_merged_messages


def _is_pair_table(messages: list[Message]) -> bool:
    """Return whether `messages` are independent records, such as questions and answers, which are streamed."""
    if any(message.time is not None for message in messages):
        return False
    lengths = Counter(message.conversation_id for message in messages)
    return max(lengths.values(), default=0) < MIN_SHARED_TEXTS or all(message.speaker is None for message in messages)


def _merge_overlapping(timelines: list[Timeline]) -> Iterator[Timeline]:
    roots = list(range(len(timelines)))  # a disjoint-set forest; a root's timeline is the union of its set
    for pair in _list_candidate_pairs(timelines):
        first, second = sorted(_find_root(roots, index) for index in pair)
        # The conversations of one file are distinct chats.
        if timelines[first].file_indices.isdisjoint(timelines[second].file_indices) and (
            merged := merge_timelines(timelines[first], timelines[second])
        ):
            timelines[first] = timelines[second] = merged
            roots[second] = first
    return (timeline for index, timeline in enumerate(timelines) if roots[index] == index)


def _find_root(roots: list[int], index: int) -> int:
    while roots[index] != index:
        index = roots[index]
    return index


def _list_candidate_pairs(timelines: list[Timeline]) -> list[tuple[int, int]]:
    """Return the pairs that may overlap, most probable first. An overlap contains an end of one of its timelines."""
    postings = defaultdict[object, list[int]](list)
    for index, timeline in enumerate(timelines):
        for key in _get_keys(timeline, timeline.text_indices[:_PROBE_COUNT] + timeline.text_indices[-_PROBE_COUNT:]):
            if len(postings[key]) < _MAX_POSTINGS:
                postings[key].append(index)
    scores = Counter[tuple[int, int]]()
    for index, timeline in enumerate(timelines):
        votes = Counter[int]()
        for key in _get_keys(timeline, timeline.text_indices):
            for other in postings.get(key, ()):
                votes[other] += 1 if isinstance(key, str) else MIN_SHARED_TEXTS
        for other, vote_count in votes.items():
            if vote_count >= MIN_SHARED_TEXTS and timelines[other].file_indices != timeline.file_indices:
                scores[min(index, other), max(index, other)] += vote_count
    return sorted(scores, key=lambda pair: (-scores[pair], pair))


def _get_keys(timeline: Timeline, indices: list[int]) -> set[object]:
    """Return the texts at `indices`, each also with its minute."""
    keys: set[object] = {timeline.texts[index] for index in indices}
    if timeline.has_time_of_day:
        keys.update((timeline.texts[index], timeline.times[index] // 60) for index in indices)
    return keys
