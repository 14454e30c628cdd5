"""Preambles for training turns, from which a bot learns to use the other person's name and retrieved exchanges.

A real neighbour seldom contains the reply, so a model that is trained on those alone learns to ignore its sources. Some
turns therefore get a source that is built from the reply itself. The others get a neighbour, which has a
similar prompt and is usually irrelevant, or no source.
"""

import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tercet.chat.preamble import MAX_SOURCES, format_name, format_sources, get_source_capacity, join_preamble
from tercet.chat.train.personal import get_user_name
from tercet.corpus.dialogues import Dialogue
from tercet.inference.model import TextModel
from tercet.metrics.ngrams import split_words
from tercet.privacy.placeholders import has_placeholder
from tercet.retrieval.exchanges import Exchange

_NAME_PROBABILITY = 0.5
# By whether the previous turn is a question.
_ANSWER_PROBABILITY, _NEIGHBOUR_PROBABILITY = {True: 0.7, False: 0.2}, {True: 0.15, False: 0.25}
_OTHER_PROMPT_PROBABILITY, _OTHER_LINE_PROBABILITY, _SECOND_SOURCE_PROBABILITY = 0.6, 0.25, 0.25
_MAX_ANSWER_FRACTION = 0.5  # of the tokens for sources


@dataclass(frozen=True)
class PreambleSampler:
    model: TextModel
    window: int
    has_names: bool
    has_sources: bool
    seed: int

    def sample_preambles(self, dialogues: Sequence[Dialogue]) -> list[str]:
        """Return a preamble, which may be empty, for each turn of all `dialogues`."""
        rng = random.Random(self.seed)
        replies = [(dialogue, index) for dialogue in dialogues for index in dialogue.reply_indices]
        source_lines = iter(self._sample_source_lines(replies, rng))
        preambles: list[str] = []
        for dialogue in dialogues:
            texts = [""] * len(dialogue.turns)
            for index in dialogue.reply_indices:
                has_name = self.has_names and rng.random() < _NAME_PROBABILITY
                name_line = format_name(get_user_name(dialogue, index) if has_name else None)
                texts[index] = join_preamble(name_line, next(source_lines))
            preambles += texts
        return preambles

    def _sample_source_lines(self, replies: Sequence[tuple[Dialogue, int]], rng: random.Random) -> list[list[str]]:
        if not self.has_sources:
            return [[] for _ in replies]
        exchanges = [Exchange(dialogue.turns[index - 1], dialogue.turns[index]) for dialogue, index in replies]
        contents = self.model.encode_texts([exchange.reply for exchange in exchanges])
        capacity, lines = get_source_capacity(self.window), []
        for exchange, neighbours, content in zip(exchanges, _iter_neighbours(exchanges, rng), contents, strict=True):
            can_answer = len(content) <= _MAX_ANSWER_FRACTION * capacity and not has_placeholder(exchange.reply)
            lines.append(format_sources(self.model, _sample_sources(exchange, neighbours, can_answer, rng), capacity))
        return lines


def _iter_neighbours(exchanges: Sequence[Exchange], rng: random.Random) -> Iterator[list[Exchange]]:
    """Yield, per exchange, others whose prompts have its prompt's rarest shared word. Searching an index for each
    would take quadratic time."""
    word_lists = [list(dict.fromkeys(split_words(exchange.prompt))) for exchange in exchanges]
    exchanges_by_word = defaultdict[str, list[Exchange]](list)
    for exchange, words in zip(exchanges, word_lists, strict=True):
        for word in words:
            exchanges_by_word[word].append(exchange)
    for exchange, words in zip(exchanges, word_lists, strict=True):
        groups = (exchanges_by_word[word] for word in words if len(exchanges_by_word[word]) > 1)
        group = min(groups, key=len, default=exchanges)
        yield [other for other in rng.sample(group, min(len(group), MAX_SOURCES + 1)) if other is not exchange]


def _sample_sources(
    exchange: Exchange, neighbours: list[Exchange], can_answer: bool, rng: random.Random
) -> list[Exchange]:
    is_question, quantile = "?" in exchange.prompt, rng.random()
    has_second_source = rng.random() < _SECOND_SOURCE_PROBABILITY
    if quantile < _NEIGHBOUR_PROBABILITY[is_question]:
        return neighbours[: 1 + has_second_source]
    if quantile < 1 - _ANSWER_PROBABILITY[is_question] or not can_answer:
        return []
    prompt, reply = exchange.prompt, exchange.reply
    if neighbours and rng.random() < _OTHER_PROMPT_PROBABILITY:  # as if it had been asked in other words
        prompt = neighbours[0].prompt
    if neighbours and rng.random() < _OTHER_LINE_PROBABILITY:  # so that the model must select the answer
        reply += "\n" + neighbours[0].reply.rpartition("\n")[2]
    return [Exchange(prompt, reply), *neighbours[1 : 1 + has_second_source]]
