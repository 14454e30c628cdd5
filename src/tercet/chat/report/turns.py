"""The turns of dialogues, each with its author and history, and a model's replies to those histories."""

import math
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from tercet.chat.reply_model import Reply, ReplyModel
from tercet.corpus.dialogues import Dialogue
from tercet.progress import track_progress

_MAX_HISTORY_TURNS = 32
_BATCH_SIZE, _TIMED_BATCH_SIZE = 32, 2  # a deadline discards the batch that it interrupts


@dataclass(frozen=True, slots=True)
class Turn:
    dialogue: Dialogue
    index: int
    speaker: str  # empty if unknown
    date: str  # empty if unknown
    is_own: bool  # whether the person wrote it

    @property
    def text(self) -> str:
        return self.dialogue.turns[self.index]

    @property
    def history(self) -> list[str]:
        return self.dialogue.turns[max(0, self.index - _MAX_HISTORY_TURNS) : self.index]

    @property
    def is_own_reply(self) -> bool:
        return self.is_own and self.index > 0


def list_turns(dialogues: Sequence[Dialogue], own_speakers: Collection[str]) -> list[Turn]:
    """Return the distinct turns, oldest first, without the person's turns that are only context.

    A turn is the person's if its speaker is in `own_speakers` or, if either is unknown, if it is a training target.
    """
    turns: dict[object, Turn] = {}
    for dialogue_index, dialogue in enumerate(dialogues):
        blanks = [""] * len(dialogue.turns)
        rows = zip(dialogue.speakers or blanks, dialogue.dates or blanks, dialogue.is_trained, strict=True)
        for index, (speaker, date, is_trained) in enumerate(rows):
            is_own = speaker in own_speakers if speaker and own_speakers else is_trained
            if is_trained or not is_own:
                thread = (dialogue_index, index) if dialogue.thread is None else dialogue.thread
                key = thread, speaker, date, *dialogue.turns[max(0, index - 1) : index + 1]
                turns.setdefault(key, Turn(dialogue, index, speaker, date, is_own))
    return sorted(turns.values(), key=lambda turn: turn.date)


def generate_replies(
    model: ReplyModel[Any], turns: Sequence[Turn], settings: Any, deadline: float = math.inf, start: int = 0
) -> list[str]:
    """Reply to the history of each of `turns[start:]`, until `time.monotonic()` reaches `deadline`."""
    texts: list[str] = []
    batch_size = _BATCH_SIZE if deadline == math.inf else _TIMED_BATCH_SIZE
    with track_progress("replying") as report_progress:
        for index in range(start, len(turns), batch_size):
            histories = [turn.history for turn in turns[index : index + batch_size]]
            seeds = [(settings.seed + index + offset) % 2**32 for offset in range(len(histories))]
            *_, replies = model.iter_reply_steps(histories, seeds, settings, lambda _: time.monotonic() < deadline)
            if time.monotonic() >= deadline:
                break
            texts += [reply.text for reply in replies if isinstance(reply, Reply)]
            report_progress((start + len(texts)) / len(turns))
    return texts
