"""What a personal bot stores besides its weights: the person's style, and its own defaults for sampling."""

import itertools
import random
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from tercet.chat.likeness import MIN_TOKEN_FREQUENCY, TokenFrequencies
from tercet.chat.settings import ReplySettings
from tercet.chat.style import MAX_STYLE_ROWS, Style, StyleExample
from tercet.corpus.dialogues import Dialogue, list_target_speakers
from tercet.corpus.speaker_labels import get_short_name, is_person
from tercet.inference.model import TextModel

# Truncating the distribution further removes the rare words and the typing errors by which a person is recognized.
_SAMPLING_DEFAULTS = {"top_k": 0, "top_p": 0.92, "temperature": 0.8, "frequency_penalty": 0.2, "candidates": 8}
_MIN_REPLY_COUNT = 30  # that contain a stored token
_LENGTH_PERCENTILE = 98  # of the person's replies that `max_tokens` allows


def has_chosen_person(dialogues: Sequence[Dialogue]) -> bool:
    """Return whether `dialogues` were prepared with `--speaker`: most replies answer a speaker who is never trained."""
    targets = set(list_target_speakers(dialogues))
    excluded = targets | {""}
    answers_other = [
        dialogue.speakers is not None and dialogue.speakers[index - 1] not in excluded
        for dialogue in dialogues
        for index in dialogue.reply_indices
    ]
    return all(map(is_person, targets)) and 2 * sum(answers_other) > len(answers_other)


def get_user_name(dialogue: Dialogue, reply_index: int) -> str | None:
    """Return the short name of the speaker whom the turn at `reply_index` answers, or None if it is unknown."""
    speaker = dialogue.speakers[reply_index - 1] if dialogue.speakers else ""
    return get_short_name(speaker) if speaker else None


def list_style_examples(dialogues: Sequence[Dialogue], has_names: bool) -> list[StyleExample]:
    """Return a seeded sample of the replies in `dialogues`."""
    replies = [(dialogue, index) for dialogue in dialogues for index in dialogue.reply_indices]
    return [
        StyleExample(d.turns[max(0, index - 2) : index], d.turns[index], get_user_name(d, index) if has_names else None)
        for d, index in random.Random(0).sample(replies, min(len(replies), MAX_STYLE_ROWS))
    ]


def update_style(style: Style | None, examples: Sequence[StyleExample]) -> Style | None:
    if not examples:
        return style
    return style.merge_rows(Style.from_examples(examples)) if style else Style.from_examples(examples)


def compute_token_frequencies(model: TextModel, examples: Sequence[StyleExample]) -> TokenFrequencies:
    """Return the frequent tokens of the replies. Each is in so many that it reveals no single one."""
    replies = model.encode_texts([example.reply for example in examples])
    counts, reply_counts = Counter(itertools.chain(*replies)), Counter(itertools.chain(*map(set, replies)))
    frequencies = ((token, round(count / counts.total(), 5)) for token, count in counts.most_common())
    return [(t, rate) for t, rate in frequencies if rate > MIN_TOKEN_FREQUENCY and reply_counts[t] >= _MIN_REPLY_COUNT]


def choose_reply_defaults(model: TextModel, examples: Sequence[StyleExample], window: int) -> dict[str, Any]:
    lengths = [len(tokens) + 1 for tokens in model.encode_texts([example.reply for example in examples])]
    max_tokens = min(int(np.percentile(lengths or [0], _LENGTH_PERCENTILE)), window // 2)
    return _SAMPLING_DEFAULTS | {"max_tokens": max(ReplySettings.max_tokens, max_tokens)}
