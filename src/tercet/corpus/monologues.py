"""Chats with a single speaker, as in Discord's data package. They form no dialogue, but their text has other uses."""

import itertools
from collections import Counter
from collections.abc import Iterator

import numpy as np

from tercet.corpus.dialogues import Dialogue
from tercet.corpus.filters import FilterContext, select_filters
from tercet.corpus.messages import Message
from tercet.corpus.report import RemovalSummary
from tercet.corpus.settings import ExportSettings
from tercet.privacy.masking import Masker
from tercet.text.word_hashing import scan_texts


def get_monologue_messages(conversation: list[Message]) -> list[Message]:
    """Return the distinct messages with text if `conversation` is a timeline of one speaker, and otherwise none."""
    speaker = conversation[0].speaker
    if speaker is None or not all(message.is_in_timeline and message.speaker == speaker for message in conversation):
        return []
    messages = {message.id or message.sequence_number: message for message in conversation if message.text}
    return sorted(messages.values(), key=lambda message: message.time or 0)


def iter_monologues(
    messages: list[Message],
    settings: ExportSettings,
    context: FilterContext,
    masker: Masker,
    removals: dict[str, RemovalSummary],
    masked_counts: Counter[str],
) -> Iterator[Dialogue]:
    """Yield the filtered and masked `messages` of each session, one per turn. Update `removals` and `masked_counts`."""
    sessions = list(_split_sessions(messages, 60 * settings.session_gap))
    session_texts = masker.mask_dialogues(
        [[message.text for message in session] for session in sessions], masked_counts
    )
    masked_texts = list(itertools.chain.from_iterable(session_texts))
    batch = scan_texts([message.text for message in messages])
    is_retained = batch.token_counts > 0
    for name, is_rejected in select_filters(settings).items():
        for index in np.flatnonzero(is_retained & is_rejected(batch, context)).tolist():
            removals[name].add_text(masked_texts[index])
            is_retained[index] = False
    retained_flags = iter(is_retained.tolist())
    for session, texts in zip(sessions, session_texts, strict=True):
        if turns := [text for text in texts if next(retained_flags)]:
            yield Dialogue(turns, thread=session[0].sequence_number)


def _split_sessions(messages: list[Message], session_gap: float) -> Iterator[list[Message]]:
    times = [message.time or 0 for message in messages]
    starts = [index for index in range(1, len(times)) if times[index] - times[index - 1] > session_gap]
    return (messages[start:end] for start, end in itertools.pairwise([0, *starts, len(messages)]))
