"""Selection of the latest replies for validation, in bounded memory.

Threads are ordered by their last date, and then by their position in the input. The latest are held out completely,
and the earliest of those may be cut. Within a thread the cut follows the input order, because a turn that several paths
share recurs only in later ones: no held-out reply can be context in training.
"""

import heapq
from collections.abc import Callable, Iterable
from typing import NamedTuple

from tercet.corpus.dialogues import Dialogue
from tercet.corpus.settings import DEFAULT_VALIDATION_FRACTION, MAX_VALIDATION_REPLIES

type IndexedDialogues = Iterable[tuple[int, Dialogue]]  # each with its index in the input
type _ThreadKey = int | str | tuple[int]

_MAX_EXCESS = 0.25  # of the requested reply count; a thread that would exceed it is cut


class _Cut(NamedTuple):
    thread: _ThreadKey
    block_index: int  # of the first dialogue that is held out
    turn_index: int  # of its first turn that is held out


class SplitDialogue(NamedTuple):
    training: Dialogue | None
    validation: Dialogue | None


def count_validation_replies(reply_count: int, fraction: float | None = None) -> int:
    """Return how many of `reply_count` replies to hold out. Only the default `fraction` has a maximum."""
    if fraction is None:
        return min(count_validation_replies(reply_count, DEFAULT_VALIDATION_FRACTION), MAX_VALIDATION_REPLIES)
    return min(max(1, round(fraction * reply_count)), reply_count // 2)


def _get_thread_key(index: int, dialogue: Dialogue) -> _ThreadKey:
    return (index,) if dialogue.thread is None else dialogue.thread


class ValidationSplit:
    """Holds out about `reply_count` replies. `iter_dialogues` is called twice, and may yield in any order.

    The indices need to follow the input order only from one block of `block_size` to the next.
    """

    def __init__(self, iter_dialogues: Callable[[], IndexedDialogues], reply_count: int, block_size: int = 1) -> None:
        self._block_size = block_size
        self._threads: set[_ThreadKey] = set()
        self._cut: _Cut | None = None
        ranks = ((max(d.dates or [""]), i, _get_thread_key(i, d)) for i, d in iter_dialogues() if d.reply_indices)
        replies: dict[_ThreadKey, list[tuple[int, int]]] = {key: [] for *_, key in heapq.nlargest(reply_count, ranks)}
        for index, dialogue in iter_dialogues():
            if (key := _get_thread_key(index, dialogue)) in replies:
                replies[key] += [(index, turn_index) for turn_index in dialogue.reply_indices]
        remaining_count = reply_count
        for key, thread_replies in replies.items():
            if remaining_count <= 0:
                break
            self._threads.add(key)
            if len(thread_replies) > remaining_count + _MAX_EXCESS * reply_count:
                self._cut = self._find_cut(key, sorted(thread_replies), remaining_count)
            remaining_count -= len(thread_replies)

    def _find_cut(self, key: _ThreadKey, replies: list[tuple[int, int]], reply_count: int) -> _Cut:
        """Return the cut before the turn that the last `reply_count` of `replies` begin by answering."""
        index, turn_index = replies[-reply_count]
        block_index = index // self._block_size
        block_replies = [reply for reply in replies if reply[0] // self._block_size == block_index]
        is_order_known = all(other_index == index for other_index, _ in block_replies)
        has_training_reply = block_replies[0][1] < turn_index - 1
        return _Cut(key, block_index, turn_index - 1 if is_order_known and has_training_reply else 0)

    def split_dialogue(self, index: int, dialogue: Dialogue) -> SplitDialogue:
        """Return the part of `dialogue` for each set. The parts have no turn in common."""
        key, block_index, cut = _get_thread_key(index, dialogue), index // self._block_size, self._cut
        if key not in self._threads or (cut and key == cut.thread and block_index < cut.block_index):
            return SplitDialogue(dialogue, None)
        if cut and (key, block_index) == (cut.thread, cut.block_index) and 0 < cut.turn_index < len(dialogue.turns):
            return SplitDialogue(dialogue.slice_turns(0, cut.turn_index), dialogue.slice_turns(cut.turn_index))
        return SplitDialogue(None, dialogue)
