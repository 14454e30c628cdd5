"""A vocabulary of complete words and numbers, so that a name is one token wherever it occurs."""

import collections
from collections.abc import Iterable, Sequence
from typing import Self

import numpy as np
import regex

from tercet.errors import InputError
from tercet.text.korean import KOREAN_PARTICLES

type Sentence = tuple[int, ...]  # token ids

END_TOKEN = 0  # ends a sentence, and pads it
BLANK_TOKEN = 1  # stands for any word in a template
MAX_SENTENCE_TOKENS = 128
NUMBER_FEATURE_COUNT = 48
_WORD = regex.compile(r" ?(?:\d+|[\p{L}\p{M}]+|\S)")  # with its leading space, so that tokens concatenate to the text
_PERIODS = np.array([2, 3, 4, 5, 7, 10, 16, 25, 40, 64, 100, 160, 256, 512, 1024, 4096])
_LOG_FREQUENCIES = 0.5 * 2.0 ** np.arange(8)


class Vocabulary:
    """`words[i]` is the text of token i."""

    def __init__(self, words: Sequence[str]) -> None:
        self.words = list(words)
        self._ids = {word: index for index, word in enumerate(words)}

    @classmethod
    def from_sentences(cls, sentences: Iterable[str]) -> Self:
        """Build a vocabulary that is sorted by descending count.

        A Korean particle is a token of its own if its stem also occurs with another particle, or with none.
        """
        word_counts = collections.Counter(word for sentence in sentences for word in _split_words(sentence))
        form_counts = collections.Counter(pieces[0] for word in word_counts for pieces in _list_segmentations(word))
        counts = collections.Counter[str]()
        for word, count in word_counts.items():
            for piece in max(reversed(_list_segmentations(word)), key=lambda pieces: form_counts[pieces[0]]):
                counts[piece] += count
        return cls(["", "", *(word for word, _ in counts.most_common())])

    def __len__(self) -> int:
        return len(self.words)

    def encode_sentence(self, sentence: str) -> Sentence:
        """Return the tokens of `sentence`. An unknown word is appended to the vocabulary."""
        pieces = [piece for word in _split_words(sentence) for piece in self._segment_word(word)]
        if len(pieces) > MAX_SENTENCE_TOKENS:
            raise InputError(
                f"The sentence '{sentence[:40]}…' has {len(pieces):,} words and symbols, and a reasoning model takes "
                f"at most {MAX_SENTENCE_TOKENS}. Split it into shorter sentences."
            )
        return tuple(map(self._add_word, pieces))

    def decode_sentence(self, tokens: Sentence) -> str:
        return "".join(self.words[token] for token in tokens).strip()

    def truncate_words(self, word_count: int) -> tuple[str, ...]:
        """Remove and return the words after the first `word_count`."""
        removed_words = tuple(self.words[word_count:])
        del self.words[word_count:]
        for word in removed_words:
            del self._ids[word]
        return removed_words

    def _segment_word(self, word: str) -> tuple[str, ...]:
        if word in self._ids:
            return (word,)
        segmentations = _list_segmentations(word)
        return max(segmentations, key=lambda pieces: [piece in self._ids for piece in (pieces[0], pieces[-1])])

    def _add_word(self, word: str) -> int:
        if word not in self._ids:
            self._ids[word] = len(self.words)
            self.words.append(word)
        return self._ids[word]


class WordTokenizer:
    """Splits texts into words and symbols, for the server to count and truncate them."""

    def encode_texts(self, texts: Sequence[str]) -> list[list[str]]:
        return list(map(_split_words, texts))

    def decode(self, tokens: Sequence[str]) -> str:
        return "".join(tokens).strip()


def compute_number_features(words: Sequence[str]) -> np.ndarray:  # [words, NUMBER_FEATURE_COUNT]
    """Return sinusoids of each number's value and of its logarithm, and zeros for any other word.

    In these features, a sum or a product of two numbers is a bilinear function of the operands.
    """
    is_number = np.array([word.strip().isdecimal() for word in words], bool)
    values = np.array([float(word[-15:]) if flag else 0 for word, flag in zip(words, is_number, strict=True)])[:, None]
    angles = np.concat([2 * np.pi * values / _PERIODS, np.log(values.clip(min=0.5)) * _LOG_FREQUENCIES], 1)
    return (np.concat([np.sin(angles), np.cos(angles)], 1) * is_number[:, None]).astype(np.float32)


def _split_words(sentence: str) -> list[str]:
    return _WORD.findall(" " + " ".join(sentence.split()))


def _list_segmentations(word: str) -> list[tuple[str, ...]]:
    """Return each split of `word` into a stem and a Korean particle, the longest particle first, and then `word`."""
    particles = () if word.isascii() else KOREAN_PARTICLES
    stems = ((word.removesuffix(particle), particle) for particle in particles if word.endswith(particle))
    return [*((stem, particle) for stem, particle in stems if stem.strip()), (word,)]
