"""A prompt with a partly settled answer, and the arrays of a batch of them."""

import enum
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from tercet.thinking.reasoner.vocabulary import END_TOKEN, Sentence


class SlotKind(enum.IntEnum):
    """The values index stored embeddings."""

    PADDING = 0
    PROMPT = 1
    SETTLED = 2
    MASKED = 3  # exactly one unknown sentence
    # A gap is an unknown number of sentences. Its two adjacent slots predict the first and the last of them, or the
    # empty sentence if there is none.
    GAP_START = 4
    GAP_END = 5


type Slot = Sentence | SlotKind  # a settled sentence, or the kind of an open slot

GAP: tuple[Slot, ...] = (SlotKind.GAP_START, SlotKind.GAP_END)


@dataclass(frozen=True)
class Canvas:
    prompt: Sequence[Sentence]
    slots: Sequence[Slot]

    @property
    def open_indices(self) -> list[int]:
        return [index for index, slot in enumerate(self.slots) if isinstance(slot, SlotKind)]

    def find_pinned_indices(self, sentence_count: int) -> set[int]:
        """Return the index of each settled slot in a complete answer of `sentence_count` sentences."""
        gap_index = self.slots.index(SlotKind.GAP_START) if SlotKind.GAP_START in self.slots else len(self.slots)
        indices = (index for index, slot in enumerate(self.slots) if isinstance(slot, tuple))
        return {index if index < gap_index else index + sentence_count - len(self.slots) for index in indices}


@dataclass(frozen=True)
class CanvasBatch:
    """Prompts are padded on the left and answers on the right, so all rows have the same relative positions."""

    tokens: np.ndarray  # [distinct sentences, tokens]; row 0 is the empty sentence
    sentence_indices: np.ndarray  # [batch, slots], into `tokens`
    kinds: np.ndarray  # [batch, slots]
    prompt_length: int

    @classmethod
    def from_canvases(cls, canvases: Sequence[Canvas], templates: Sequence[Sentence]) -> Self:
        """An open slot holds the template of its index, or else the empty sentence."""
        prompt_length = max(len(canvas.prompt) for canvas in canvases)
        shape = len(canvases), prompt_length + max(len(canvas.slots) for canvas in canvases)
        sentence_indices, kinds = np.zeros(shape, np.int64), np.zeros(shape, np.int64)
        distinct: dict[Sentence, int] = {(): 0}
        for row, canvas in enumerate(canvases):
            slots = [*canvas.prompt, *canvas.slots]
            columns = slice(prompt_length - len(canvas.prompt), prompt_length + len(canvas.slots))
            defaults = itertools.chain(canvas.prompt, templates, itertools.repeat(()))
            sentences = (s if isinstance(s, tuple) else default for s, default in zip(slots, defaults, strict=False))
            sentence_indices[row, columns] = [distinct.setdefault(sentence, len(distinct)) for sentence in sentences]
            kinds[row, columns] = [SlotKind.SETTLED if isinstance(slot, tuple) else slot for slot in slots]
            kinds[row, columns.start : prompt_length] = SlotKind.PROMPT
        return cls(pad_sentences(list(distinct)), sentence_indices, kinds, prompt_length)


def pad_sentences(sentences: Sequence[Sentence]) -> np.ndarray:  # [sentences, tokens]
    """Return the tokens of `sentences`, each followed by at least one `END_TOKEN`."""
    lengths = np.array([len(sentence) for sentence in sentences])
    tokens = np.full((len(sentences), lengths.max() + 1), END_TOKEN, np.int64)
    tokens[np.arange(tokens.shape[1]) < lengths[:, None]] = list(itertools.chain.from_iterable(sentences))
    return tokens
