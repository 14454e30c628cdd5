"""A person's writing style, as the surface features of a sample of their replies. No text is stored.

Maximising a likeness score would give every reply the person's most typical features. Instead, each reply has a target:
the features of one real reply in a similar context. The replies then vary as the person's own do.
"""

import functools
import re
import zlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import safetensors.numpy

from tercet.storage import PathLike

STYLE_FILE = "style.safetensors"
MAX_STYLE_ROWS = 4096
_NEIGHBOUR_COUNT = 24  # of the replies from which a target is sampled
_MAX_PROFILE_CHARACTERS = 2000
_LENGTH_WEIGHT, _SPEECH_LEVEL_WEIGHT, _NAME_WEIGHT = 4.0, 3.0, 8.0
_SENTENCE_END = r"(?![가-힣])"
# The columns of a stored profile after the length, so a change needs a migration.
_PATTERNS = {
    "polite": rf"(?<![필중])[요죠]{_SENTENCE_END}",
    "formal": rf"(?:(?<!아)니다|[습입합]니까|십시오){_SENTENCE_END}",
    "two_lines": r"\n",
    "three_lines": r"\n.*\n",
    "lower_case_start": r"\A[a-z]",
    "lower_case_line": r"\n[a-z]",
    "lower_case_pronoun": r"\bi\b",
    "upper_case_word": r"\b[A-Z]{3,}\b",
    "final_period": r"(?<!\.)\.\Z",
    "inner_period": r"\w\.\s",
    "final_word": r"\w\Z",
    "question_mark": r"\?",
    "exclamation_mark": r"!",
    "repeated_mark": r"[!?]{2}",
    "ellipsis": r"\.\.|…",
    "comma": r",",
    "tilde": r"~",
    "straight_apostrophe": r"\w'\w",
    "curly_apostrophe": r"’",
    "omitted_apostrophe": r"(?i)\b(?:im|ive|dont|didnt|cant|isnt|thats|whats|youre)\b",
    "elongation": r"([a-z])\1\1",
    "emoji": r"[\u2600-\u27bf\U0001f000-\U0001faff]",
    "emoticon": r"[:;=]-?[()DP]|\^\^|<3|[ㅠㅜ]",
    "laughter": r"(?i)h[ae]h[ae]|[ㅋㅎ]",
    "slang": r"(?i)\b(?:lol|lmao|omg|idk|tbh|btw|u|ur)\b|[ㅇㄴㄱ]{2}",
    "hangul": r"[가-힣]",
}
_COMPILED_PATTERNS = list(map(re.compile, _PATTERNS.values()))


class StyleExample(NamedTuple):
    history: Sequence[str]
    reply: str
    user_name: str | None


def compute_profiles(texts: Sequence[str]) -> np.ndarray:  # [texts, features]
    """Return each text's log length, and then whether it has each of `_PATTERNS`."""
    rows = [
        [np.log1p(len(text)), *(pattern.search(text) is not None for pattern in _COMPILED_PATTERNS)]
        for text in (text.strip()[:_MAX_PROFILE_CHARACTERS] for text in texts)
    ]
    return np.array(rows, np.float32).reshape(len(texts), 1 + len(_PATTERNS))


def get_length(profile: np.ndarray) -> float:
    """Return the number of characters of the text that has `profile`."""
    return float(np.expm1(profile[0]))


@dataclass(frozen=True)
class Style:
    replies: np.ndarray  # [rows, features]
    contexts: np.ndarray  # [rows, 2, features]: the person's previous turn, and the turn that they answer
    name_hashes: np.ndarray  # [rows]: 16 bits of the other person's short name, or 0 if it is unknown

    @classmethod
    def from_examples(cls, examples: Sequence[StyleExample]) -> Self:
        return cls(
            compute_profiles([example.reply for example in examples]),
            np.array([_compute_context(example.history) for example in examples]),
            np.array([_hash_name(example.user_name) for example in examples], np.uint16),
        )

    @classmethod
    def load_from(cls, directory: PathLike) -> Self | None:
        """Return the style of the model in `directory`, or None if it has none."""
        file = Path(directory, STYLE_FILE)
        return cls(**safetensors.numpy.load_file(file)) if file.is_file() else None

    def save_to(self, directory: Path) -> None:
        safetensors.numpy.save_file(asdict(self), directory / STYLE_FILE)

    def merge_rows(self, newer: Self) -> Self:
        """Return the rows of both styles. Beyond `MAX_STYLE_ROWS`, the oldest are dropped."""
        pairs = zip(asdict(self).values(), asdict(newer).values(), strict=True)
        return type(self)(*(np.concatenate(pair)[-MAX_STYLE_ROWS:] for pair in pairs))

    @property
    def has_names(self) -> bool:
        """Whether the model was trained with the other person's name."""
        return bool(self.name_hashes.any())

    def sample_target(self, history: Sequence[str], user_name: str | None, seed: int) -> np.ndarray:  # [features]
        """Return the profile of a real reply to a history like `history`, from `user_name` if there are any."""
        rng = np.random.default_rng([seed, zlib.crc32(history[-1].encode())])
        differences = np.abs(self.contexts - _compute_context(history))
        distances = differences[:, -min(2, len(history)) :].sum(1) @ self._context_weights
        if user_name:
            distances += _NAME_WEIGHT * (self.name_hashes != _hash_name(user_name))
        order = np.lexsort((rng.random(len(distances)), distances))
        return self.replies[rng.choice(order[:_NEIGHBOUR_COUNT])]

    def compute_distances(self, texts: Sequence[str], target: np.ndarray) -> np.ndarray:  # [texts]
        return np.abs(compute_profiles(texts) - target) @ self._reply_weights

    @functools.cached_property
    def _reply_weights(self) -> np.ndarray:  # [features]
        """A mismatch costs the surprisal of two of the person's replies differing in that feature."""
        rates = (self.replies[:, 1:].sum(0) + 0.5) / (len(self.replies) + 1)
        weights = np.append(_LENGTH_WEIGHT, -np.log(2 * rates * (1 - rates)))
        weights[1:3] *= _SPEECH_LEVEL_WEIGHT
        return weights

    @functools.cached_property
    def _context_weights(self) -> np.ndarray:  # [features]
        weights = np.ones(self.replies.shape[1])
        weights[1:3] = _SPEECH_LEVEL_WEIGHT
        return weights


def _compute_context(history: Sequence[str]) -> np.ndarray:  # [2, features]
    return compute_profiles(["", *history[-2:]][-2:])


def _hash_name(name: str | None) -> int:
    return 1 + zlib.crc32(name.casefold().encode()) % 0xFFFF if name else 0
